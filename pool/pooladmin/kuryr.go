package pooladmin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/portpool/portpool/pool"
)

// textRoute serves a request of Kuryr's pool manager: JSON in, also with GET, and text out.
func textRoute[Request any](do func(context.Context, Request) (string, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply, err := call(r, do)
		if err != nil {
			status, body := newReplyError(err)
			http.Error(w, body.Message, status)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprint(w, reply) //nolint:gosec // plain text, on a socket that no browser reaches
	}
}

type kuryrPopulateRequest struct {
	Trunks   []string `json:"trunks"`
	NumPorts *int     `json:"num_ports"`
}

func (a admin) kuryrPopulate(ctx context.Context, req kuryrPopulateRequest) (string, error) {
	population := Population{Hosts: append([]string{}, req.Trunks...), Count: 1}
	if req.NumPorts != nil {
		population.Count = *req.NumPorts
	}
	err := a.populate(ctx, population)
	return fmt.Sprintf("The pools at %s have at least %d idle ports each.\n", strings.Join(req.Trunks, ", "), population.Count), err
}

type kuryrFreeRequest struct {
	Trunks []string `json:"trunks"`
}

func (a admin) kuryrFree(ctx context.Context, req kuryrFreeRequest) (string, error) {
	switch {
	case req.Trunks == nil:
		return "All pools were freed.\n", a.free(ctx, Selector{All: true})
	case len(req.Trunks) == 0: // more likely a script's empty result than a wish to free everything
		return "", fmt.Errorf("%w: trunks is empty; to free all pools, make it null", pool.ErrInvalid)
	}
	err := eachHost(req.Trunks, func(host string) error { return a.free(ctx, Selector{Host: host}) })
	return fmt.Sprintf("The pools at %s were freed.\n", strings.Join(req.Trunks, ", ")), err
}

func (a admin) kuryrList(context.Context, struct{}) (string, error) {
	var reply strings.Builder
	reply.WriteString("Pools:\n")
	for _, p := range a.manager.Snapshot().Pools {
		spec := p.Key.Spec()
		fmt.Fprintf(&reply, "%s has %d ports\n", kuryrKey{spec.Host, spec.ProjectID, spec.SecurityGroupIDs}, p.Ports.Idle)
	}
	return reply.String(), nil
}

type kuryrShowRequest struct {
	Key *kuryrKey `json:"pool_key"`
}

func (a admin) kuryrShow(_ context.Context, req kuryrShowRequest) (string, error) {
	if req.Key == nil {
		return "", fmt.Errorf("%w: %w", pool.ErrInvalid, errKuryrKey)
	}
	found := false
	lines := []string{fmt.Sprintf("Pool %s ports are:", req.Key)}
	for _, p := range a.manager.Snapshot().Pools {
		if req.Key.matches(p.Key.Spec()) {
			found = true
			lines = append(lines, p.IdlePortIDs...)
		}
	}
	if !found {
		return "", fmt.Errorf("pool %s: %w", req.Key, pool.ErrNotFound)
	}
	return strings.Join(lines, "\n") + "\n", nil
}

// kuryrKey is how Kuryr's tool names a pool. It leaves out the network, so it may match several.
type kuryrKey struct {
	host, project string
	groups        []string
}

var errKuryrKey = errors.New("pool_key must be [host, project, [groups]]")

func (k *kuryrKey) UnmarshalJSON(data []byte) error {
	fields := []any{&k.host, &k.project, &k.groups}
	if err := json.Unmarshal(data, &fields); err != nil || len(fields) != 3 {
		return errKuryrKey
	}
	slices.Sort(k.groups)
	k.groups = slices.Compact(k.groups)
	return nil
}

func (k kuryrKey) String() string {
	encoded, _ := json.Marshal([]any{k.host, k.project, append([]string{}, k.groups...)}) // strings always encode
	return string(encoded)
}

func (k kuryrKey) matches(spec pool.Spec) bool {
	return k.host == spec.Host && k.project == spec.ProjectID && slices.Equal(k.groups, spec.SecurityGroupIDs)
}
