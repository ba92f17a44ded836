package kuryr

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
)

// surveyNetworks records the networks that Kuryr made for namespaces. The record
// of one whose namespace is gone has the namespaces' reconciler delete it.
func (s *survey) surveyNetworks(ctx context.Context) error {
	networks, err := list[kuryrNetwork](ctx, s.Store.API, "KuryrNetwork")
	if err != nil {
		return err
	}
	var records v1.NamespaceNetworkList
	if err := s.Store.API.List(ctx, &records); err != nil {
		return fmt.Errorf("list NamespaceNetworks: %w", err)
	}
	var namespaces corev1.NamespaceList
	if err := s.Store.API.List(ctx, &namespaces); err != nil {
		return fmt.Errorf("list namespaces: %w", err)
	}
	uids, recorded, inUse := map[string]types.UID{}, sets.New[types.UID](), sets.New(s.PodNetworkIDs...)
	for _, namespace := range namespaces.Items {
		uids[namespace.Name] = namespace.UID
	}
	for _, record := range records.Items {
		recorded.Insert(types.UID(record.Name))
		inUse.Insert(record.Spec.NetworkID)
	}
	var named []string
	for _, network := range networks {
		if id := network.content.Status.NetworkID; isID(id) {
			named = append(named, id)
			if uids[network.Namespace] != "" {
				inUse.Insert(id)
			}
		}
	}
	found, err := inventory.ListBy[struct{ ID string }](ctx, s.Planner.Inventory.Client, "networks", "id", named, "id")
	if err != nil {
		return err
	}
	var existing []string
	for _, network := range found {
		existing = append(existing, network.ID)
	}
	s.NetworkIDs = append(s.NetworkIDs, existing...)
	s.ownNetworks.Insert(existing...).Delete(s.PodNetworkIDs...)

	for _, network := range networks {
		s.unblock(NetworkFinalizer, network.PartialObjectMetadata)
		status, name := network.content.Status, nameOf(network.PartialObjectMetadata)
		uid, live := uids[network.Namespace]
		why := "its namespace keeps network " + status.NetworkID
		if !live {
			uid, why = network.UID, "its namespace is gone, so network "+status.NetworkID+" will be deleted once no pod uses it"
		}
		switch {
		case recorded.Has(uid):
		case !slices.Contains(existing, status.NetworkID):
			s.add(Leave, name, "its network does not exist", nil)
		case !live && inUse.Has(status.NetworkID):
			s.add(Leave, name, "its namespace is gone, but others use network "+status.NetworkID, nil)
		default:
			s.add(Record, name, why, func(ctx context.Context) error {
				return client.IgnoreAlreadyExists(s.Store.Client.Create(ctx, &v1.NamespaceNetwork{ObjectMeta: s.Store.Meta(uid), Spec: v1.NamespaceNetworkSpec{
					Namespace: network.Namespace, RouterID: status.RouterID,
					NetworkID: status.NetworkID, SubnetID: status.SubnetID, CIDR: status.CIDR, Prewarmed: true,
				}}))
			})
		}
	}
	return nil
}
