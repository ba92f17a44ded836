package version

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
)

func TestOnlyTheVersionFlagEndsTheProgram(t *testing.T) {
	release = "v1.2.3"
	t.Cleanup(func() { release = "" })
	var out strings.Builder
	parse := func(args ...string) error {
		return ParseFlags(pflag.NewFlagSet("tool", pflag.ContinueOnError), args, &out)
	}

	assert.NoError(t, parse())
	assert.ErrorContains(t, parse("--other"), "unknown flag")
	assert.ErrorIs(t, parse("--version"), pflag.ErrHelp)
	assert.Equal(t, "tool version v1.2.3\n", out.String())
}
