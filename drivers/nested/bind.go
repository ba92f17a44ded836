package nested

import (
	"context"
	"errors"
	"fmt"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// Bind implements [pool.Binder]. It moves a subport to another VM's trunk, where
// it keeps its addresses, MAC and attributes, and gets a new VLAN id. If that
// trunk refuses the port, it returns to its old trunk and id.
//
// A port cannot be on two trunks, so a crash may leave it on none. It is then
// still its owner's, with [pool.ErrBinding], and another Bind finishes the move.
//
// A Host with no trunk is [pool.ErrBinding], and a full trunk [pool.ErrNoVLANs].
// An empty Host, a Profile and a lent port are [pool.ErrUnsupported].
func (b *Backend) Bind(ctx context.Context, handle pool.Handle, to pool.Move) (_ pool.Observation, err error) {
	defer func() {
		if errors.Is(err, pool.ErrPortGone) {
			b.vlans.unhold(handle.Port.ID)
		}
	}()
	address, err := neutronapi.ParseMoveToVM(to)
	if err != nil {
		return pool.Observation{}, err
	}
	m := move{backend: b, handle: handle, restore: to.Restore}
	if m.port, err = b.api.Port(ctx, handle.Port.ID); err != nil {
		return pool.Observation{}, err
	}
	if err := neutronapi.CheckMovable(handle, &m.port); err != nil {
		return pool.Observation{}, err
	}
	if err := m.locate(ctx); err != nil {
		return pool.Observation{}, err
	}
	// A VM that was rebuilt must be found before the port leaves its trunk.
	m.to, err = b.canonicalNode(ctx, address, neutronapi.Fresh)
	switch {
	case neutronapi.IsFinal(err):
		err = neutronapi.NoSuchHost(to.Host, err)
	case err != nil:
		return pool.Observation{}, err
	case m.from.trunkID == m.to.trunkID:
	case m.to.unfiltered && handle.Spec.Security != pool.SecurityOff && to.Restore == nil:
		err = errUnfiltered
	case b.vlans.free(m.to.trunkID) == 0 && !b.vlans.inDoubt([]string{m.port.ID}):
		err = b.errFull(m.to)
	default:
		err = m.transfer(ctx)
	}
	if err != nil {
		return m.giveUp(ctx, err)
	}
	return m.finish(ctx)
}

// move is one attempt to move a subport. An earlier one may have got halfway.
type move struct {
	backend *Backend
	handle  pool.Handle
	restore *pool.Port
	port    neutronapi.Port
	to      node
	// from is where the port was found, and is zero if that is on no trunk.
	from struct {
		trunkID string
		vlan    int
	}
}

func (m *move) locate(ctx context.Context) error {
	b := m.backend
	expected, err := b.api.TrunksByID(ctx, expectedTrunks([]pool.Handle{m.handle}))
	if err != nil {
		return err
	}
	trunks, err := trunksOf(ctx, []neutronapi.Port{m.port}, expected, b.allTrunks)
	if len(trunks) > 0 {
		m.from.trunkID, m.from.vlan = trunks[0].ID, trunks[0].Subports[0].VLAN
	}
	return err
}

func (m *move) transfer(ctx context.Context) error {
	api, ids := m.backend.api, []string{m.port.ID}
	m.backend.vlans.hold(m.port.ID, m.from.trunkID, m.from.vlan)
	if err := api.ParkDeviceID(ctx, &m.port); err != nil {
		return err
	}
	if err := api.Detach(ctx, m.from.trunkID, ids); err != nil {
		return err
	}
	if was := m.restore; was != nil && was.TrunkID == m.to.trunkID {
		if err := m.putBack(ctx, was.TrunkID, was.VLAN); !neutronapi.Refused(err, "DuplicateSubPort") {
			return err
		}
	}
	a := attachment{backend: m.backend, vm: m.to, loose: ids, vlans: map[string]int{}}
	err := a.run(ctx)
	if neutronapi.Refused(err, "PortInUse") {
		return neutronapi.Reclassify(err, nil) // it has a device_id that the read did not show yet, and the next attempt parks it
	}
	if neutronapi.Refused(err, "TrunkPortInUse") && m.from.trunkID != "" {
		return neutronapi.Reclassify(err, nil) // a late attach has put it back, and the next attempt detaches it again
	}
	if neutronapi.Refused(err, "ParentPortInUse", "TrunkPortInUse") {
		return neutronapi.Reclassify(err, pool.ErrConflict) // unlike a new port, it cannot be given up for gone
	}
	return err
}

// giveUp undoes a move that was refused, with what earlier attempts did. Any other is to be repeated.
func (m *move) giveUp(ctx context.Context, cause error) (pool.Observation, error) {
	if !neutronapi.IsFinal(cause) || errors.Is(cause, pool.ErrPortGone) {
		return pool.Observation{}, neutronapi.Unfinished(cause)
	}
	api, home := m.backend.api, m.from
	if home.trunkID == "" {
		home.trunkID, home.vlan = m.handle.Port.TrunkID, m.handle.Port.VLAN
	}
	if home.trunkID != "" {
		if err := m.putBack(ctx, home.trunkID, home.vlan); neutronapi.IsFinal(err) {
			// The Manager must learn that the port is on no trunk now.
			seen, err := m.finish(ctx)
			if seen.Defect != nil {
				seen.Defect = fmt.Errorf("%w: %w", seen.Defect, cause)
			}
			return seen, err
		} else if err != nil {
			return pool.Observation{}, neutronapi.Unfinished(err)
		}
	}
	if err := api.RestoreDeviceID(ctx, &m.port); err != nil && !neutronapi.IsFinal(err) {
		return pool.Observation{}, neutronapi.Unfinished(err)
	}
	m.backend.vlans.unhold(m.port.ID)
	return pool.Observation{}, cause
}

// putBack keeps the VLAN id, which the pod's interface still has.
func (m *move) putBack(ctx context.Context, trunkID string, vlan int) error {
	api := m.backend.api
	trunk, err := api.Trunk(ctx, trunkID)
	if _, neverLeft := trunk.VLANs()[m.port.ID]; err != nil || neverLeft {
		return err
	}
	_, err = api.AddSubports(ctx, trunkID, []neutronapi.Subport{{PortID: m.port.ID, Type: "vlan", VLAN: vlan}})
	return err
}

// finish gives the port its device id back, and describes it as it then is.
func (m *move) finish(ctx context.Context) (pool.Observation, error) {
	if err := m.backend.api.RestoreDeviceID(ctx, &m.port); neutronapi.IsFinal(err) {
		return pool.Observation{}, err
	} else if err != nil {
		return pool.Observation{}, neutronapi.Unfinished(err)
	}
	seen, err := m.observe(ctx)
	if err == nil {
		m.backend.vlans.unhold(m.port.ID)
	}
	return seen, neutronapi.Unfinished(err)
}

func (m *move) observe(ctx context.Context) (pool.Observation, error) {
	b := m.backend
	port, err := b.api.Port(ctx, m.port.ID)
	if err != nil {
		return pool.Observation{}, err
	}
	ports := []neutronapi.Port{port}
	expected, err := b.api.TrunksByID(ctx, []string{m.to.trunkID})
	if err != nil {
		return pool.Observation{}, err
	}
	seats, err := b.seats(ctx, pool.Query{}, ports, expected, b.allTrunks)
	if err != nil {
		return pool.Observation{}, err
	}
	seen, err := b.api.Observe(ctx, ports, neutronapi.AnyAge)
	if err != nil {
		return pool.Observation{}, err
	}
	seatAll(seen, seats)
	return seen[0], nil
}
