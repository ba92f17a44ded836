//go:build live

package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/examples/cni/internal/testns"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
	"github.com/portpool/portpool/pool/pooladmin"
)

const (
	podsPerRow = 5
	probeEvery = 2 * time.Millisecond
	// allowance is how much longer than OVN itself a warm pod may take at the default policy.
	allowance = 300 * time.Millisecond

	warm, warmPushed = "warm", "warm, --ovn-nb"
)

// BenchmarkFirstPacket times one pod at a time, from just before the write that
// puts it on a node until a pod on another host receives a datagram from it. The
// pod sends once ADD has returned. Run it with -benchtime 1x.
func BenchmarkFirstPacket(b *testing.B) {
	l := newLab(b, nil)
	m := &measurement{lab: l, host: l.host(1)}
	secondSubnet, withSecond := l.secondInterface()
	fill := func(admin *pooladmin.Client, subnet string) {
		require.NoError(b, admin.Populate(b.Context(), pooladmin.Population{Hosts: []string{m.host.name}, Count: podsPerRow, SubnetIDs: []string{subnet}}))
	}
	everyWay := func(name string, idle int) {
		for _, path := range []string{"RPC", "API"} {
			for _, wait := range []string{"all", "none"} {
				m.pods(row{pool: name, path: path, wait: wait}, idle)
			}
		}
	}

	far := l.host(2)
	controller := l.startController()
	m.admin = pooladmin.NewClient(controller.Socket)
	m.listen(far.start(l.Pod(l.namespace, far.name)))
	m.ovnAlone()
	fill(m.admin, l.subnet)
	everyWay(warm, podsPerRow)

	// With one interface, "main" is the same as "all".
	fill(m.admin, secondSubnet)
	for _, wait := range []string{"all", "main", "none"} {
		m.pods(row{pool: "warm, 2 interfaces", path: "RPC", wait: wait}, 2*podsPerRow, withSecond)
	}

	restart := func(flags ...string) {
		controller.Stop()
		controller = l.startController(flags...)
		m.admin = pooladmin.NewClient(controller.Socket)
	}
	restart("--ovn-nb", os.Getenv("LAB_OVN_NB"))
	awaitIdle(l, m.admin, 2*podsPerRow)
	for _, path := range []string{"RPC", "API"} {
		m.pods(row{pool: warmPushed, path: path, wait: "all"}, 2*podsPerRow)
	}

	require.NoError(b, m.admin.Free(b.Context(), pooladmin.Selector{Host: m.host.name}))
	restart("--no-pool")
	everyWay("no pool", 0)
	m.report(b)
}

type row struct {
	pool, path, wait string
	// started is when the pod may run, and delivered when its first packet has arrived.
	started, delivered []time.Duration
}

func (r *row) add(started, delivered time.Duration) {
	r.started, r.delivered = append(r.started, started), append(r.delivered, delivered)
}

type measurement struct {
	*lab
	host     *host
	admin    *pooladmin.Client
	peer     *sandbox
	receiver net.PacketConn
	probes   int
	rows     []row
}

func (m *measurement) listen(peer *sandbox) {
	m.peer = peer
	require.NoError(m.t, testns.Within(peer.netns, func() (err error) {
		m.receiver, err = net.ListenPacket("udp", peer.address()+":0")
		return err
	}))
	m.t.Cleanup(func() { _ = m.receiver.Close() })
}

// ovnAlone plugs ports that exist and are bound, with no Kubernetes, plugin
// process or Neutron in the way. Its first port only warms the tunnel.
func (m *measurement) ovnAlone() {
	r, active := row{pool: "OVN alone", path: "-", wait: "-"}, row{pool: "OVN, until Neutron says ACTIVE", path: "-", wait: "-"}
	node := wiring.Node{OVS: wiring.OpenVSwitch{Database: m.host.defaults["ovsdb"].(string), DefaultBridge: "br-int"}}
	pod := m.Pod(m.namespace, m.host.name)
	record := m.AwaitRecord(pod)
	for i := range podsPerRow + 1 {
		netns := testns.New(m.t)
		ports, err := wiring.PlanPorts(record, wiring.AttachmentID{ContainerID: netns.Path(), IfName: "eth0"})
		require.NoError(m.t, err)
		func() {
			defer func() {
				require.NoError(m.t, testns.Within(m.host.netns, func() error { return node.Unplug(m.t.Context(), netns.Path(), ports[0]) }))
			}()
			begun := time.Now()
			require.NoError(m.t, testns.Within(m.host.netns, func() error { return node.Plug(m.t.Context(), netns.Path(), ports[0]) }))
			started, delivered := time.Since(begun), m.firstPacket(netns).Sub(begun)
			for m.Port(ports[0].ID).Status != "ACTIVE" {
				require.Less(m.t, time.Since(begun), time.Minute)
				time.Sleep(25 * time.Millisecond)
			}
			if i > 0 {
				r.add(started, delivered)
				active.add(time.Since(begun), time.Since(begun))
			}
		}()
		m.AwaitStatus(ports[0].ID, "DOWN")
	}
	m.remove([]*corev1.Pod{pod}, 1)
	m.rows = append(m.rows, r, active)
}

