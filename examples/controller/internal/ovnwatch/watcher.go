// Package ovnwatch tells the pool when OVN has wired a port, which is what
// makes Neutron call it ACTIVE a moment later. It only reads.
package ovnwatch

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const dialTimeout = 5 * time.Second

// Watcher follows the column "up" of the logical switch ports in OVN's northbound database.
type Watcher struct {
	remotes []remote
	tls     *tls.Config
	notify  func(portID string, active bool)
	log     *slog.Logger
}

type remote struct{ method, address string }

// New returns a Watcher of a database named as OVN's tools name it: "unix:PATH",
// "tcp:HOST:PORT" or "ssl:HOST:PORT", with commas between a cluster's members.
// Only "ssl" needs tlsConfig.
func New(database string, tlsConfig *tls.Config, notify func(portID string, active bool), log *slog.Logger) (*Watcher, error) {
	w := &Watcher{tls: tlsConfig, notify: notify, log: log}
	for member := range strings.SplitSeq(database, ",") {
		method, address, _ := strings.Cut(strings.TrimSpace(member), ":")
		_, _, err := net.SplitHostPort(address)
		switch {
		case method == "ssl" && tlsConfig == nil:
			return nil, fmt.Errorf("%q needs a certificate, its key and a CA", member)
		case method == "unix" && address != "", (method == "tcp" || method == "ssl") && err == nil:
			w.remotes = append(w.remotes, remote{method, address})
		default:
			return nil, fmt.Errorf("%q is not unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT", member)
		}
	}
	return w, nil
}

// Start watches until ctx ends, and then returns nil. It reconnects for ever.
// What changes between two connections is left to the pool's polling.
func (w *Watcher) Start(ctx context.Context) error {
	pause := backoff.NewExponentialBackOff()
	pause.MaxInterval = 30 * time.Second
	for attempt := 0; ; attempt++ {
		member := w.remotes[attempt%len(w.remotes)]
		err := w.watch(ctx, member, func() {
			pause.Reset()
			w.log.Info("watching OVN's northbound database", "address", member.address)
		})
		if ctx.Err() == nil {
			w.log.Warn("cannot watch OVN's northbound database; ports are still polled", "address", member.address, "error", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause.NextBackOff()):
		}
	}
}

func (w *Watcher) watch(ctx context.Context, member remote, established func()) error {
	conn, err := w.dial(ctx, member)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return monitor(conn, established, w.notify)
}

// dial relies on Go's TCP keep-alive to notice a peer that vanishes.
func (w *Watcher) dial(ctx context.Context, member remote) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	if member.method == "ssl" {
		return (&tls.Dialer{NetDialer: dialer, Config: w.tls}).DialContext(ctx, "tcp", member.address)
	}
	return dialer.DialContext(ctx, member.method, member.address)
}
