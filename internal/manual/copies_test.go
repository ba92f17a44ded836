package manual

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/portpool/portpool"

// The manual calls the examples code to copy. Go lets a copy under another module path import
// none of our internal packages. That is all that can tell it from the original, and go list
// checks it without compiling Kubernetes once more.
func TestTheExamplesBuildUnderAnotherModulePath(t *testing.T) {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	copies := t.TempDir()
	ourPaths := regexp.MustCompile(regexp.QuoteMeta(module) + `/(examples/(controller|cni|quickstart|poolctl))\b`)
	write := func(name string, text []byte) {
		name = filepath.Join(copies, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, text, 0o600))
	}
	examples := []string{"examples/controller", "examples/cni", "examples/quickstart", "examples/poolctl"}
	for _, example := range examples {
		if _, err := fs.Stat(repository, example+"/go.mod"); err != nil {
			manifest := bytes.Replace([]byte(read(t, "go.mod")), []byte(module), []byte("example.com/"+example), 1)
			write(example+"/go.mod", append(manifest, "require "+module+" v0.0.0\n"...))
			write(example+"/go.sum", []byte(read(t, "go.sum")))
		}
		require.NoError(t, fs.WalkDir(repository, example, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				write(name, ourPaths.ReplaceAll([]byte(read(t, name)), []byte("example.com/$1")))
			}
			return err
		}))
	}

	for _, example := range examples {
		run := func(args ...string) {
			command := exec.CommandContext(t.Context(), "go", args...)
			command.Dir, command.Env = filepath.Join(copies, example), append(os.Environ(), "GOWORK=off")
			_, err := command.Output()
			if failed, ok := err.(*exec.ExitError); ok { //nolint:errorlint // Output does not wrap it.
				t.Fatalf("%s: go %s: %s", example, args[0], failed.Stderr)
			}
			require.NoError(t, err)
		}
		run("mod", "edit", "-replace", module+"="+root)
		run("list", "-deps", "-test", "./...")
		if example == "examples/quickstart" {
			run("build", "-o", os.DevNull, ".")
		}
	}
}
