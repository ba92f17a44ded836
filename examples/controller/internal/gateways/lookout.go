package gateways

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// lookForLostPorts visits the nodes whose ports Neutron no longer lists. The pool would
// notice only minutes later, but it alone decides whether a port is gone.
func (r *Reconciler) lookForLostPorts(ctx context.Context) error {
	var records v1.NodeGatewayList
	if err := r.Cache.List(ctx, &records, client.MatchingLabels{v1.LabelID: r.Store.ID}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("list NodeGateways: %w", err)
	}
	nodeOf := map[string]string{}
	for _, record := range records.Items {
		for _, iface := range portsOf(record.Spec) {
			nodeOf[iface.PortID] = record.Name
		}
	}
	listed, err := r.Planner.Inventory.Where(ctx, "id", slices.Sorted(maps.Keys(nodeOf))...)
	if err != nil {
		return err
	}
	for _, port := range listed {
		delete(nodeOf, port.ID)
	}
	r.unlisted.Store(new(sets.KeySet(nodeOf)))
	r.visit(slices.Collect(maps.Values(nodeOf))...)
	return nil
}

func (r *Reconciler) isUnlisted(portID string) bool {
	unlisted := r.unlisted.Load()
	return unlisted != nil && unlisted.Has(portID)
}
