package gateways

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

const ownerPrefix = "node:"

func owner(node, interfaceName string) string { return ownerPrefix + node + ":" + interfaceName }

func parseOwner(owner string) (node, interfaceName string, ok bool) {
	rest, ok := strings.CutPrefix(owner, ownerPrefix)
	node, interfaceName, _ = strings.Cut(rest, ":")
	return node, interfaceName, ok
}

// IsNode reports whether one of the pool's owners is a node rather than a pod.
func IsNode(owner string) bool { return strings.HasPrefix(owner, ownerPrefix) }

// Exist reports whether any node has a record. An installation without gateways
// may lack the record type and the right to read it.
func Exist(ctx context.Context, s store.Store) (bool, error) {
	records, err := list(ctx, s)
	return len(records) > 0, ignoreUnavailable(err)
}

func ignoreUnavailable(err error) error {
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// Held lists the nodes' ports, for [pool.Config.Held].
func Held(ctx context.Context, s store.Store) ([]pool.Holding, error) {
	records, err := list(ctx, s)
	var held []pool.Holding
	for _, record := range records {
		for _, iface := range portsOf(record.Spec) {
			held = append(held, pool.Holding{Owner: owner(record.Name, iface.Name), PortID: iface.PortID})
		}
	}
	return held, err
}

func list(ctx context.Context, s store.Store) ([]v1.NodeGateway, error) {
	var records v1.NodeGatewayList
	if err := s.API.List(ctx, &records, client.MatchingLabels{v1.LabelID: s.ID}); err != nil {
		return nil, fmt.Errorf("list NodeGateways: %w", err)
	}
	return records.Items, nil
}

// read returns an empty record, not saved yet, for a node that has none.
func (r *Reconciler) read(ctx context.Context, node string) (*v1.NodeGateway, error) {
	var record v1.NodeGateway
	switch err := r.Store.API.Get(ctx, client.ObjectKey{Name: node}, &record); {
	case apierrors.IsNotFound(err):
		record.ObjectMeta = r.Store.Meta(types.UID(node))
	case err != nil:
		return nil, fmt.Errorf("read the record: %w", err)
	case record.Labels[v1.LabelID] != r.Store.ID:
		return nil, fmt.Errorf("the node's record belongs to the deployment %q, and this is %q", record.Labels[v1.LabelID], r.Store.ID)
	}
	return &record, nil
}

func (r *Reconciler) save(ctx context.Context, record *v1.NodeGateway, spec v1.NodeGatewaySpec) error {
	if equality.Semantic.DeepEqual(record.Spec, spec) {
		return nil
	}
	record.Spec = spec
	if err := r.Store.Write(ctx, record); err != nil {
		return fmt.Errorf("save the record: %w", err)
	}
	return nil
}
