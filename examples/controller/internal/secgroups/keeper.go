package secgroups

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/portpool/portpool/examples/controller/internal/policies"
	"github.com/portpool/portpool/pool"
)

// drainTimeout bounds the wait for idle ports to leave a group.
const drainTimeout = 2 * time.Minute

// keeper makes all calls to Neutron, and remembers their outcome. It decides nothing.
type keeper struct {
	client   *gophercloud.ServiceClient
	pool     *pool.Manager
	reminder reminder
	reminded atomic.Bool
	// project owns new groups.
	project atomic.Pointer[string]

	mu    sync.Mutex
	cloud *cloud
	// retired groups are being deleted, and are never used again.
	retired, missedOnce sets.Set[string]
	writtenAt           map[string]time.Time
	// readAt is when the last reading of groups that succeeded began.
	readAt   time.Time
	readTook time.Duration
	// overQuota answers further creates for a moment, so that a thousand policies cost one refusal.
	overQuota   error
	overQuotaAt time.Time
}

func (k *keeper) snapshot() *cloud {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.cloud.clone()
}

func (k *keeper) lastRead() (began time.Time, took time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.readAt, k.readTook
}

func (k *keeper) store(g *group) {
	k.cloud.groups[g.ID] = g
	if name, ours := k.cloud.mark.read(g); ours && !k.cloud.ours(g.ID) {
		k.cloud.compiled[g.ID] = name
	}
}

func (k *keeper) forget(id string) {
	c := k.cloud
	if name := c.compiled[id]; c.ids[name] == id {
		delete(c.ids, name)
	}
	delete(c.groups, id)
	delete(c.compiled, id)
	k.retired.Delete(id)
}

// edit notes a write that Neutron has confirmed.
func (k *keeper) edit(id string, change func(*group)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if old := k.cloud.groups[id]; old != nil {
		g := *old
		g.Rules = slices.Clone(g.Rules)
		change(&g)
		if len(g.Rules) < len(old.Rules) {
			k.overQuota = nil
		}
		k.cloud.groups[id], k.writtenAt[id] = &g, time.Now()
	}
}

// build does all that is possible now to make a group as it was compiled.
// After an error, read the groups before calling it again.
func (k *keeper) build(ctx context.Context, want *policies.Group) error {
	look := func() (work, string) {
		k.mu.Lock()
		defer k.mu.Unlock()
		return k.cloud.workFor(want), k.cloud.ids[want.Name]
	}
	w, id := look()
	if w.create {
		if err := k.create(ctx, want.Name); err != nil {
			return fmt.Errorf("create a security group: %w", err)
		}
		w, id = look()
	}
	if w.relabel {
		if err := k.relabel(ctx, id, want.Name); err != nil {
			return fmt.Errorf("repair security group %s: %w", id, err)
		}
	}
	// A new group allows all egress, but no port joins it before that is mended.
	var calls errgroup.Group
	var failed atomic.Bool
	calls.SetLimit(callsPerGroup)
	start := func(call func() error) {
		calls.Go(func() (err error) {
			if !failed.Load() {
				err = call()
			}
			failed.CompareAndSwap(false, err != nil)
			return err
		})
	}
	for _, stray := range w.stray {
		start(func() error { return k.deleteRule(ctx, stray) })
	}
	for rest := w.missing; len(rest) > 0; {
		n := 1
		for n < min(len(rest), rulesPerCall) && rest[n].GroupID == rest[0].GroupID { // one call serves one group
			n++
		}
		part := rest[:n]
		start(func() error { return k.addRules(ctx, part) })
		rest = rest[n:]
	}
	if err := calls.Wait(); err != nil {
		return err
	}
	if w, _ = look(); len(w.stray) > 0 {
		return fmt.Errorf("security group %s has other rules than were sent", id)
	}
	return nil
}

