// Apilist prints the API of the module's public packages, one promise a line,
// in the manner of Go's own api/go1.txt. A compatible change only adds lines.
package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	log.SetFlags(0)
	lines, err := listModule()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Join(lines, "\n"))
}

func listModule() ([]string, error) {
	public, err := goList(`{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}} {{.Module.Path}}{{end}}`, "./...")
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(public, func(path, _ string) bool {
		elements := strings.Split(path, "/")
		return slices.Contains(elements, "internal") || slices.Contains(elements, "examples")
	})
	exportFiles, err := goList("{{.ImportPath}} {{.Export}}",
		append([]string{"-export", "-deps"}, slices.Collect(maps.Keys(public))...)...)
	if err != nil {
		return nil, err
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exportFiles[path])
	})

	var lines []string
	for path, module := range public {
		pkg, err := compiled.Import(path)
		if err != nil {
			return nil, err
		}
		for _, promise := range promises(pkg) {
			lines = append(lines, strings.ReplaceAll(path+": "+promise, module+"/", ""))
		}
	}
	slices.Sort(lines)
	return lines, nil
}

// goList runs `go list` with a format that prints a key and a value.
func goList(format string, args ...string) (map[string]string, error) {
	cmd := exec.Command("go", append([]string{"list", "-f", format}, args...)...) //nolint:gosec,noctx // The arguments are our own.
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	values := map[string]string{}
	for line := range strings.Lines(string(output)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[key] = value
	}
	return values, nil
}
