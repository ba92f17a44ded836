//go:build live

package datapath

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/portpool/portpool/examples/cni/internal/testns"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// site is one node and its pods. It needs root and nft, but no cloud: a bridge
// stands in for Neutron, and a rule for kube-proxy, with a Service 10.96.0.N for the pod 10.0.0.N.
type site struct {
	t              testing.TB
	fabric, onNode ns.NetNS
	node           Node
}

func newSite(t testing.TB) *site {
	s := &site{t: t, fabric: testns.New(t), onNode: testns.New(t)}
	s.sh(s.fabric, "ip link add fabric up type bridge")
	s.plug(s.onNode, "ppgw0", 254)
	s.sh(s.onNode, `sysctl -qw net.ipv4.conf.all.rp_filter=1; ip address add 192.0.2.1/32 dev lo
		nft 'table ip proxy { chain services { type nat hook prerouting priority dstnat; dnat to ip daddr map { 10.96.0.2 : 10.0.0.2, 10.96.0.3 : 10.0.0.3 }; }; }'`)
	gateway := wiring.Address{Prefix: netip.MustParsePrefix("10.0.0.254/24")}
	s.node = Node{
		Table:    Table{Addresses: []netip.Prefix{gateway.Prefix}, Services: prefixes("10.96.0.0/24"), Nodes: []NodeAddress{{Address: address("192.0.2.1")}}},
		Gateways: []OwnPort{{Name: "ppgw0", Addresses: []wiring.Address{gateway}}}, PodSubnets: prefixes("10.0.0.0/24"), Guarded: true,
	}
	s.route()
	return s
}

func (s *site) in(netns ns.NetNS, do func() error) {
	s.t.Helper()
	require.NoError(s.t, testns.Within(netns, do))
}

func (s *site) sh(netns ns.NetNS, script string) string {
	s.t.Helper()
	var output []byte
	err := testns.Within(netns, func() (err error) {
		output, err = exec.Command("sh", "-ec", script).CombinedOutput()
		return err
	})
	require.NoError(s.t, err, "%s", output)
	return string(output)
}

func (s *site) plug(netns ns.NetNS, name string, host int) {
	s.sh(s.fabric, fmt.Sprintf("ip link add port%d up master fabric type veth peer %s netns %s", host, name, netns.Path()))
	s.sh(netns, fmt.Sprintf("ip link set lo up; ip link set %s up; ip address add 10.0.0.%d/24 dev %[1]s", name, host))
}

// route gives the node these shortcuts in place of its last ones.
func (s *site) route(shortcuts ...Shortcut) {
	before := s.node
	s.node.Shortcuts = shortcuts
	rules, err := s.node.Rules()
	require.NoError(s.t, err)
	s.in(s.onNode, func() error {
		return errors.Join(CheckNode(s.t.Context()), Load(s.t.Context(), rules), s.node.Route(), ForgetFlows(before, s.node))
	})
}

// pod returns 10.0.0.N, which answers datagrams on port 53 with N and its caller's address.
func (s *site) pod(n int) (ns.NetNS, wiring.Attachment) {
	netns, a := s.podWithoutLink(n)
	s.link(a)
	return netns, a
}

func (s *site) link(a wiring.Attachment) {
	plan, _ := s.node.PlanFor(a)
	for range 2 { // it may be repeated
		s.in(s.onNode, func() error { return errors.Join(Link(a), plan.Apply(s.t.Context(), a)) })
	}
}

func (s *site) podWithoutLink(n int) (ns.NetNS, wiring.Attachment) {
	netns := testns.New(s.t)
	s.plug(netns, "eth0", n)
	a := wiring.Attachment{ID: wiring.AttachmentID{ContainerID: fmt.Sprint(n)}, Netns: netns.Path(), Ports: []wiring.Port{{
		Name: "eth0", MTU: 1500, Addresses: []wiring.Address{{Prefix: netip.MustParsePrefix(fmt.Sprintf("10.0.0.%d/24", n))}},
	}}}
	server := s.socket(netns, 53)
	go func() {
		for _, from, err := server.ReadFromUDPAddrPort(make([]byte, 1)); err == nil; _, from, err = server.ReadFromUDPAddrPort(make([]byte, 1)) {
			_, _ = server.WriteToUDPAddrPort(fmt.Append(nil, n, " ", from.Addr()), from)
		}
	}()
	return netns, a
}