// pods measures a row, and then waits until idle ports are back in the pool.
func (m *measurement) pods(r row, idle int, edits ...func(*corev1.Pod)) {
	path := map[string]settings{"RPC": rpcOnly, "API": apiOnly}[r.path]
	var pods []*corev1.Pod
	var sandboxes []*sandbox
	for range podsPerRow {
		s := m.host.newSandbox()
		begun := time.Now()
		pod := m.Pod(m.namespace, m.host.name, edits...)
		require.NoError(m.t, s.add(pod, path, settings{"wait": r.wait}))
		r.add(time.Since(begun), m.firstPacket(s.netns).Sub(begun))

		// Neutron's work on this pod must not slow the next.
		for _, iface := range m.AwaitRecord(pod).Spec.Interfaces {
			m.AwaitStatus(iface.PortID, "ACTIVE")
		}
		pods, sandboxes = append(pods, pod), append(sandboxes, s)
	}
	for _, s := range sandboxes {
		require.NoError(m.t, s.del())
	}
	m.remove(pods, idle)
	m.rows = append(m.rows, r)
}

func (m *measurement) remove(pods []*corev1.Pod, idle int) {
	for _, pod := range pods {
		m.DeletePod(pod)
	}
	m.Await("the pods' ports are released", func() bool {
		status, err := m.admin.Status(m.t.Context(), pooladmin.Selector{Host: m.host.name})
		require.NoError(m.t, err)
		return len(status.Leases) == 0
	})
	awaitIdle(m.lab, m.admin, idle)
}

// firstPacket sends until the peer receives, and returns when that was. The
// peer's MAC is given, or a lost ARP request would add the kernel's second.
func (m *measurement) firstPacket(from ns.NetNS) time.Time {
	var sender net.Conn
	require.NoError(m.t, testns.Within(from, func() error {
		mac, macErr := net.ParseMAC(m.peer.result.Interfaces[0].Mac)
		link, err := netlinksafe.LinkByName("eth0")
		if err := errors.Join(macErr, err); err != nil {
			return err
		}
		sender, err = net.Dial("udp", m.receiver.LocalAddr().String())
		return errors.Join(err, netlink.NeighSet(&netlink.Neigh{
			LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: net.ParseIP(m.peer.address()), HardwareAddr: mac,
		}))
	}))
	defer sender.Close()

	m.probes++ // tells this pod's datagrams from an earlier pod's
	probe, buffer := fmt.Sprint(m.probes), make([]byte, 16)
	for giveUp := time.Now().Add(30 * time.Second); time.Now().Before(giveUp); {
		_, err := sender.Write([]byte(probe))
		require.NoError(m.t, errors.Join(err, m.receiver.SetReadDeadline(time.Now().Add(probeEvery))))
		for n, _, err := m.receiver.ReadFrom(buffer); err == nil; n, _, err = m.receiver.ReadFrom(buffer) {
			if string(buffer[:n]) == probe {
				return time.Now()
			}
		}
	}
	require.FailNow(m.t, "no packet arrived")
	return time.Time{}
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func (m *measurement) report(b *testing.B) {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PORTS\tPATH\tWAIT\tADD DONE\tFIRST PACKET\tMIN\tMAX\tOVER OVN")
	ovn := median(m.rows[0].delivered)
	for _, r := range m.rows {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%d\t%+d\n", r.pool, r.path, r.wait,
			median(r.started).Milliseconds(), median(r.delivered).Milliseconds(),
			slices.Min(r.delivered).Milliseconds(), slices.Max(r.delivered).Milliseconds(), (median(r.delivered) - ovn).Milliseconds())
	}
	require.NoError(b, table.Flush())
	// A benchmark's own log would be cut short.
	fmt.Printf("\nMilliseconds from scheduled; medians of %d pods.\n%s", podsPerRow, &text)

	for _, r := range m.rows {
		if (r.pool == warm || r.pool == warmPushed) && r.wait == "all" {
			fmt.Printf("Within %s of OVN alone (%s; %s): %t\n", allowance, r.pool, r.path, median(r.delivered)-ovn <= allowance)
		}
	}
	b.ReportMetric(0, "ns/op")
}
