package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log"
	"reflect"

	"github.com/portpool/portpool/examples/cni/internal/datapath"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// router keeps the node and its pods routed. It remembers what it has done, since most changes concern few of them.
type router struct {
	pods, gateways wiring.Store

	last  datapath.Node
	rules string
	plans map[wiring.AttachmentID]datapath.Plan
}

func (r *router) apply(ctx context.Context, n datapath.Node) error {
	// Pods that have run without links keep their way to Services until they have them.
	first := n
	first.Guarded = n.Guarded && len(datapath.ReadTable(r.gateways).Services) > 0
	if err := errors.Join(r.load(ctx, first), n.Route()); err != nil {
		return err
	}
	text, err := json.Marshal(n.Table)
	if err := errors.Join(err, replaceFile(datapath.TablePath(r.gateways), text, 0o600)); err != nil {
		return err
	}
	r.routePods(ctx, n.Table)
	err = errors.Join(r.load(ctx, n), datapath.ForgetFlows(r.last, n))
	r.last = n
	return err
}

func (r *router) load(ctx context.Context, n datapath.Node) error {
	rules, err := n.Rules()
	if err == nil && rules != r.rules {
		if err = datapath.Load(ctx, rules); err == nil {
			r.rules = rules
		}
	}
	return err
}

// routePods only logs one pod's trouble, since its sandbox may be coming or going.
func (r *router) routePods(ctx context.Context, table datapath.Table) {
	pods, _ := r.pods.List() // DEL deals with a damaged file
	applied := map[wiring.AttachmentID]datapath.Plan{}
	for _, a := range pods {
		plan, ok := table.PlanFor(a)
		if !ok || !wiring.NamespaceExists(a.Netns) {
			continue
		}
		err := r.pods.WhileLocked(a.ID, func() error {
			if err := datapath.Link(a); err != nil {
				return err
			}
			if last, ok := r.plans[a.ID]; ok && reflect.DeepEqual(last, plan) {
				return nil
			}
			return plan.Apply(ctx, a)
		})
		if err == nil {
			applied[a.ID] = plan
		} else if !errors.Is(err, fs.ErrNotExist) {
			log.Printf("cannot route the container %s yet: %v", a.ID.ContainerID, err)
		}
	}
	r.plans = applied
}
