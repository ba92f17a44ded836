//go:build live

package livetests

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/portpool/portpool/internal/livetest"
)

func TestLiveAPolicyFiltersSCTPAndIPv6(t *testing.T) {
	n := newTenant(t, "10.87.0.0/24,fd00:87::/120")
	for _, version := range []string{"IPv4", "IPv6"} {
		n.Add("security-group-rules", "security_group_rule", livetest.Fields{"security_group_id": n.group, "direction": "ingress", "ethertype": version})
	}
	node := n.Node(n.Host(0)).Name
	leader := n.StartController(n.flags...)
	db, web, stranger := n.plugged(node, "db"), n.plugged(node, "web"), n.plugged(node, "stranger")
	db6, web6, stranger6 := n.overIPv6(db), n.overIPv6(web), n.overIPv6(stranger)
	awaitSCTP := func(from, to endpoint, port uint16, want bool) {
		t.Helper()
		n.Await(fmt.Sprint("SCTP from ", from.address, " reaching port ", port, " is ", want), func() bool {
			return inTwoTries(func() bool { return n.deliversSCTP(from, to, port) }) == want
		})
	}
	awaitSCTP(stranger, db, 5005, true)
	awaitSCTP(stranger6, db6, 5005, true)

	n.setPolicy(`{podSelector: {matchLabels: {app: db}}, ingress: [
		{from: [{podSelector: {matchLabels: {app: web}}}], ports: [{protocol: SCTP, port: 5000, endPort: 5010}, {protocol: UDP}]},
		{from: [{ipBlock: {cidr: "fd00:87::/120", except: ["` + web6.address + `/128", "` + stranger6.address + `/128"]}}]}]}`)
	for _, pods := range [][3]endpoint{{db, web, stranger}, {db6, web6, stranger6}} {
		db, web, stranger := pods[0], pods[1], pods[2]
		awaitSCTP(stranger, db, 5005, false)
		awaitSCTP(web, db, 5005, true)
		awaitSCTP(web, db, 5011, false)
	}
	other := n.plugged(node, "other")
	n.awaitReach(n.overIPv6(other), db6, true)
	n.awaitReach(other, db, false)
	n.awaitReach(stranger6, db6, false)
	n.awaitReach(db6, stranger6, true)

	// A new leader would replace a rule that Neutron spells otherwise than it was sent.
	rules := func() (ids []string) {
		for _, group := range n.madeGroups() {
			var reply struct {
				Rules []struct{ ID string } `json:"security_group_rules"`
			}
			n.Get("security-group-rules?security_group_id="+group, &reply)
			for _, rule := range reply.Rules {
				ids = append(ids, rule.ID)
			}
		}
		return slices.Sorted(slices.Values(ids))
	}
	before := rules()
	leader.Stop()
	n.StartController(n.flags...)
	n.recorded(node, "db") // it waits until its groups are found in order
	assert.Equal(t, before, rules())
}

// deliversSCTP sends the first packet of an association. Raw sockets need no SCTP in the kernel.
func (n *tenant) deliversSCTP(from, to endpoint, port uint16) bool {
	sender, receiver := n.rawSCTP(from), n.rawSCTP(to)
	defer sender.Close()
	defer receiver.Close()
	// The common header, then an INIT chunk: its tag, window, streams and first sequence number.
	packet := []byte{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 20, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1}
	binary.BigEndian.PutUint16(packet, 1024+rand.N[uint16](60000))
	binary.BigEndian.PutUint16(packet[2:], port)
	binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
	_, _ = sender.WriteTo(packet, receiver.LocalAddr()) // it fails while the neighbour is unknown
	require.NoError(n.t, receiver.SetDeadline(time.Now().Add(time.Second)))
	for got := make([]byte, 1500); ; {
		if size, _, err := receiver.ReadFrom(got); err != nil || slices.Equal(got[:size], packet) {
			return err == nil
		}
	}
}

func (n *tenant) rawSCTP(e endpoint) (conn net.PacketConn) {
	netns, err := os.Open("/run/netns/" + e.netns)
	require.NoError(n.t, err)
	defer netns.Close()
	n.Await("the address "+e.address+" can be used", func() bool {
		var thread errgroup.Group
		thread.Go(func() (err error) {
			runtime.LockOSThread() // for good, so that the thread ends with the goroutine
			if err = unix.Setns(int(netns.Fd()), unix.CLONE_NEWNET); err == nil {
				conn, err = net.ListenPacket("ip:132", e.address)
			}
			return err
		})
		if err = thread.Wait(); !errors.Is(err, unix.EADDRNOTAVAIL) {
			require.NoError(n.t, err)
		}
		return err == nil
	})
	return conn
}
