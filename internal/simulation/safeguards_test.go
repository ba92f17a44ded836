package simulation

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var removeSafeguards = flag.Bool("safeguards", false, "check that the simulation fails without each safeguard of the engine")

// safeguards are edits that each break the engine in one way.
var safeguards = []struct{ name, file, with, without string }{
	{"taint", "write.go", "p.tainted = true", ""},
	{"strays", "compare.go", "s.takeIn(seen)", "if s.recovering { s.takeIn(seen) }"},
	{"regrouping", "serve.go", "!filter.equal(p.spec.filter())", "false"},
	{"scrubbing", "judge.go", "change.Scrub = len(differs) > 0", ""},
	{"changed since", "compare.go", "!p.changedSince(s.began)", "true"},
	{"tombstones", "ledger.go", "l.buried[p.ID] = struct{}{}", ""},
	{"headroom", "internal/plan/supply.go", "min(want, max(1, free/2))", "want"},
	{"reclaiming", "scarcity.go", "short -= m.reclaim(p, in, short)", ""},
	{"lent ports", "release.go", "case !p.origin.isOurs():", "case false:"},
}

func TestSimulationFailsWithoutEachSafeguard(t *testing.T) {
	if !*removeSafeguards {
		t.Skip("builds the engine once for each safeguard; ask for it with -safeguards")
	}
	for _, s := range safeguards {
		t.Run(s.name, func(t *testing.T) {
			path, err := filepath.Abs(filepath.Join("..", "..", "pool", s.file))
			require.NoError(t, err)
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), s.with), "%s has changed, and the edit of %q must follow", s.file, s.with)

			edited, overlay := filepath.Join(t.TempDir(), "edited.go"), filepath.Join(t.TempDir(), "overlay.json")
			require.NoError(t, os.WriteFile(edited, []byte(strings.Replace(string(source), s.with, s.without, 1)), 0o600))
			replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: edited}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replace, 0o600))

			out, _ := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay, ".", "-seeds", "2000").CombinedOutput()
			caught := regexp.MustCompile(`seed \d+ broke a guarantee: .*`).Find(out)
			require.NotNil(t, caught, "no seed noticed:\n%s", out)
			t.Logf("%s", caught)
		})
	}
}
