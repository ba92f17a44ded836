package nodeapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

const (
	// connectTimeout is short because the node has other places to ask.
	connectTimeout = time.Second
	maxReplyBytes  = 1 << 20
)

// ErrRefused means that the pod is on another node, or that the certificate is not a node's.
var ErrRefused = errors.New("refused by the controller")

// Client asks the controller's replicas in turn, starting with the one that
// answered last. Its calls block until one has answered, all have failed, or
// the context ends, and may be repeated.
type Client struct {
	urls []string
	http *http.Client
	last atomic.Int64 // index into urls
}

// NewClient returns a Client for replicas with URLs such as https://10.0.0.5:9443.
func NewClient(urls []string, config *tls.Config) *Client {
	return &Client{urls: urls, http: &http.Client{Transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
		TLSClientConfig:     config,
	}}}
}

// Ports returns a pod's record as soon as there is one.
func (c *Client) Ports(ctx context.Context, pod types.UID) (*v1.PodPort, error) {
	reply, err := c.call(ctx, http.MethodGet, PortsPath, pod, nil)
	if err != nil {
		return nil, err
	}
	record := new(v1.PodPort)
	if err := json.Unmarshal(reply, record); err != nil {
		return nil, fmt.Errorf("read the controller's answer: %w", err)
	}
	return record, nil
}

// Plugged makes the controller check a pod's ports at once, and returns when the policy is met.
func (c *Client) Plugged(ctx context.Context, pod types.UID, wait WaitPolicy) error {
	body, err := json.Marshal(Plugged{Wait: wait})
	if err != nil {
		return err
	}
	_, err = c.call(ctx, http.MethodPost, PluggedPath, pod, body)
	return err
}

func (c *Client) call(ctx context.Context, method, path string, pod types.UID, body []byte) ([]byte, error) {
	path = strings.Replace(path, "{uid}", url.PathEscape(string(pod)), 1)
	failures := []error{errors.New("no replica of the controller answered")}
	first := int(c.last.Load())
	for i := range c.urls {
		replica := (first + i) % len(c.urls)
		reply, err := c.callReplica(ctx, method, strings.TrimSuffix(c.urls[replica], "/")+path, body)
		if err == nil || errors.Is(err, ErrRefused) {
			c.last.Store(int64(replica))
			return reply, err
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

func (c *Client) callReplica(ctx context.Context, method, target string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	switch {
	case resp.StatusCode == http.StatusForbidden:
		return nil, fmt.Errorf("%w: %s", ErrRefused, bytes.TrimSpace(reply))
	case resp.StatusCode >= http.StatusMultipleChoices:
		return nil, fmt.Errorf("%s: %s: %s", req.URL.Host, resp.Status, bytes.TrimSpace(reply))
	default:
		return reply, err
	}
}
