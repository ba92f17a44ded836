//go:build live

package datapath

import (
	"cmp"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/portpool/portpool/examples/cni/internal/testns"
)

// BenchmarkPodToPod shows what their links cost two pods that call each other directly, with only a
// bridge between them. One thread plays both ends, and the kernel carries the packets on that thread, so
// its processor time is the whole cost. An iteration is one turn of each kind of pair. For each
// kind it reports the median of the work done in a given time, as a share of a bare pair's.
func BenchmarkPodToPod(b *testing.B) {
	s, host := newSite(b), 0
	bare := func(script string) func() ns.NetNS {
		return func() ns.NetNS {
			netns := testns.New(b)
			s.plug(netns, "eth0", host)
			s.sh(netns, script)
			return netns
		}
	}
	linked := func(script string) func() ns.NetNS {
		return func() ns.NetNS {
			netns, _ := s.pod(host)
			s.sh(netns, script)
			return netns
		}
	}
	pairs := map[string]pair{}
	for kind, newPod := range map[string]func() ns.NetNS{
		"bare":    bare(""),
		"control": bare(""),
		// The least that any address translation in a pod takes, a sidecar's too. The rule matches nothing.
		"tracked": bare("nft 'table ip least { chain out { type nat hook output priority 0; tcp dport 1 redirect; }; }'"),
		"routed":  linked("nft delete table inet portpool"),
		"linked":  linked(""),
	} {
		host++
		client := newPod()
		host++
		pairs[kind] = s.pair(client, newPod(), host)
	}

	for name, load := range map[string]func(pair) error{
		"bytes":       func(p pair) error { return p.call(300, 1<<16) },
		"messages":    func(p pair) error { return p.call(600, 1) },
		"connections": func(p pair) error { return repeat(150, func() error { return p.call(1, 1) }) },
	} {
		b.Run(name, func(b *testing.B) {
			times := map[string][]time.Duration{}
			for b.Loop() {
				for kind, p := range pairs { // in another order each time
					s.in(p.client, func() error {
						began := threadTime()
						err := load(p)
						times[kind] = append(times[kind], threadTime()-began)
						return err
					})
				}
			}
			b.ReportMetric(float64(median(times["bare"])), "ns/op")
			for kind := range pairs {
				var shares []float64
				for i, spent := range times[kind] {
					shares = append(shares, float64(times["bare"][i])/float64(spent))
				}
				b.ReportMetric(median(shares), kind)
			}
		})
	}
}

// A pair uses blocking system calls, so that Go's scheduler has no part in the time.
type pair struct {
	client   ns.NetNS
	listener int
	server   unix.SockaddrInet4
	buffer   []byte
}

func (s *site) pair(client, server ns.NetNS, host int) pair {
	p := pair{client: client, server: unix.SockaddrInet4{Addr: [4]byte{10, 0, 0, byte(host)}, Port: 80}, buffer: make([]byte, 1<<16)}
	s.in(server, func() (err error) {
		p.listener, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		return errors.Join(err, unix.Bind(p.listener, &p.server), unix.Listen(p.listener, 1))
	})
	s.t.Cleanup(func() { require.NoError(s.t, unix.Close(p.listener)) })
	return p
}

// call opens a connection, and has each of its requests answered with one byte. Run it in the client's namespace.
func (p pair) call(requests, size int) error {
	near, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(near)
	if err := errors.Join(unix.SetsockoptInt(near, unix.SOL_SOCKET, unix.SO_SNDBUF, 4*len(p.buffer)), unix.Connect(near, &p.server)); err != nil {
		return err
	}
	far, _, err := unix.Accept4(p.listener, unix.SOCK_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(far)
	return repeat(requests, func() error { return errors.Join(pass(near, far, p.buffer[:size]), pass(far, near, p.buffer[:1])) })
}

func pass(from, to int, data []byte) error {
	left, err := unix.Write(from, data)
	for left > 0 && err == nil {
		var n int
		n, err = unix.Read(to, data)
		left -= n
	}
	return err
}

func repeat(times int, do func() error) (err error) {
	for i := 0; i < times && err == nil; i++ {
		err = do()
	}
	return err
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // every thread has this clock
	return time.Duration(now.Nano())
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }
