package pool

import (
	"context"
	"errors"
	"fmt"

	"github.com/portpool/portpool/pool/internal/gate"
)

// SetSecurityGroups replaces the groups of an owner's port, and blocks until
// Neutron has stored them. No groups means deny all. It may be repeated, and
// makes no request if nothing changes.
//
// Neutron gives no signal that the new rules have reached the host.
//
// Errors: [ErrUnknownOwner], [ErrNotFound] for a missing group, [ErrPortGone],
// [ErrInvalid], [ErrClosed]. Passing faults are retried until ctx ends.
func (m *Manager) SetSecurityGroups(ctx context.Context, owner string, ids []string) error {
	if err := invalid("groups", []error{checkIDs("ids", ids)}); err != nil {
		return err
	}
	filter := Filter{SecurityGroupIDs: lowerSet(ids)}
	if len(ids) == 0 {
		filter.Security = DenyAll
	}
	_, err := m.amend(ctx, owner, func(ctx context.Context, c *claim, e *effort) error {
		return m.persist(ctx, e.delayed, m.whileHeld(c, func() error { return m.regroup(c.port, filter) }))
	})
	return err
}

func (p *port) has(filter Filter) bool { return !p.groupsUnsure && p.spec.filter().equal(filter) }

func (m *Manager) regroup(p *port, filter Filter) error {
	var same bool
	m.locked(func() { same = p.has(filter) })
	if same {
		return nil
	}
	if err := p.checkWritable(); err != nil {
		return err
	}
	return m.update(gate.Caller, p, Change{Filter: &filter})
}

// repeat answers an owner that has its lease already.
func (m *Manager) repeat(c *claim, req Request, asked Key) (answer, error) {
	if !c.hasPort() {
		return answer{}, c.fault
	}
	p := c.port
	want := req.Spec
	// A VM has several addresses, and only the driver knows which are one host.
	hostUnknown := p.isSubport() && want.Host != "" && canonicalHost(want.Host) != p.spec.Host
	if pool := m.aliases[asked]; pool != nil && hostUnknown {
		want.Host, hostUnknown = pool.key.host, false
	} else if hostUnknown {
		want.Host = ""
	}
	why := want.contradiction(*p.spec)
	if req.PortID != "" && req.PortID != p.ID {
		why = fmt.Sprintf("id %s, not %s", p.ID, req.PortID)
	}
	switch {
	// A caller that names no host binds the port itself, and can mend a failed binding.
	case c.fault != nil && (req.Host != "" || !errors.Is(c.fault, ErrBinding)):
		return answer{}, c.fault
	case why != "":
		return answer{}, c.conflict(why)
	}
	filter, known := m.filterFor(req, asked, p)
	if known && !hostUnknown && p.has(filter) {
		return answer{lease: c.lease()}, nil
	}

	t := m.beginTurn(c, req, asked)
	m.outliveCall(t)
	host := p.spec.Host
	m.write(p, &t.effort, func(ctx context.Context) error {
		if !known || hostUnknown {
			resolved, err := m.resolveRepeated(ctx, t)
			switch {
			case hostUnknown && (isPermanent(err) || err == nil && resolved.Host != host):
				return c.conflict(fmt.Sprintf("host %q, not %q", host, t.req.Host))
			case err != nil:
				return err
			case !known:
				filter = resolved.filter()
			}
		}
		return m.persist(ctx, m.delayer(t), m.whileHeld(c, func() error { return m.regroup(p, filter) }))
	}, func(err error) { m.conclude(t, err) })
	return answer{turn: t}, nil
}

func (c *claim) conflict(why string) error {
	return fmt.Errorf("%w: %q holds a port with %s", ErrConflict, c.owner, why)
}

func (m *Manager) conclude(t *turn, err error) {
	switch {
	case t.over:
	case err != nil:
		m.refuse(t, err)
	default:
		m.grant(t)
	}
}

// filterFor returns the groups that a request means for a port, unless only
// Neutron knows them.
func (m *Manager) filterFor(req Request, asked Key, p *port) (filter Filter, known bool) {
	switch {
	case !req.filter().isDefault():
		return Filter{Security: req.Security, SecurityGroupIDs: lowerSet(req.SecurityGroupIDs)}, true
	case !p.origin.isOurs() || req.PortID != "":
		return p.spec.filter(), true
	case m.aliases[asked] != nil:
		return m.aliases[asked].spec.filter(), true
	}
	return Filter{}, false
}

func (m *Manager) resolveRepeated(ctx context.Context, t *turn) (Spec, error) {
	target, err := m.resolve(ctx, t.req.Spec, m.delayer(t))
	if err == nil {
		m.locked(func() { m.poolFor(t.asked, target) })
	}
	return target.Spec, err
}
