package manual

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/portpool/portpool"

// The manual calls the examples code to copy. Go lets a copy under another module path import
// none of our internal packages. The copies find their dependencies in the build cache, since
// scripts/test comes to this module last.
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
		run("build", raceFlag(t), "-ldflags=-s -w", "./...")
	}
}

// raceFlag is as this test was built, since the build cache has the dependencies only that way.
func raceFlag(t *testing.T) string {
	info, ok := debug.ReadBuildInfo()
	require.True(t, ok)
	return fmt.Sprint("-race=", slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
}