func (k *keeper) create(ctx context.Context, name string) error {
	k.mu.Lock()
	refusal, at := k.overQuota, k.overQuotaAt
	k.mu.Unlock()
	if refusal != nil && time.Since(at) < firstPause/2 {
		return refusal
	}
	if !k.reminded.Load() {
		// Isolation comes before a leak that also takes a crash.
		if err := k.reminder.write(ctx); err != nil {
			log.FromContext(ctx).Error(err, "cannot note that this deployment has security groups")
		} else {
			k.reminded.Store(true)
		}
	}
	var reply groupBody
	mark := k.cloud.mark
	err := call(ctx, k.client, http.MethodPost, "security-groups", &groupBody{group{ProjectID: *k.project.Load(), Name: mark.name(name), Description: mark.description()}}, &reply)
	k.mu.Lock()
	defer k.mu.Unlock()
	switch id := reply.Group.ID; {
	case errors.Is(err, ErrQuota):
		k.overQuota, k.overQuotaAt = err, time.Now()
	case err == nil && id == "":
		return errors.New("the reply has no group")
	case err == nil:
		k.store(&reply.Group)
		k.cloud.compiled[id], k.cloud.ids[name], k.writtenAt[id] = name, id, time.Now()
		log.FromContext(ctx).Info("created a security group", "group", id, "name", reply.Group.Name)
	}
	return err
}

func (k *keeper) relabel(ctx context.Context, id, name string) error {
	labels := group{Name: k.cloud.mark.name(name), Description: k.cloud.mark.description()}
	if g := k.snapshot().groups[id]; g != nil && g.stateless() {
		labels.Stateful = new(true)
	}
	err := call[groupBody, struct{}](ctx, k.client, http.MethodPut, "security-groups/"+id, &groupBody{labels}, nil)
	if err == nil {
		k.edit(id, func(g *group) { g.Name, g.Description, g.Stateful = labels.Name, labels.Description, nil })
	}
	return err
}

func (k *keeper) deleteRule(ctx context.Context, stray rule) error {
	if err := remove(ctx, k.client, "security-group-rules/"+stray.ID); err != nil {
		return fmt.Errorf("delete a security group rule: %w", err)
	}
	k.edit(stray.GroupID, func(g *group) { g.Rules = slices.DeleteFunc(g.Rules, func(r rule) bool { return r.ID == stray.ID }) })
	return nil
}

func (k *keeper) addRules(ctx context.Context, rules []rule) error {
	var reply rulesBody
	if err := call(ctx, k.client, http.MethodPost, "security-group-rules", &rulesBody{rules}, &reply); err != nil {
		return fmt.Errorf("create security group rules: %w", err)
	}
	if len(reply.Rules) != len(rules) {
		return fmt.Errorf("the reply has %d of %d rules", len(reply.Rules), len(rules))
	}
	k.edit(rules[0].GroupID, func(g *group) {
		for _, made := range reply.Rules {
			if !slices.ContainsFunc(g.Rules, func(r rule) bool { return r.ID == made.ID }) { // a reading may have been quicker
				g.Rules = append(g.Rules, made)
			}
		}
	})
	return nil
}

// retire keeps a group from being used again. One of its name that is wanted later is made anew.
func (k *keeper) retire(id string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if name := k.cloud.compiled[id]; k.cloud.ids[name] == id {
		delete(k.cloud.ids, name)
	}
	k.retired.Insert(id)
}

// delete removes a group that no pod has. Neutron deletes the rules that name it.
func (k *keeper) delete(ctx context.Context, id string) error {
	if !k.snapshot().ours(id) {
		return nil // it went while this was queued
	}
	if err := Delete(ctx, k.client, k.pool, id); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.forget(id)
	k.writtenAt[id], k.cloud.freedAt, k.overQuota = time.Now(), time.Now(), nil
	names := func(r rule) bool { return r.RemoteGroup == id }
	for _, other := range k.cloud.groups {
		if slices.ContainsFunc(other.Rules, names) {
			g := *other
			g.Rules = slices.DeleteFunc(slices.Clone(g.Rules), names)
			k.cloud.groups[g.ID] = &g
		}
	}
	return nil
}

// Delete takes the pool's idle ports out of a security group, and deletes it. It blocks, and may be repeated.
func Delete(ctx context.Context, client *gophercloud.ServiceClient, pools *pool.Manager, id string) error {
	draining, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	if err := pools.Drain(draining, pool.Selector{SecurityGroupID: id}); err != nil {
		return fmt.Errorf("take the idle ports out of security group %s: %w", id, err)
	}
	if err := remove(ctx, client, "security-groups/"+id); err != nil {
		return fmt.Errorf("delete security group %s: %w", id, err)
	}
	log.FromContext(ctx).Info("deleted a security group", "group", id)
	return nil
}