func (s *site) socket(netns ns.NetNS, port int) (conn *net.UDPConn) {
	s.in(netns, func() (err error) {
		conn, err = net.ListenUDP("udp4", &net.UDPAddr{Port: port})
		return err
	})
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// ask returns "" if no answer comes from the target within a few seconds.
func (s *site) ask(conn *net.UDPConn, target string) string {
	_, err := conn.WriteToUDPAddrPort([]byte("?"), netip.MustParseAddrPort(target))
	require.NoError(s.t, errors.Join(err, conn.SetReadDeadline(time.Now().Add(3*time.Second))))
	answer := make([]byte, 64)
	n, from, err := conn.ReadFromUDPAddrPort(answer)
	if err != nil || from.String() != target {
		return ""
	}
	return string(answer[:n])
}

func TestLiveLinksKeepOneSocketsCallsToAPodAndItsServiceApart(t *testing.T) {
	s := newSite(t)
	client, _ := s.pod(1)
	s.pod(2)
	conn := s.socket(client, 4000)
	for _, target := range slices.Repeat([]string{"10.0.0.2:53", "10.96.0.2:53"}, 2) {
		assert.Equal(t, "2 10.0.0.1", s.ask(conn, target), target)
	}

	s.sh(s.fabric, "ip link set port1 nomaster")
	assert.Empty(t, s.ask(conn, "10.96.0.2:53"), "the call goes through the pod's port")
	assert.Contains(t, s.ask(s.socket(s.onNode, 4000), "10.0.0.1:53"), "1 ", "a probe does not")
}

// echo makes a pod answer connections to port 53 too.
func (s *site) echo(netns ns.NetNS) {
	var listener net.Listener
	s.in(netns, func() (err error) {
		listener, err = net.Listen("tcp", ":53")
		return err
	})
	s.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go io.Copy(conn, conn) //nolint:errcheck // the client notices
		}
	}()
}

func exchange(conn net.Conn) error {
	_, err := conn.Write([]byte("?"))
	if err := errors.Join(err, conn.SetDeadline(time.Now().Add(10*time.Second))); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 64))
	return err
}

// On the way back to the node, the Service's replies look just like those of the direct connection.
func TestLiveLinksKeepConnectionsFromOnePortToAPodAndItsServiceApart(t *testing.T) {
	s := newSite(t)
	client, _ := s.pod(1)
	server, _ := s.pod(2)
	s.echo(server)
	share := func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			assert.NoError(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
		})
	}
	for port, targets := range map[int][]string{4000: {"10.0.0.2:53", "10.96.0.2:53"}, 4001: {"10.96.0.2:53", "10.0.0.2:53"}} {
		for _, local := range []net.Addr{&net.TCPAddr{Port: port}, &net.UDPAddr{Port: port}} {
			conns := make([]net.Conn, len(targets))
			for i, target := range targets {
				s.in(client, func() (err error) {
					conns[i], err = (&net.Dialer{LocalAddr: local, Control: share, Timeout: 10 * time.Second}).Dial(local.Network(), target)
					return err
				})
				defer conns[i].Close()
				for _, conn := range slices.Repeat(conns[:i+1], 2) {
					require.NoError(t, exchange(conn))
				}
			}
		}
	}
}

