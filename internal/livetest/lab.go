package livetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/stretchr/testify/require"
)

// RequireLab skips the test on any cloud but the lab.
func (c *Cloud) RequireLab() {
	c.t.Helper()
	if os.Getenv("LAB_SCRIPT") == "" {
		c.t.Skip(`needs the lab: eval "$(examples/lab/lab env)"`)
	}
}

// Plug gives a bound port, or a subport of a plugged VM, a network namespace
// with the port as eth0, and returns the namespace's name. It needs the lab.
func (c *Cloud) Plug(portID string) string {
	c.t.Helper()
	c.RequireLab()
	c.cleanup("namespace of port "+portID, func() error {
		_, err := lab("unplug", portID)
		return err
	})
	return c.mustLab("plug", portID)
}

// Unplug undoes Plug. It needs the lab.
func (c *Cloud) Unplug(portID string) {
	c.t.Helper()
	c.mustLab("unplug", portID)
}

// Exec runs a command in a plugged port's namespace and returns its output. It needs the lab.
func (c *Cloud) Exec(portID string, command ...string) (string, error) {
	c.t.Helper()
	c.RequireLab()
	return lab(append([]string{"exec", portID}, command...)...)
}

// Ping reports whether an address answers a plugged port within 5 seconds. It needs the lab.
func (c *Cloud) Ping(fromPortID, address string) bool {
	c.t.Helper()
	output, err := c.Exec(fromPortID, "ping", "-c", "1", "-i", "0.3", "-w", "5", address)
	// Any failure other than silence must not pass for a closed security group.
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 && strings.Contains(output, "packet loss") {
		return false
	}
	require.NoError(c.t, err)
	return true
}

// RestartNeutron returns once Neutron can bind ports again. It needs the lab,
// and disturbs every other test that is running on it.
func (c *Cloud) RestartNeutron() {
	c.t.Helper()
	c.mustLab("restart-neutron")
}

// RequireBackend skips the test unless it runs on a lab with this backend, "ovn" or "ovs".
func (c *Cloud) RequireBackend(backend string) {
	c.t.Helper()
	c.RequireLab()
	if os.Getenv("LAB_BACKEND") != backend {
		c.t.Skipf("needs a lab with LAB_BACKEND=%s", backend)
	}
}

// Pause freezes one of the lab's daemons until resume is called, or the test
// ends. It disturbs every other test that is running on the lab.
func (c *Cloud) Pause(daemon string) (resume func()) {
	c.t.Helper()
	c.mustLab("pause", daemon)
	resume = func() { c.mustLab("resume", daemon) }
	c.t.Cleanup(resume)
	return resume
}

func (c *Cloud) mustLab(args ...string) string {
	c.t.Helper()
	c.RequireLab()
	output, err := lab(args...)
	require.NoError(c.t, err)
	return output
}

func lab(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, os.Getenv("LAB_SCRIPT"), args...) //nolint:gosec // Whoever runs the tests names the script.
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("lab %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(output)), err
}
