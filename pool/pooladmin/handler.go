package pooladmin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/hashicorp/go-multierror"

	"github.com/portpool/portpool/pool"
)

const (
	maxBodyBytes = 1 << 20
	maxHosts     = 10_000
	maxCount     = 10_000
)

// Options sets up a handler.
type Options struct {
	// Spec is what a [Population] fills pools with, unless it says otherwise.
	// Its Host is ignored.
	Spec pool.Spec
	// Refuse, if set, is asked before each request. Its error is then the answer, as on a standby that names its leader.
	Refuse func(context.Context) error
}

type admin struct {
	manager *pool.Manager
	spec    pool.Spec
}

// NewHandler returns the administration API of a Manager. A request that changes
// something lasts until the change is done, or until the client hangs up.
func NewHandler(manager *pool.Manager, opts Options) http.Handler {
	a := admin{manager: manager, spec: opts.Spec}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/status", a.serveStatus)
	mux.Handle("POST /v1/populate", jsonRoute(func(ctx context.Context, p Population) (struct{}, error) {
		return struct{}{}, a.populate(ctx, p)
	}))
	mux.Handle("POST /v1/free", jsonRoute(func(ctx context.Context, s Selector) (struct{}, error) {
		return struct{}{}, a.free(ctx, s)
	}))
	mux.Handle("POST /v1/reconcile", jsonRoute(a.reconcile))
	mux.Handle("POST /v1/confirm-loss", jsonRoute(a.confirmLoss))
	mux.HandleFunc("/v1/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, fmt.Errorf("route %s %s: %w", r.Method, r.URL.EscapedPath(), pool.ErrNotFound))
	})

	mux.Handle("POST /populatePool", textRoute(a.kuryrPopulate))
	mux.Handle("POST /freePool", textRoute(a.kuryrFree))
	mux.Handle("GET /listPools", textRoute(a.kuryrList))
	mux.Handle("GET /showPool", textRoute(a.kuryrShow))
	return http.MaxBytesHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if opts.Refuse != nil {
			if err := opts.Refuse(r.Context()); err != nil {
				writeError(w, err)
				return
			}
		}
		mux.ServeHTTP(w, r)
	}), maxBodyBytes)
}

func (a admin) serveStatus(w http.ResponseWriter, r *http.Request) {
	selector, err := parseQuery(r.URL.RawQuery)
	if err != nil {
		writeError(w, err)
		return
	}
	writeJSON(w, http.StatusOK, newStatus(a.manager.Snapshot(), pool.Selector(selector)))
}

func parseQuery(raw string) (Selector, error) {
	selector := Selector{All: true}
	query, err := url.ParseQuery(raw)
	if err != nil {
		return selector, fmt.Errorf("%w query: %w", pool.ErrInvalid, err)
	}
	fields := selector.queryFields()
	for key, values := range query {
		if fields[key] == nil || len(values) > 1 {
			return selector, fmt.Errorf("%w query: %q is unknown or repeated", pool.ErrInvalid, key)
		}
		*fields[key] = values[0]
	}
	return selector, nil
}

// requireRunning refuses at once what the Manager would hold until it has
// recovered, which on a standby replica may be never.
func (a admin) requireRunning() error {
	switch stats := a.manager.Stats(); {
	case stats.Phase == pool.PhaseNew:
		return fmt.Errorf("%w: the pool has not started; if this is a standby replica, ask the leader", pool.ErrNotReady)
	case stats.RecoveryErr != nil:
		return fmt.Errorf("%w: recovery is failing: %s", pool.ErrNotReady, text(stats.RecoveryErr))
	default:
		return nil
	}
}

func (p Population) validate() error {
	switch {
	case p.Hosts != nil && len(p.Hosts) == 0 || len(p.Hosts) > maxHosts:
		return fmt.Errorf("%w: name 1 to %d hosts, not %d", pool.ErrInvalid, maxHosts, len(p.Hosts))
	case slices.Contains(p.Hosts, ""):
		return fmt.Errorf("%w: a host is empty", pool.ErrInvalid)
	case p.Count < 1 || p.Count > maxCount:
		return fmt.Errorf("%w: ask for 1 to %d ports, not %d", pool.ErrInvalid, maxCount, p.Count)
	default:
		return nil
	}
}

func (p Population) override(spec pool.Spec) pool.Spec {
	if p.ProjectID != "" {
		spec.ProjectID = p.ProjectID
	}
	if p.NetworkID != "" || len(p.SubnetIDs) > 0 {
		spec.NetworkID, spec.SubnetIDs = p.NetworkID, p.SubnetIDs
	}
	if len(p.SecurityGroupIDs) > 0 {
		spec.Security, spec.SecurityGroupIDs = pool.SecurityGroups, p.SecurityGroupIDs
	}
	return spec
}

func (a admin) populate(ctx context.Context, p Population) error {
	if err := p.validate(); err != nil {
		return err
	}
	if err := a.requireRunning(); err != nil {
		return err
	}
	fill := func(host string) error {
		spec := p.override(a.spec)
		spec.Host = host
		return a.manager.Prewarm(ctx, spec, p.Count)
	}
	if p.Hosts == nil {
		return fill("")
	}
	return eachHost(p.Hosts, fill)
}

// eachHost works on all hosts at once, since the Manager caps its own calls.
func eachHost(hosts []string, do func(host string) error) error {
	var group multierror.Group
	for _, host := range hosts {
		group.Go(func() error {
			if err := do(host); err != nil {
				return fmt.Errorf("%s: %w", host, err)
			}
			return nil
		})
	}
	return errors.Join(group.Wait().WrappedErrors()...)
}

func (a admin) free(ctx context.Context, s Selector) error {
	if err := a.requireRunning(); err != nil {
		return err
	}
	return a.manager.Drain(ctx, pool.Selector(s))
}

func (a admin) reconcile(ctx context.Context, req reconcileRequest) (Report, error) {
	if req.DryRun {
		report, err := a.manager.DryRunReconcile(ctx)
		return newReport(report, true), err
	}
	if err := a.requireRunning(); err != nil {
		return Report{}, err
	}
	report, err := a.manager.Reconcile(ctx)
	return newReport(report, false), err
}

func (a admin) confirmLoss(ctx context.Context, _ struct{}) (confirmLossReply, error) {
	if err := a.requireRunning(); err != nil {
		return confirmLossReply{}, err
	}
	settled, err := a.manager.ConfirmLoss(ctx)
	return confirmLossReply{Settled: settled}, err
}

func jsonRoute[Request, Reply any](do func(context.Context, Request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply, err := call(r, do)
		if err != nil {
			writeError(w, err)
			return
		}
		writeJSON(w, http.StatusOK, reply)
	}
}

// call refuses unknown fields: a misspelt one would widen what is freed.
func call[Request, Reply any](r *http.Request, do func(context.Context, Request) (Reply, error)) (reply Reply, err error) {
	var req Request
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&req); err != nil && (r.Method != http.MethodGet || !errors.Is(err, io.EOF)) {
		return reply, fmt.Errorf("%w: the body must be a JSON object: %w", pool.ErrInvalid, err)
	}
	// The server notices a client that hangs up only once the body is read to its end.
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return reply, fmt.Errorf("%w: the body goes on after its JSON object", pool.ErrInvalid)
	}
	return do(r.Context(), req)
}

func writeError(w http.ResponseWriter, err error) {
	status, body := newReplyError(err)
	writeJSON(w, status, body)
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has left
}