// The kernel tracks a pod's connections from a moment before its rules apply, or all along if a sidecar has rules.
func TestLiveLinksCutNoConnectionOfAPodThatRanWithout(t *testing.T) {
	for name, pod := range map[string]struct {
		ownRules string
		busy     bool
	}{
		"idle":    {},
		"busy":    {busy: true},
		"tracked": {ownRules: "table ip own { chain out { type filter hook output priority 0; ct state invalid drop; }; }"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.node.Guarded = false
			s.route()
			server, _ := s.pod(2)
			s.echo(server)
			client, a := s.podWithoutLink(1)
			s.sh(client, "ip route add 10.96.0.0/24 via 10.0.0.254; echo '"+pod.ownRules+"' | nft -f -")
			var conn net.Conn
			s.in(client, func() (err error) {
				conn, err = net.Dial("tcp", "10.96.0.2:53")
				return err
			})
			defer conn.Close()
			require.NoError(t, exchange(conn))

			var linked atomic.Bool
			var calls sync.WaitGroup
			calls.Go(func() {
				for pod.busy && !linked.Load() && assert.NoError(t, exchange(conn)) {
					runtime.Gosched()
				}
			})
			s.link(a)
			linked.Store(true)
			calls.Wait()
			assert.NoError(t, exchange(conn))
			assert.Equal(t, "2 10.0.0.1", s.ask(s.socket(client, 4000), "10.96.0.2:53"), "a new one takes the link")
		})
	}
}

func TestLiveLinksMoveABusyFlowWithItsShortcut(t *testing.T) {
	s := newSite(t)
	client, _ := s.pod(1)
	s.pod(2)
	s.pod(3)
	conn := s.socket(client, 4000)
	assert.Empty(t, s.ask(conn, "192.0.2.1:30053"))
	for _, n := range []string{"2", "3"} {
		s.route(Shortcut{unix.IPPROTO_UDP, netip.AddrPortFrom(netip.Addr{}, 30053), netip.MustParseAddrPort("10.96.0." + n + ":53")})
		assert.Equal(t, n+" 10.0.0.1", s.ask(conn, "192.0.2.1:30053"))
	}
}

func TestLiveLinksCarryNoOtherSourceToTheNode(t *testing.T) {
	s := newSite(t)
	client, _ := s.pod(1)
	s.pod(2)
	s.sh(s.onNode, "sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf."+wiring.LinkName(wiring.AttachmentID{ContainerID: "1"})+".rp_filter=0")
	s.sh(client, "ip address add 10.0.0.2/32 dev lo")
	server := s.socket(s.onNode, 53)
	for _, source := range []string{"10.0.0.2", "10.0.0.1"} {
		s.in(client, func() error {
			conn, err := net.DialUDP("udp4", &net.UDPAddr{IP: net.ParseIP(source)}, &net.UDPAddr{IP: net.ParseIP("192.0.2.1"), Port: 53})
			if err == nil {
				_, err = conn.Write([]byte("?"))
				err = errors.Join(err, conn.Close())
			}
			return err
		})
	}
	require.NoError(t, server.SetReadDeadline(time.Now().Add(time.Minute)))
	_, first, err := server.ReadFromUDPAddrPort(make([]byte, 1))
	require.NoError(t, err)
	assert.Equal(t, "10.0.0.1", first.Addr().String())
}

func TestLiveLinksNodeReachesOtherSubnetsThroughItsRouter(t *testing.T) {
	s := newSite(t)
	s.sh(s.fabric, "ip link set lo up; ip address add 10.0.0.253/24 dev fabric; ip address add 10.1.0.5/32 dev lo")
	s.node.Gateways[0].Addresses[0].Gateway, s.node.PodSubnets = address("10.0.0.253"), prefixes("10.0.0.0/24", "10.1.0.0/24")
	s.route()
	testns.AssertTCP(t, s.onNode, s.fabric, "10.1.0.5")

	s.node.PodSubnets = s.node.PodSubnets[:1]
	s.route()
	assert.NotContains(t, s.sh(s.onNode, "ip route"), "10.1.0.0")
}

func TestLiveLinksLeaveNothingBehind(t *testing.T) {
	s := newSite(t)
	_, a := s.pod(1)
	const show = "ip rule; ip route show table all; ip link; nft list tables"
	require.Regexp(t, "proto 112", s.sh(s.onNode, show))
	s.in(s.onNode, func() error { return errors.Join(wiring.Node{}.Unlink(a.ID), Clear(t.Context())) })
	assert.NotRegexp(t, "proto 112|ppl|portpool", s.sh(s.onNode, show))
}
