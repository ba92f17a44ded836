// Package version gives the example programs, and copies of them, their --version.
package version

import (
	"cmp"
	"fmt"
	"io"
	"runtime/debug"

	"github.com/spf13/pflag"
)

// release is set by the linker in a release's binaries.
var release string

// String returns the release, or else the version that the go command recorded
// in the binary: the tag given to go install, or the commit of a checkout.
func String() string {
	var recorded string
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = info.Main.Version
	}
	return cmp.Or(release, recorded, "(devel)")
}

// Print writes a program's answer to --version.
func Print(out io.Writer, program string) {
	fmt.Fprintln(out, program, "version", String())
}

// ParseFlags adds --version to flags, and parses args. If it is given, ParseFlags
// prints the version and returns [pflag.ErrHelp], so the program ends as after --help.
func ParseFlags(flags *pflag.FlagSet, args []string, out io.Writer) error {
	asked := flags.Bool("version", false, "print the version, and exit")
	if err := flags.Parse(args); err != nil || !*asked {
		return err
	}
	Print(out, flags.Name())
	return pflag.ErrHelp
}
