//go:build live

package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"
)

// heldConn sends every request over one connection, which it never makes again.
// An http.Transport would not do: it hangs up when a busy machine delays it by 50 ms.
type heldConn struct {
	conn    net.Conn
	replies *bufio.Reader
}

func hold(target string) {
	http.DefaultClient.Transport = new(heldConn)
	call(target)
}

// RoundTrip ignores the request's Close.
func (h *heldConn) RoundTrip(request *http.Request) (*http.Response, error) {
	if h.conn == nil {
		conn, err := connect(request.Context(), request.URL)
		if err != nil {
			return nil, err
		}
		h.conn, h.replies = conn, bufio.NewReader(conn)
	}
	request = request.Clone(request.Context())
	request.Close = false
	if err := errors.Join(h.conn.SetDeadline(time.Now().Add(timeout)), request.Write(h.conn)); err != nil {
		return nil, err
	}
	return http.ReadResponse(h.replies, request)
}

func connect(ctx context.Context, to *url.URL) (net.Conn, error) {
	address := to.Host
	if to.Port() == "" {
		address = net.JoinHostPort(to.Hostname(), to.Scheme)
	}
	if to.Scheme == "https" {
		return new(tls.Dialer).DialContext(ctx, "tcp", address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}
