// Package noderpc answers the nodes' requests of package nodeapi.
package noderpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/nodeapi"
	"github.com/portpool/portpool/pool"
)

const (
	maxWait      = time.Minute
	maxBodyBytes = 4 << 10
	// maxPerNode is well above the pods that a node can start at once.
	maxPerNode = 1024
)

var errOtherNode = errors.New("the pod is not on this node")

// Pool is the part of a [pool.Manager] that the server needs.
type Pool interface {
	Ready() <-chan struct{}
	Watch(owners ...string)
	WaitActive(ctx context.Context, owners ...string) error
}

type server struct {
	records *Records
	pool    Pool

	mu      sync.Mutex
	pending map[string]int // requests, by node
}

// NewHandler returns the node API. It must be served with TLS that verifies client certificates.
func NewHandler(records *Records, p Pool) http.Handler {
	s := &server{records: records, pool: p, pending: map[string]int{}}
	mux := http.NewServeMux()
	mux.Handle("GET "+nodeapi.PortsPath, s.route(servePorts))
	mux.Handle("POST "+nodeapi.PluggedPath, s.route(s.servePlugged))
	return http.MaxBytesHandler(mux, maxBodyBytes)
}

// route lets serve see only a record that belongs to the calling node.
func (s *server) route(serve func(http.ResponseWriter, *http.Request, *v1.PodPort) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		node, ok := callingNode(r)
		if !ok {
			http.Error(w, "a node's client certificate is required", http.StatusForbidden)
			return
		}
		defer s.count(node, -1)
		if s.count(node, 1) > maxPerNode {
			http.Error(w, fmt.Sprintf("a node may have %d requests at once", maxPerNode), http.StatusTooManyRequests)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), maxWait)
		defer cancel()

		record, err := s.records.await(ctx, types.UID(r.PathValue("uid")))
		if err == nil && record.Spec.NodeName != node {
			err = fmt.Errorf("%w, %s", errOtherNode, node)
		}
		if err == nil {
			err = serve(w, r.WithContext(ctx), record)
		}
		if err != nil {
			http.Error(w, err.Error(), statusOf(err))
		}
	}
}

func callingNode(r *http.Request) (string, bool) {
	if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
		return "", false
	}
	subject := r.TLS.VerifiedChains[0][0].Subject
	node, ok := strings.CutPrefix(subject.CommonName, "system:node:")
	return node, ok && node != "" && slices.Contains(subject.Organization, "system:nodes")
}

func (s *server) count(node string, change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending[node] += change
	if s.pending[node] == 0 {
		delete(s.pending, node)
	}
	return s.pending[node]
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, errOtherNode):
		return http.StatusForbidden
	case errors.Is(err, pool.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	default:
		return http.StatusServiceUnavailable
	}
}

func servePorts(w http.ResponseWriter, _ *http.Request, record *v1.PodPort) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(record)
}

func (s *server) servePlugged(w http.ResponseWriter, r *http.Request, record *v1.PodPort) error {
	var plugged nodeapi.Plugged
	err := json.NewDecoder(r.Body).Decode(&plugged)
	if err == nil {
		err = plugged.Wait.Validate()
	}
	if err != nil {
		return fmt.Errorf("%w body: %w", pool.ErrInvalid, err)
	}
	select {
	case <-s.pool.Ready():
	default:
		return errors.New("this replica does not lead, or has not recovered yet")
	}

	owners := record.Owners()
	s.pool.Watch(owners...)
	// The pool knows before the record does, so this saves a write and its echo.
	if awaited := owners[:len(plugged.Wait.Awaited(record))]; len(awaited) > 0 {
		if err := s.pool.WaitActive(r.Context(), awaited...); err != nil {
			return err
		}
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
