package secgroups

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// These are stored in users' clouds, so every later version must read them.
func TestAGroupIsKnownByItsNameOrItsDescription(t *testing.T) {
	const compiled = "peers-d594e7a1ebba99851ef903a2af59049b"
	for _, row := range []struct {
		name, description, compiled string
		ours                        bool
	}{
		{"portpool-blue-" + compiled, "portpool-policy/v1 id=blue", compiled, true},
		{"portpool-blue-" + compiled, "edited", compiled, true},
		{"edited", "portpool-policy/v1 id=blue", "", true},
		{"portpool-blue-" + compiled, "portpool-policy/v1 id=green", "", false},
		{"portpool-blue-2-" + compiled, "portpool-policy/v1 id=blue-2", "", false},
		{"portpool-blue-nodes", "", "", false},
	} {
		compiled, ours := mark("blue").read(&group{Name: row.name, Description: row.description})
		assert.Equal(t, row.compiled, compiled, row)
		assert.Equal(t, row.ours, ours, row)
	}
}
