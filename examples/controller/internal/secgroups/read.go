package secgroups

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
)

const readTimeout = 2 * time.Minute

type subnet struct {
	ID        string `json:"id"`
	NetworkID string `json:"network_id"`
	CIDR      string `json:"cidr"`
}

// readNetworks reads all that are needed, or only those that are new.
func (k *keeper) readNetworks(ctx context.Context, n *needs, all bool) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	known, asked := k.snapshot().networks, n.networks.Union(n.subnets)
	ids, newSubnets := sets.New[string](), sets.New[string]()
	for key := range asked {
		switch network := known[key]; {
		case network == nil && n.subnets.Has(key):
			newSubnets.Insert(key)
		case network == nil:
			ids.Insert(key)
		case all:
			ids.Insert(network.ID)
		}
	}
	homes, err := inventory.ListBy[subnet](ctx, k.client, "subnets", "id", sets.List(newSubnets))
	if err != nil {
		return explain(err)
	}
	for _, s := range homes {
		ids.Insert(s.NetworkID)
	}
	found, err := inventory.ListBy[*network](ctx, k.client, "networks", "id", sets.List(ids))
	if err != nil {
		return explain(err)
	}
	subnets, err := inventory.ListBy[subnet](ctx, k.client, "subnets", "network_id", sets.List(ids))
	if err != nil {
		return explain(err)
	}

	// What an answer lacks stays known for as long as a pod needs it.
	networks := map[string]*network{}
	for key := range asked {
		if known[key] != nil {
			found = slices.Insert(found, 0, known[key])
		}
	}
	for _, network := range found {
		if network.subnets == nil {
			network.subnets = map[string]netip.Prefix{}
			for _, s := range subnets {
				if s.NetworkID == network.ID {
					network.subnets[s.ID] = parsePrefix(s.CIDR)
				}
			}
		}
		for id := range network.subnets {
			networks[id], networks[network.ID] = network, network
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.cloud.networks = networks
	for key := range asked {
		k.noteAnswer(key, networks[key] != nil)
	}
	return k.doubts(asked)
}

// noteAnswer counts a thing as absent only once two answers in a row have lacked it.
func (k *keeper) noteAnswer(id string, present bool) {
	switch {
	case present:
		k.cloud.absent.Delete(id)
		k.missedOnce.Delete(id)
	case k.missedOnce.Has(id):
		k.cloud.absent.Insert(id)
	default:
		k.missedOnce.Insert(id)
	}
}

// doubts has a reading repeated soon, if that would settle whether something is absent.
func (k *keeper) doubts(asked sets.Set[string]) error {
	if doubted := asked.Intersection(k.missedOnce).Difference(k.cloud.absent); len(doubted) > 0 {
		return fmt.Errorf("an answer lacks %s", sets.List(doubted)[0])
	}
	return nil
}

// readGroups reads the projects' groups, with all that their rules refer to.
func (k *keeper) readGroups(ctx context.Context, n *needs) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	began := time.Now()
	groups, err := k.listGroups(ctx, n)
	if err != nil {
		return explain(err)
	}
	var addressGroupIDs []string
	for id := range n.groups {
		if g := groups[id]; g != nil {
			for _, r := range g.Rules {
				if r.RemoteAddressGroup != "" {
					addressGroupIDs = append(addressGroupIDs, r.RemoteAddressGroup)
				}
			}
		}
	}
	addressGroups, err := k.readAddressGroups(ctx, addressGroupIDs)
	if err != nil {
		return explain(err)
	}
	members, err := k.readMembers(ctx, n.members)
	if err != nil {
		return explain(err)
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	k.cloud.addressGroups, k.cloud.members = addressGroups, members
	asked := n.groups.Union(n.held).Union(sets.KeySet(k.cloud.groups))
	k.merge(groups, asked, n, began)
	if err := k.doubts(asked); err != nil {
		return err
	}
	k.cloud.defaults = map[string]string{}
	for project := range n.projects {
		k.cloud.defaults[project] = ""
	}
	for _, g := range k.cloud.groups {
		if g.Name == "default" && n.projects.Has(g.ProjectID) {
			k.cloud.defaults[g.ProjectID] = g.ID
		}
	}
	k.readAt, k.readTook = began, time.Since(began)
	return nil
}

func (k *keeper) listGroups(ctx context.Context, n *needs) (map[string]*group, error) {
	query := url.Values{"project_id": sets.List(n.projects)}
	if len(n.projects) == 0 {
		query = url.Values{"description": {k.cloud.mark.description()}}
	}
	query.Set("limit", "500")
	listed, err := inventory.List[*group](ctx, k.client, "security-groups", query)
	if err != nil {
		return nil, err
	}
	groups := map[string]*group{}
	for _, g := range listed {
		groups[g.ID] = g
	}
	// Another project may have shared a group, and a listing may be wrong about one of ours.
	for id := range n.groups.Union(n.held).Union(sets.KeySet(k.snapshot().compiled)).Difference(sets.KeySet(groups)) {
		var reply groupBody
		switch err := call[struct{}](ctx, k.client, http.MethodGet, "security-groups/"+url.PathEscape(id), nil, &reply); {
		case err == nil && reply.Group.ID == id:
			groups[id] = &reply.Group
		case err != nil && !errors.Is(err, errGone):
			return nil, fmt.Errorf("read security group %s: %w", id, err)
		}
	}
	return groups, nil
}

// merge takes in a reading, except for the groups that were written since it began.
func (k *keeper) merge(read map[string]*group, asked sets.Set[string], n *needs, began time.Time) {
	c := k.cloud
	maps.DeleteFunc(k.writtenAt, func(_ string, at time.Time) bool { return at.Before(began) })
	for id := range asked.Union(sets.KeySet(read)) {
		if _, written := k.writtenAt[id]; written {
			k.noteAnswer(id, true)
			continue
		}
		// Neutron deletes no group that a port has, whatever it says.
		k.noteAnswer(id, read[id] != nil || n.held.Has(id) && c.groups[id] != nil)
		if read[id] != nil {
			k.store(read[id])
		} else if c.absent.Has(id) {
			k.forget(id)
			if !n.groups.Has(id) && !n.held.Has(id) {
				k.noteAnswer(id, true) // nobody will ask again
			}
		}
	}
	// A create that seemed to fail may have left a second group of one name.
	for _, preferred := range []func(string) bool{n.held.Has, func(string) bool { return true }} {
		for id, name := range c.compiled {
			if name != "" && c.ids[name] == "" && !k.retired.Has(id) && preferred(id) {
				c.ids[name] = id
			}
		}
	}
}

func (k *keeper) readAddressGroups(ctx context.Context, ids []string) (map[string][]netip.Prefix, error) {
	listed, err := inventory.ListBy[struct {
		ID        string
		Addresses []string
	}](ctx, k.client, "address-groups", "id", ids)
	prefixes := map[string][]netip.Prefix{}
	for _, g := range listed {
		prefixes[g.ID] = nil
		for _, text := range g.Addresses {
			if prefix := parsePrefix(text); prefix.IsValid() {
				prefixes[g.ID] = append(prefixes[g.ID], prefix)
			}
		}
	}
	return prefixes, err
}

// readMembers returns the addresses of each group's ports, but for those of pods and the idle ones.
func (k *keeper) readMembers(ctx context.Context, groupIDs sets.Set[string]) (map[string][]netip.Addr, error) {
	members := map[string][]netip.Addr{}
	for id := range groupIDs {
		ports, err := inventory.Inventory{Client: k.client}.Where(ctx, "security_groups", id)
		if err != nil {
			return nil, err
		}
		isPods := map[string]bool{}
		if k.pool != nil { // a dry run has none
			for _, lease := range k.pool.Snapshot().Leases {
				_, isPods[lease.Port.ID] = v1.OwnerUID(lease.Owner)
			}
		}
		members[id] = nil
		for _, port := range ports {
			if ofPod, leased := isPods[port.ID]; leased && !ofPod || !leased && !port.MarkedBy(string(k.cloud.mark)) {
				for _, ip := range port.FixedIPs {
					members[id] = append(members[id], ip.Address)
				}
			}
		}
	}
	return members, nil
}

// readQuota never fails: the quota is only shown, and a create finds out for itself.
func (k *keeper) readQuota(ctx context.Context) error {
	var reply struct{ Quota map[string]quota }
	if project := k.project.Load(); project != nil {
		if err := call[struct{}](ctx, k.client, http.MethodGet, "quotas/"+url.PathEscape(*project)+"/details", nil, &reply); err != nil {
			log.FromContext(ctx).V(1).Info("cannot read the quota", "cause", err.Error())
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.cloud.quota = reply.Quota
	return nil
}
