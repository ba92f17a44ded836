//go:build live

package datapath

import (
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/cni/internal/testns"
)

// BenchmarkPodToPod shows what the rules in two pods cost a direct call, with only a bridge between
// them. An iteration is one turn of a pair with links and of one without. It reports the median ratio.
func BenchmarkPodToPod(b *testing.B) {
	s := newSite(b)
	linked, _ := s.pod(1)
	linkedServer, _ := s.pod(2)
	plain, plainServer := testns.New(b), testns.New(b)
	s.plug(plain, "eth0", 3)
	s.plug(plainServer, "eth0", 4)
	targets := map[ns.NetNS]string{linked: s.sink(linkedServer, "10.0.0.2:80"), plain: s.sink(plainServer, "10.0.0.4:80")}

	for name, size := range map[string]int{"bytes": 1 << 24, "connections": 1} {
		b.Run(name, func(b *testing.B) {
			var ratios []float64
			for turns, data := []ns.NetNS{linked, plain}, make([]byte, size); b.Loop(); slices.Reverse(turns) {
				rates := map[ns.NetNS]float64{}
				for _, client := range turns {
					require.NoError(b, testns.Within(client, func() (err error) {
						calls, began := 0, time.Now()
						for ; err == nil && time.Since(began) < 100*time.Millisecond; calls++ {
							err = send(targets[client], data)
						}
						rates[client] = float64(calls) / time.Since(began).Seconds()
						return err
					}))
				}
				ratios = append(ratios, rates[linked]/rates[plain])
			}
			slices.Sort(ratios)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ratios[len(ratios)/2], "ratio")
		})
	}
}

func (s *site) sink(netns ns.NetNS, address string) string {
	var listener net.Listener
	s.in(netns, func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	s.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	}()
	return address
}

// send returns once the other end has read it all.
func send(address string, data []byte) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(data); err != nil {
		return err
	}
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}
