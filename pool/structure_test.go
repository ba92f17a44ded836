package pool_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// inspectSource visits every node of the files that match, apart from tests.
func inspectSource(t *testing.T, pattern string, visit func(ast.Node, token.Position)) {
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	files := token.NewFileSet()
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			visit(node, files.Position(node.Pos()))
		}
	}
}

// impurity names what a node takes from the world outside the core, if anything.
func impurity(node ast.Node) string {
	switch node := node.(type) {
	case *ast.GoStmt:
		return "a goroutine"
	case *ast.ChanType, *ast.SelectStmt:
		return "a channel"
	case *ast.Ident:
		if slices.Contains([]string{"Backend", "Manager", "runner"}, node.Name) {
			return node.Name
		}
	case *ast.SelectorExpr:
		from, _ := node.X.(*ast.Ident)
		if from == nil {
			return ""
		}
		name := from.Name + "." + node.Sel.Name
		isClock := slices.Contains([]string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "NewTimer", "NewTicker", "Tick"}, node.Sel.Name)
		isSeeded := slices.Contains([]string{"New", "NewPCG", "Rand"}, node.Sel.Name)
		if slices.Contains([]string{"sync", "atomic", "context", "os"}, from.Name) || from.Name == "time" && isClock || from.Name == "rand" && !isSeeded {
			return name
		}
	}
	return ""
}

func TestCoreHasNoLockGoroutineOrClock(t *testing.T) {
	for _, pattern := range []string{"core*.go", "internal/*/*.go"} {
		inspectSource(t, pattern, func(node ast.Node, at token.Position) {
			assert.Empty(t, impurity(node), "%v: this belongs in the shell", at)
		})
	}
	found := map[string]bool{}
	inspectSource(t, "manager*.go", func(node ast.Node, _ token.Position) { found[impurity(node)] = true })
	for _, what := range []string{"a goroutine", "a channel", "sync.Mutex", "time.Now", "context.Context", "Backend"} {
		assert.True(t, found[what], "the check overlooks %s, which the shell has", what)
	}
}

func TestShellStaysSmall(t *testing.T) {
	methods := 0
	inspectSource(t, "*.go", func(node ast.Node, _ token.Position) {
		if decl, ok := node.(*ast.FuncDecl); ok && decl.Recv != nil {
			if receiver, ok := decl.Recv.List[0].Type.(*ast.StarExpr); ok {
				if name, ok := receiver.X.(*ast.Ident); ok && name.Name == "Manager" {
					methods++
				}
			}
		}
	})
	t.Logf("Manager has %d methods", methods)
	assert.Positive(t, methods)
	assert.LessOrEqual(t, methods, 60)
}
