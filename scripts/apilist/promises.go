package main

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// staysComparable has the structs that importers may compare or use as map keys.
// Any other may gain a slice.
var staysComparable = []string{"pool.Counts", "pool.Holding", "pool.Key", "pool.Mark", "pool.Route", "pool.Selector", "pool.Size"}

// promises lists what code that imports pkg can rely on.
func promises(pkg *types.Package) []string {
	l := lister{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			l.add("const %s %s = %s", name, l.text(object.Type()), object.Val().ExactString())
		case *types.Var:
			l.add("var %s %s", name, l.text(object.Type()))
		case *types.Func:
			l.add("func %s%s", name, l.signature(object.Type()))
		case *types.TypeName:
			l.addType(name, object.Type())
		}
	}
	return l.lines
}

type lister struct {
	pkg   *types.Package
	lines []string
}

func (l *lister) add(format string, args ...any) {
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

// addType looks through aliases, so an internal type that one exposes is covered too.
func (l *lister) addType(name string, t types.Type) {
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		l.add("type %s struct", name)
		if types.Comparable(t) && slices.Contains(staysComparable, l.pkg.Name()+"."+name) {
			l.add("type %s is comparable", name)
		}
		l.addFields(name, underlying)
	case *types.Interface:
		l.addInterface(name, underlying)
	default:
		l.add("type %s %s", name, l.text(underlying))
	}
	l.addMethods(name, t)
	l.addMethods("*"+name, types.NewPointer(t))
}

func (l *lister) addFields(name string, s *types.Struct) {
	for i := range s.NumFields() {
		field := s.Field(i)
		if !field.Exported() {
			if promoted, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
				l.addFields(name, promoted)
			}
			continue
		}
		line := fmt.Sprintf("field %s.%s %s", name, field.Name(), l.text(field.Type()))
		l.add("%s", line)
		if field.Embedded() {
			l.add("%s is embedded", line)
		}
		if tag := s.Tag(i); tag != "" {
			l.add("%s has tag `%s`", line, tag)
		}
	}
}

// An interface that others can implement is broken by a new method, so one line names them all.
func (l *lister) addInterface(name string, i *types.Interface) {
	var methods []string
	for method := range i.Methods() {
		if !method.Exported() {
			l.add("type %s interface, sealed", name)
			return
		}
		methods = append(methods, method.Name())
	}
	slices.Sort(methods)
	l.add("type %s interface { %s }", name, strings.Join(methods, ", "))
}

func (l *lister) addMethods(receiver string, t types.Type) {
	for method := range types.NewMethodSet(t).Methods() {
		if method.Obj().Exported() {
			l.add("method (%s) %s%s", receiver, method.Obj().Name(), l.signature(method.Type()))
		}
	}
}

func (l *lister) signature(t types.Type) string { return strings.TrimPrefix(l.text(t), "func") }

func (l *lister) text(t types.Type) string {
	// Renaming a parameter breaks nobody.
	if s, ok := t.(*types.Signature); ok && s.TypeParams() == nil {
		t = types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	}
	return types.TypeString(t, types.RelativeTo(l.pkg))
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var vars []*types.Var
	for v := range tuple.Variables() {
		vars = append(vars, types.NewParam(v.Pos(), v.Pkg(), "", v.Type()))
	}
	return types.NewTuple(vars...)
}
