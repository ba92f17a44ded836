package pool

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var removeSafeguards = flag.Bool("safeguards", false, "check that the simulation fails without each safeguard of the engine")

type safeguard struct{ name, file, with, without string }

// safeguards are edits that each break the core in one way.
var safeguards = []safeguard{
	{"taint", "core_writer.go", "p.writes.LoseAnswer(late.fields())", ""},
	{"orphans", "core_filler_unconfirmed.go", "f.importer.importPort(seen, found)", "if f.phase != PhaseRunning { f.importer.importPort(seen, found) }"},
	{"regrouping", "core_lessor_serve.go", "p.hasGroups(filter) && ", ""},
	{"blank ports only", "core_lessor_serve.go", "!sibling.spec.filter().isWithin(p.spec.filter())", "false"},
	{"rest after regrouping", "core_ledger.go", "; rest > 0 {", "; rest > 0 && false {"},
	{"scrubbing", "core_ledger_classify.go", "change.Scrub = len(differs) > 0", ""},
	{"changed since", "core_ledger_port.go", "p.pins > 0 || p.revision > tick", "false"},
	{"tombstones", "core_ledger.go", "l.tombstones[p.ID] = l.now", ""},
	{"headroom", "internal/plan/supply.go", "min(want, max(1, free/2))", "want"},
	{"reclaiming", "core_filler_shortage.go", "f.reclaim(s, short-freeing)", ""},
	{"lent ports", "core_lessor_release.go", "case !p.origin.isOurs():", "case false:"},

	{"second look", "core.go", "c.guard.suspect(p)", "c.tombstone(p)"},
	{"second look after a write", "core_writer.go", "w.markMissing(p)", "w.tombstone(p)"},
	{"ports that come back", "core_ledger.go", "l.lost[p.ID] = c", ""},
	{"brake on missing ports", "core_guard_missing.go", "ports >= massLoss && ", "false && "},
	{"own writes despite lag", "core_ledger_classify.go", " || !p.hasGroups(filter)", ""},
	{"own attributes despite lag", "core_ledger_classify.go", "p.writes.Differs(portstate.Attributes) && ", "false && "},
	{"second read of the record", "core_guard_inherited.go", "case g.namesAreRecord():", "case true:"},
	{"plugged ports", "core_guard_inherited.go", "case g.isPlugged(p, seen):", "case false:"},
	{"brake on missing records", "core_guard_record.go", "unlisted.unexplained(g.importer.recordHadLeases)", "0"},
	{"quarantine", "core_importer.go", "rest := im.inheritedRest()", "rest := 0 * im.inheritedRest()"},
	{"names of inherited ports", "core_guard_inherited.go", "g.importer.namesAnother(p, seen)", "false"},
	{"second list for Prune", "core_guard_prune.go", "if len(p.unlisted) == 0 {", "if true {"},
	{"plugged ports in Prune", "core_guard_prune.go", "case g.isPlugged(port, seen):", "case false:"},
	{"brake on missing owners", "core_guard_prune.go", "isMassLoss(unproven, len(g.claims))", "isMassLoss(unproven, 1<<30)"},
}

func TestSafeguardsAreWhereTheirEditsExpect(t *testing.T) {
	for _, s := range safeguards {
		source, err := os.ReadFile(s.file)
		require.NoError(t, err)
		assert.Equal(t, 1, strings.Count(string(source), s.with), "%s has changed, and the edit of %q must follow", s.file, s.with)
	}
}

func TestSimulationFailsWithoutEachSafeguard(t *testing.T) {
	if !*removeSafeguards {
		t.Skip("builds the engine once for each safeguard; ask for it with -safeguards")
	}
	for _, s := range safeguards {
		t.Run(s.name, func(t *testing.T) {
			out, _ := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", s.overlay(t), ".",
				"-run", "TestSimulation$", "-seeds", "20000").CombinedOutput()
			caught := regexp.MustCompile(`seed \d+ .* broke a guarantee: .*`).Find(out)
			require.NotNil(t, caught, "no seed noticed:\n%s", out)
			t.Logf("%s", caught)
		})
	}
}

// overlay makes the edit, and keeps only the simulation's test files so that the build is quick.
func (s safeguard) overlay(t *testing.T) (path string) {
	source, err := os.ReadFile(s.file)
	require.NoError(t, err)
	edited, path := filepath.Join(t.TempDir(), "edited.go"), filepath.Join(t.TempDir(), "overlay.json")
	require.NoError(t, os.WriteFile(edited, []byte(strings.Replace(string(source), s.with, s.without, 1)), 0o600))

	replace := map[string]string{s.file: edited}
	tests, err := filepath.Glob("*_test.go")
	require.NoError(t, err)
	for _, file := range tests {
		if !strings.HasPrefix(file, "sim_") {
			replace[file] = ""
		}
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, overlay, 0o600))
	return path
}
