package pool

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
)

// Release ends an owner's lease, or gives up its turn. Call it only once the
// port is unplugged and, with [Config.Held], forgotten by the store. It may be
// repeated, and releasing an unknown owner succeeds.
//
// It waits for recovery, and does nothing if ctx ends before that. With Held it
// then makes no request, except to unbind a lent port. Otherwise it blocks until
// Neutron no longer names the owner; if ctx ends first, that goes on in the
// background. Other errors are [ErrInvalid], [ErrClosed], and Neutron's refusal
// to unbind the port, after which the lease has ended all the same.
func (m *Manager) Release(ctx context.Context, owner string) error {
	if err := validateOwner(owner); err != nil {
		return err
	}
	return m.do(ctx, func(c *core) *future { return c.lessor.releaseOwner(owner, ctx) })
}

// ownerLister is Prune's source of the owners that still exist.
type ownerLister func(context.Context) ([]string, error)

// Prune releases the owners that live does not list, and returns them sorted.
// It spares those that asked for a port after Prune was called, so live may be
// slow. If live misses its deadline it is tried again, and if it fails, nothing is released.
//
// One missing answer harms no pod. Prune asks live twice, two seconds apart, and
// keeps a lease whose bare-metal port is still plugged. If more than a third of
// all owners are missing, at least 10, and neither their ports' status nor a lost
// trunk or host bears that out, it releases none and returns [ErrNotReady]. A later
// Prune releases them if for four reconcile periods the lists have had other owners,
// but not them. See also [Manager.ConfirmLoss].
//
// It blocks as [Manager.Release] does, and its error joins those of the releases. If one of
// several drivers fails, it prunes the owners of the others, and returns [ErrNotReady].
func (m *Manager) Prune(ctx context.Context, live func(context.Context) ([]string, error)) ([]string, error) {
	if live == nil {
		return nil, invalid("call", []error{errors.New("the list of live owners is nil")})
	}
	outcome, err := fetch(ctx, m, func(c *core) *result[pruned] { return c.guard.prune(live, ctx) })
	errs := []error{err}
	for _, release := range outcome.releases {
		if errs = append(errs, m.await(ctx, release)); ctx.Err() != nil {
			break
		}
	}
	return slices.Clone(outcome.owners), joinErrors(errs)
}

// ConfirmLoss says that what seems to have vanished is really gone, and lifts the
// brake on mass loss. Call it only after checking: it can cut running pods off.
//
// Leases whose ports Neutron does not show get [ErrPortGone]. The owners that the
// last Prune kept in doubt are released. Ports that are set aside because no owner
// is known for them are reused, or deleted if they are plugged. It covers only
// what is in doubt now, and returns how many ports and owners that was.
//
// It waits for recovery, but not for that work. Its errors are those of ctx and [ErrClosed].
func (m *Manager) ConfirmLoss(ctx context.Context) (settled int, err error) {
	err = m.running(ctx, func(c *core) { settled = c.guard.confirmLoss() })
	return settled, err
}

// Bind places an owner's port on a host, moves it to another, or with an empty
// Host unplaces it. It blocks until Neutron has answered, and may be repeated.
// The port keeps its id. On a routed network it gets an address of the host's
// segment, and gives that back when unplaced; a lent port, or one with fixed
// addresses, keeps those it has. A subport moves to another VM's trunk, keeps
// its addresses, and may get another VLAN id.
//
// A full segment is [ErrNoAddresses], and a host that cannot reach the network
// [ErrBinding]. Both come at once, and leave the port where it was. Unplacing a
// subport is [ErrUnsupported]. Transient errors are retried until ctx ends.
func (m *Manager) Bind(ctx context.Context, owner string, to Placement) (Lease, error) {
	if err := errors.Join(to.validate(), validateOwner(owner), ctx.Err()); err != nil {
		return Lease{}, err
	}
	to.Profile = bytes.Clone(to.Profile)
	lease, err := fetch(ctx, m, func(c *core) *result[Lease] { return c.lessor.bind(owner, to, ctx) })
	if err != nil {
		return Lease{}, err
	}
	return lease.clone(), nil
}

// SetSecurityGroups replaces the groups of an owner's port, and blocks until
// Neutron has stored them. No groups means deny all. It may be repeated, and
// makes no request if nothing changes.
//
// Neutron gives no signal that the new rules have reached the host. If an earlier
// write of other groups got no answer, it waits up to [Config.CallTimeout] for that to
// land, and writes again. So do [Manager.Bind] and a repeated [Manager.Acquire].
//
// Errors: [ErrUnknownOwner], [ErrNotFound] for a missing group, [ErrPortGone],
// [ErrNotReady] while the port's driver has not recovered, [ErrInvalid], [ErrClosed]. Transient errors are retried until ctx ends.
func (m *Manager) SetSecurityGroups(ctx context.Context, owner string, ids []string) error {
	if err := errors.Join(invalid("groups", []error{checkIDs("ids", ids)}), validateOwner(owner), ctx.Err()); err != nil {
		return err
	}
	filter := Filter{SecurityGroupIDs: lowerSet(ids)}
	if len(ids) == 0 {
		filter.Security = DenyAll
	}
	return m.do(ctx, func(c *core) *future { return &c.lessor.setGroups(owner, filter, ctx).future })
}

// WaitActive blocks until the owners' ports are all ACTIVE, or ctx ends. A
// bare-metal port turns ACTIVE only once it is plugged; a subport is ACTIVE when
// it is handed out, and costs no request. All callers share one poll, at most
// four a second. A Lease is a copy: Lookup then gives one whose Port is Active.
//
// Errors: [ErrUnknownOwner], also if an owner is released meanwhile;
// [ErrPortGone]; [ErrBinding] if a port has lost its binding; [ErrClosed].
func (m *Manager) WaitActive(ctx context.Context, owners ...string) error {
	return m.do(ctx, func(c *core) *future { return c.watcher.waitActive(owners) })
}

// Watch is WaitActive for callers that must not block. It has the owners' ports
// checked as soon as the limit on polls allows, and then until [EventActive],
// their release, or [Config.TurnTTL]. It ignores unknown owners and ports that
// are known to be ACTIVE.
func (m *Manager) Watch(owners ...string) {
	m.step(func(c *core) { c.watcher.watchOwners(owners) })
}

// Notify takes a port's status from a source quicker than polling, such as
// OVN's database, on trust. It does not block, and ignores unknown ports.
func (m *Manager) Notify(portID string, active bool) {
	m.step(func(c *core) {
		if p := c.ports[strings.ToLower(portID)]; p != nil && c.phase != PhaseClosed {
			c.setActive(p, active)
		}
	})
}
