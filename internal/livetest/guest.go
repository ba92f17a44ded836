package livetest

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// guestLifetime ends a VM that hangs, and with it any wait for its output.
	guestLifetime = 10 * time.Minute
	exitMarker    = "lab: exit status "
)

// Guest is a real virtual machine, with Linux and BusyBox. Its eth0 is a Neutron port.
type Guest struct {
	cloud  *Cloud
	input  io.Writer
	output *bufio.Scanner
}

// RequireGuests skips the test unless the lab can boot a VM.
func (c *Cloud) RequireGuests() {
	c.t.Helper()
	c.RequireLab()
	if os.Getenv("LAB_VM_KUBE_URL") == "" {
		c.t.Skip("needs QEMU and a kernel: LAB_VM=yes examples/lab/lab install")
	}
}

// Boot starts a VM on a bound port, with the files of dir at its root, and
// returns once its shell is ready. The VM runs until the test ends.
func (c *Cloud) Boot(portID, dir string) *Guest {
	c.t.Helper()
	c.RequireGuests()
	ctx, cancel := context.WithTimeout(context.Background(), guestLifetime)
	c.t.Cleanup(cancel)
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, os.Getenv("LAB_SCRIPT"), "boot", portID, dir) //nolint:gosec // Whoever runs the tests names the script.
	cmd.Stderr = &stderr
	input, err := cmd.StdinPipe()
	require.NoError(c.t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(c.t, err)
	require.NoError(c.t, cmd.Start())
	c.t.Cleanup(func() {
		fmt.Fprintln(input, "exit")
		if err := cmd.Wait(); err != nil {
			c.t.Errorf("lab boot: %v: %s", err, &stderr)
			c.Unplug(portID)
		}
	})

	g := &Guest{cloud: c, input: input, output: bufio.NewScanner(output)}
	require.True(c.t, g.output.Scan(), "the VM did not boot; its console is in $LAB_DIR/log/vm-%s.log", portID)
	c.t.Log(g.output.Text())
	return g
}

// Run runs a line of shell in the VM, and returns all that it printed.
// A status other than 0 is an error.
func (g *Guest) Run(line string) (string, error) {
	g.cloud.t.Helper()
	fmt.Fprintln(g.input, line)
	var printed strings.Builder
	for g.output.Scan() {
		text, status, done := strings.Cut(g.output.Text(), exitMarker)
		printed.WriteString(text)
		switch {
		case !done:
			printed.WriteByte('\n')
		case status == "0":
			return printed.String(), nil
		default:
			return printed.String(), fmt.Errorf("%s: exit status %s: %s", line, status, &printed)
		}
	}
	require.FailNow(g.cloud.t, "the VM has stopped", "%s\n%s", line, &printed)
	return "", nil
}

// MustRun is Run for a line that must succeed.
func (g *Guest) MustRun(line string) string {
	g.cloud.t.Helper()
	output, err := g.Run(line)
	require.NoError(g.cloud.t, err)
	return output
}
