package datapath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/utils/sysctl"

	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// CheckNode names what a node lacks. It changes nothing.
func CheckNode(ctx context.Context) error {
	if _, err := exec.LookPath("nft"); err != nil {
		return fmt.Errorf("the node needs the package nftables, 1.0.1 or later: %w", err)
	}
	if _, err := netlinksafe.RuleList(ipv4.number); err != nil {
		return fmt.Errorf("the kernel needs policy routing (CONFIG_IP_MULTIPLE_TABLES): %w", err)
	}
	sample := wiring.Port{Addresses: []wiring.Address{{Prefix: netip.MustParsePrefix("192.0.2.1/24")}}}
	inPod, podErr := Plan{}.rules(sample, 1)
	onNode, err := Node{Guarded: true}.Rules()
	if err := errors.Join(podErr, err); err != nil {
		return err
	}
	if err := errors.Join(nft(ctx, inPod, "--check"), nft(ctx, onNode, "--check")); err != nil {
		return fmt.Errorf("the node needs nftables 1.0.1 or later, and a kernel with its NAT, fib and conntrack zones: %w", err)
	}
	return CheckKubeProxy()
}

// CheckKubeProxy refuses IPVS, which sends packets on as the node's own, so that they cannot be led back to the pod.
func CheckKubeProxy() error {
	if _, err := netlinksafe.LinkByName("kube-ipvs0"); err == nil {
		return errors.New("kube-proxy's IPVS mode is not supported: choose iptables or nftables, and delete the interface kube-ipvs0")
	}
	return nil
}

// enableForwarding leaves IPv6 to the operator: a node that learns its routes from a router would lose them.
func enableForwarding(f family) error {
	setting := map[family]string{ipv4: "net/ipv4/ip_forward", ipv6: "net/ipv6/conf/all/forwarding"}[f]
	if value, err := sysctl.Sysctl(setting); err != nil || value != "0" {
		return err
	}
	if f == ipv6 {
		return errors.New("pods have IPv6 addresses, so the node needs net.ipv6.conf.all.forwarding=1")
	}
	_, err := sysctl.Sysctl(setting, "1")
	return err
}
