package datapath

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"text/template"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/utils/sysctl"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// protocol marks our routes and routing rules, so that no other is ever removed.
const protocol = 112

// family is IPv4 or IPv6.
type family struct {
	// Keyword and Type are its names in nftables.
	Keyword, Type string
	number        int
	// FarEnd is the next hop on a pod's link. Nobody has that address.
	FarEnd netip.Addr
}

var (
	ipv4     = family{"ip", "ipv4_addr", unix.AF_INET, netip.MustParseAddr("169.254.1.1")}
	ipv6     = family{"ip6", "ipv6_addr", unix.AF_INET6, netip.MustParseAddr("fe80::1")}
	families = []family{ipv4, ipv6}
)

func (f family) has(address netip.Addr) bool { return address.BitLen() == f.FarEnd.BitLen() }

func (f family) everywhere() netip.Prefix { return netip.PrefixFrom(f.FarEnd, 0).Masked() }

func (f family) prefixes(all []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(all), func(p netip.Prefix) bool { return !f.has(p.Addr()) })
}

func (f family) addresses(all []wiring.Address) (found []netip.Addr) {
	for _, address := range all {
		if f.has(address.Prefix.Addr()) {
			found = append(found, address.Prefix.Addr())
		}
	}
	return found
}

func familiesOf(port wiring.Port) []family {
	return slices.DeleteFunc(slices.Clone(families), func(f family) bool { return len(f.addresses(port.Addresses)) == 0 })
}

// via is a route through a next hop that needs no route of its own.
func via(table int, to netip.Prefix, link netlink.Link, nextHop netip.Addr) netlink.Route {
	return netlink.Route{
		Table: table, Dst: wiring.IPNet(to), LinkIndex: link.Attrs().Index, Gw: nextHop.AsSlice(), Flags: int(netlink.FLAG_ONLINK),
	}
}

func direct(table int, to netip.Prefix, link netlink.Link) netlink.Route {
	return netlink.Route{Table: table, Dst: wiring.IPNet(to), LinkIndex: link.Attrs().Index, Scope: netlink.SCOPE_LINK}
}

func addRoutes(routes ...netlink.Route) error {
	for _, route := range routes {
		route.Protocol = protocol
		if err := netlink.RouteReplace(&route); err != nil {
			return fmt.Errorf("add route to %s: %w", route.Dst, err)
		}
	}
	return nil
}

// setRoutes makes routes our only ones in some tables. Replacing a route loses no packet.
func setRoutes(routes []netlink.Route, tables ...int) error {
	if err := addRoutes(routes...); err != nil {
		return err
	}
	key := func(r netlink.Route) string { return fmt.Sprint(r.Table, r.Dst) }
	wanted := map[string]bool{}
	for _, route := range routes {
		wanted[key(route)] = true
	}
	present, err := netlinksafe.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: protocol}, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	for _, old := range present {
		if slices.Contains(tables, old.Table) && !wanted[key(old)] {
			old.Flags = 0 // the kernel reports some that it would refuse
			err = errors.Join(err, netlink.RouteDel(&old))
		}
	}
	return err
}

// rule sends the packets that come in on an interface, or whose mark is value under mask, to a table.
type rule struct {
	priority, table int
	in              string
	value, mask     uint32
}

func (r rule) kernel(f family) *netlink.Rule {
	k := netlink.NewRule()
	k.Family, k.Priority, k.Table, k.IifName, k.Protocol = f.number, r.priority, r.table, r.in, protocol
	if r.mask != 0 {
		k.Mark, k.Mask = r.value, &r.mask
	}
	return k
}

func addRules(f family, rules ...rule) error {
	for _, r := range rules {
		if err := netlink.RuleAdd(r.kernel(f)); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add a routing rule, which needs a kernel with multiple routing tables: %w", err)
		}
	}
	return nil
}

// setSysctls takes settings below /proc/sys/net, such as ipv4/ip_forward=1.
func setSysctls(settings ...string) error {
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if _, err := sysctl.Sysctl("net/"+name, value); err != nil {
			return err
		}
	}
	return nil
}

//go:embed *.nft
var ruleFiles embed.FS

// render fills in one of the .nft files.
func render[T any](file string, data T) (string, error) {
	join := func(items []string) string { return strings.Join(items, ", ") }
	rules, err := template.New(file).Funcs(template.FuncMap{"join": join}).ParseFS(ruleFiles, file)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = rules.Execute(&text, data)
	return text.String(), err
}

func texts[T fmt.Stringer](values []T) (all []string) {
	for _, value := range values {
		all = append(all, value.String())
	}
	return all
}

// nft runs rules in the calling thread's network namespace.
func nft(ctx context.Context, rules string, flags ...string) error {
	cmd := exec.CommandContext(ctx, "nft", append(flags, "--file", "-")...) //nolint:gosec // the flags are constants
	cmd.Stdin = strings.NewReader(rules)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("nft: %w: %.1000s", err, bytes.TrimSpace(output))
	}
	return nil
}
