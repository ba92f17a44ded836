package pool_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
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

// partOf names the part that a file of the core belongs to, as DESIGN.md lists them.
func partOf(file string) string {
	words := strings.Split(strings.TrimSuffix(filepath.Base(file), ".go"), "_")
	switch {
	case words[0] != "core":
		return ""
	case len(words) == 1 || words[1] == "status":
		return "core"
	}
	return words[1]
}

// trespasses returns the methods that sit in another part's file, and the writes to
// another part's fields. extra is the source of one more file of the lessor.
func trespasses(t *testing.T, extra string) (found []string) {
	paths, err := filepath.Glob("*.go")
	require.NoError(t, err)
	files := token.NewFileSet()
	parse := func(path string, source any) *ast.File {
		file, err := parser.ParseFile(files, path, source, parser.SkipObjectResolution)
		require.NoError(t, err)
		return file
	}
	syntax := []*ast.File{parse("core_lessor_extra.go", "package pool\n"+extra)}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		syntax = append(syntax, parse(path, nil))
	}
	// Imports stay unresolved, which is quick, and leaves this package's own names as they are.
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	pkg, _ := (&types.Config{Error: func(error) {}}).Check("pool", files, syntax, info)
	part := func(at token.Pos) string { return partOf(files.Position(at).Filename) }

	// Any part may write to the ledger's entries, but not to what says where a port is in its life.
	ledgersOwn := map[types.Object]bool{}
	for name := range strings.FieldsSeq("state home prev next pins revision life trust presence writes") {
		field, _, _ := types.LookupFieldOrMethod(pkg.Scope().Lookup("port").Type(), true, pkg, name)
		require.NotNil(t, field, name)
		ledgersOwn[field] = true
	}
	// These are arguments and results, which belong to whoever holds them.
	passedAround := map[types.Object]bool{}
	for name := range strings.FieldsSeq("question answer write comparison") {
		for field := range pkg.Scope().Lookup(name).Type().Underlying().(*types.Struct).Fields() {
			passedAround[field] = true
		}
	}
	check := func(name *ast.Ident) {
		used := info.Uses[name]
		if used == nil {
			return
		}
		_, isField := used.(*types.Var)
		owner := part(used.Pos())
		shared := isField && (passedAround[used] || owner == "env" || owner == "ledger" && !ledgersOwn[used])
		isWiring := isField && filepath.Base(files.Position(name.Pos()).Filename) == "core.go"
		if owner != "" && owner != part(name.Pos()) && !shared && !isWiring {
			found = append(found, fmt.Sprintf("%v: %s is the %s's", files.Position(name.Pos()), name.Name, owner))
		}
	}
	for _, file := range syntax {
		for node := range ast.Preorder(file) {
			for _, name := range claimedBy(node) {
				check(name)
			}
		}
	}
	return found
}

// claimedBy returns the fields that a node writes, or the type that it gives a method.
func claimedBy(node ast.Node) (names []*ast.Ident) {
	var targets []ast.Expr
	switch node := node.(type) {
	case *ast.AssignStmt:
		targets = node.Lhs
	case *ast.IncDecStmt:
		targets = []ast.Expr{node.X}
	case *ast.FuncDecl:
		if node.Recv != nil {
			for inner := range ast.Preorder(node.Recv.List[0].Type) {
				if name, ok := inner.(*ast.Ident); ok {
					return []*ast.Ident{name}
				}
			}
		}
	}
	for _, target := range targets {
		if element, ok := target.(*ast.IndexExpr); ok {
			target = element.X
		}
		if field, ok := target.(*ast.SelectorExpr); ok {
			names = append(names, field.Sel)
		}
	}
	return names
}

func TestEachPartKeepsToItsOwnFilesAndState(t *testing.T) {
	assert.Empty(t, trespasses(t, ""))
	assert.Len(t, trespasses(t, `
		func (l *lessor) meddle(p, other *port) {
			p.trust, p.state = other.trust, idle
			p.home.filling.calls++
			l.writer.queues[p] = nil
		}
		func (l *ledger) stray() {}`), 5, "the check overlooks one of these")
}
