package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func promisesOf(t *testing.T, source string) []string {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "p.go", "package pool;"+source, 0)
	require.NoError(t, err)
	pkg, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
	require.NoError(t, err)
	return promises(pkg)
}

func TestOnlyBreakingChangesLoseALine(t *testing.T) {
	for name, change := range map[string]struct {
		before, after string
		breaks        bool
	}{
		"new field":            {"type T struct{A int}", "type T struct{A, B int}", false},
		"renamed parameter":    {"func F(a int, b ...string){}", "func F(x int, y ...string){}", false},
		"private change":       {"type T struct{a int}; func f(){}", "type T struct{b string}", false},
		"sealed interface":     {"type I interface{A(); x()}", "type I interface{A(); B(); x()}", false},
		"value receiver":       {"type T int; func (*T) M(){}", "type T int; func (T) M(){}", false},
		"pointer receiver":     {"type T int; func (T) M(){}", "type T int; func (*T) M(){}", true},
		"removed function":     {"func F(){}", "", true},
		"new option":           {"func F(){}", "func F(...int){}", true},
		"new interface method": {"type I interface{A()}", "type I interface{A(); B()}", true},
		"no longer a map key":  {"type Key struct{a int}", "type Key struct{a []int}", true},
		"new slice field":      {"type T struct{A int}", "type T struct{A int; B []int}", false},
		"renumbered constant":  {"const (A = iota; B)", "const (A = iota; C; B)", true},
		"renamed JSON key":     {"type T struct{A int `json:\"a\"`}", "type T struct{A int `json:\"b\"`}", true},
		"field behind alias":   {"type T = t; type t struct{A int}", "type T = t; type t struct{A bool}", true},
	} {
		t.Run(name, func(t *testing.T) {
			after := promisesOf(t, change.after)
			lost := slices.DeleteFunc(promisesOf(t, change.before), func(p string) bool { return slices.Contains(after, p) })
			assert.Equal(t, change.breaks, len(lost) > 0, "lost: %q", lost)
		})
	}
}
