package pooladmin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
)

// Client calls a handler over its socket. Its methods block until the work is
// done or their context ends, and may be repeated. Their errors match those of
// package pool, such as [pool.ErrQuota], and [pool.ErrNotReady] on a standby replica.
type Client struct {
	http *http.Client
}

// NewClient returns a Client for a socket. It does not connect yet.
func NewClient(socket string) *Client {
	return &Client{http: &http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, socket) },
		DisableKeepAlives: true, // so that there is nothing to close
	}}}
}

// Status returns the pools, leases and waiters that match. Here the zero Selector matches all.
func (c *Client) Status(ctx context.Context, s Selector) (Status, error) {
	query := url.Values{}
	for key, value := range s.queryFields() {
		query.Set(key, *value)
	}
	var status Status
	err := c.do(ctx, http.MethodGet, "status?"+query.Encode(), nil, &status)
	return status, err
}

// Populate is [pool.Manager.Prewarm] on each host: it ensures a number of idle
// ports, rather than adding that many. A host that fails does not stop the others.
func (c *Client) Populate(ctx context.Context, p Population) error {
	return c.post(ctx, "populate", p, &struct{}{})
}

// Free is [pool.Manager.Drain]. The zero Selector is [pool.ErrInvalid].
func (c *Client) Free(ctx context.Context, s Selector) error {
	return c.post(ctx, "free", s, &struct{}{})
}

// Reconcile is [pool.Manager.Reconcile].
func (c *Client) Reconcile(ctx context.Context) (Report, error) { return c.reconcile(ctx, false) }

// DryRunReconcile is [pool.Manager.DryRunReconcile].
func (c *Client) DryRunReconcile(ctx context.Context) (Report, error) { return c.reconcile(ctx, true) }

func (c *Client) reconcile(ctx context.Context, dryRun bool) (Report, error) {
	var report Report
	err := c.post(ctx, "reconcile", reconcileRequest{DryRun: dryRun}, &report)
	return report, err
}

// ConfirmLoss is [pool.Manager.ConfirmLoss], and can cut running pods off as that can.
func (c *Client) ConfirmLoss(ctx context.Context) (settled int, err error) {
	var reply confirmLossReply
	err = c.post(ctx, "confirm-loss", struct{}{}, &reply)
	return reply.Settled, err
}

func (c *Client) post(ctx context.Context, route string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.do(ctx, http.MethodPost, route, body, reply)
}

func (c *Client) do(ctx context.Context, method, route string, body []byte, reply any) error {
	req, err := http.NewRequestWithContext(ctx, method, "http://localhost/v1/"+route, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which says nothing about a socket
	}
	defer resp.Body.Close()

	decoder := json.NewDecoder(resp.Body)
	if resp.StatusCode == http.StatusOK {
		return decoder.Decode(reply)
	}
	failure := new(replyError)
	if decoder.Decode(failure) != nil || failure.Message == "" {
		return fmt.Errorf("unexpected answer %q: is this a pool's admin socket?", resp.Status)
	}
	return failure
}
