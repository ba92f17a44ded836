package wiring

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
)

// deadVLAN is the VLAN whose frames ML2/OVS drops.
const deadVLAN = "4095"

// OpenVSwitch drives the node's switch with ovs-vsctl, which every host that has one also has.
type OpenVSwitch struct {
	Database      string // empty for ovs-vsctl's default
	DefaultBridge string
}

func (o OpenVSwitch) run(ctx context.Context, args ...string) (string, error) {
	if o.Database != "" {
		args = append([]string{"--db=" + o.Database}, args...)
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "ovs-vsctl", args...) //nolint:gosec // no shell, and values are quoted
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("ovs-vsctl: %w: %s", cmp.Or(ctx.Err(), err), bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), nil
}

func (o OpenVSwitch) bridge(p Port) string { return cmp.Or(p.Bridge, o.DefaultBridge) }

// addPort returns once the switch has opened the veth, and says whether its datapath is in user space.
func (o OpenVSwitch) addPort(ctx context.Context, p Port) (userspace bool, err error) {
	datapath, err := o.run(ctx,
		"--", "add-port", o.bridge(p), p.HostName,
		// Without these, a port on ML2/OVS hears every network until the agent wires it, which
		// replaces them. The tag alone would let unwired ports hear each other. OVN ignores all three.
		"tag="+deadVLAN, "vlan_mode=trunk", "trunks="+deadVLAN,
		"--", "set", "Interface", p.HostName,
		"external_ids:iface-id="+strconv.Quote(p.ID),
		"external_ids:attached-mac="+strconv.Quote(p.MAC),
		"external_ids:iface-status=active",
		"--", "get", "Bridge", o.bridge(p), "datapath_type")
	return datapath == "netdev", err
}

// deletePort does not wait for the switch, so that DEL works while ovs-vswitchd is down.
func (o OpenVSwitch) deletePort(ctx context.Context, p Port) error {
	_, err := o.run(ctx, "--no-wait", "--", "--if-exists", "del-port", p.HostName)
	return err
}

func (o OpenVSwitch) runsOVN(ctx context.Context) bool {
	_, err := o.run(ctx, "--", "get", "Open_vSwitch", ".", "external_ids:ovn-remote")
	return err == nil
}

func (o OpenVSwitch) awaitOVN(ctx context.Context, p Port) error {
	_, err := o.run(ctx, "--", "wait-until", "Interface", p.HostName, "external_ids:ovn-installed=true")
	return err
}

func (o OpenVSwitch) checkPort(ctx context.Context, p Port) error {
	out, err := o.run(ctx, "--", "port-to-br", p.HostName, "--", "get", "Interface", p.HostName, "external_ids:iface-id", "error")
	if err != nil {
		return err
	}
	have := strings.Fields(strings.ReplaceAll(out, `"`, ""))
	if want := o.bridge(p) + " " + p.ID + " []"; strings.Join(have, " ") != want {
		return fmt.Errorf("the bridge, port id and error of %s are %s, not [%s]", p.HostName, have, want)
	}
	return nil
}

func (o OpenVSwitch) checkBridge(ctx context.Context) error {
	_, err := o.run(ctx, "--", "get", "Bridge", o.DefaultBridge, "name")
	return err
}
