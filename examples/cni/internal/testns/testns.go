//go:build live

// Package testns gives live tests network namespaces of their own.
package testns

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/containernetworking/plugins/pkg/testutils"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// New makes a network namespace that lasts until the test ends.
func New(t testing.TB) ns.NetNS {
	if os.Geteuid() != 0 {
		t.Skip("network namespaces need root")
	}
	netns, err := testutils.NewNS()
	require.NoError(t, err)
	t.Cleanup(func() { _ = Destroy(netns) }) // the test may have done so
	return netns
}

// Destroy removes a namespace before its test ends.
func Destroy(netns ns.NetNS) error { return errors.Join(netns.Close(), testutils.UnmountNS(netns)) }

// Within runs a function in a namespace.
func Within(netns ns.NetNS, do func() error) error {
	return netns.Do(func(ns.NetNS) error { return do() })
}

// LinkNames lists a namespace's veth and VLAN interfaces.
func LinkNames(t testing.TB, netns ns.NetNS) (names []string) {
	require.NoError(t, Within(netns, func() error {
		links, err := netlinksafe.LinkList()
		for _, link := range links {
			if link.Type() == "veth" || link.Type() == "vlan" {
				names = append(names, link.Attrs().Name)
			}
		}
		return err
	}))
	return names
}

// AssertTCP also shows that checksums are right, which a ping does not.
func AssertTCP(t *testing.T, from, to ns.NetNS, address string) {
	t.Helper()
	var listener net.Listener
	require.NoError(t, Within(to, func() (err error) {
		listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(address, "0"))
		return err
	}))
	defer listener.Close()
	assert.NoError(t, Within(from, func() error {
		conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(t.Context(), "tcp", listener.Addr().String())
		if err != nil {
			return err
		}
		return conn.Close()
	}))
}
