package neutronapi

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/portpool/portpool/pool"
)

// maxDetachAttempts bounds the reading and retrying while someone else changes the trunk.
const maxDetachAttempts = 3

// Delete implements [pool.Backend.Delete]. It makes one request at a time. A
// port that is refused does not hold up the others, but any other failure ends
// the call, so that a Neutron in trouble is left alone.
func (c *Client) Delete(ctx context.Context, handles []pool.Handle) ([]string, error) {
	gone, err := c.readAndDelete(ctx, handles)
	if !Refused(err, "RevisionNumberConstraintFailed") {
		return gone, err
	}
	// Neutron itself writes to a port soon after it is unplugged, or is no address pair any more.
	left := slices.DeleteFunc(slices.Clone(handles), func(h pool.Handle) bool { return slices.Contains(gone, h.Port.ID) })
	more, err := c.readAndDelete(ctx, left)
	return append(gone, more...), err
}

func (c *Client) readAndDelete(ctx context.Context, handles []pool.Handle) ([]string, error) {
	byTrunk := map[string][]string{}
	for i := range handles {
		port := &handles[i].Port
		byTrunk[port.TrunkID] = append(byTrunk[port.TrunkID], port.ID)
	}
	if err := (call{op: "delete ports", path: byTrunk[""]}).check(); err != nil {
		return nil, err
	}
	// Neutron deletes a running server's port like any other. A subport cannot be one.
	loose, err := c.portsByID(ctx, byTrunk[""], []string{"id", "device_id", "device_owner", "revision_number"})
	if err != nil {
		return nil, err
	}
	for _, id := range byTrunk[""] {
		if !slices.ContainsFunc(loose, func(p Port) bool { return p.ID == id }) {
			if port, err := c.touch(ctx, id); err == nil {
				port.Revision = nil // a write's answer may have an old one
				loose = append(loose, port)
			} else if !isRefusal(err) {
				return nil, Reclassify(err, nil)
			}
		}
	}
	d := deletion{client: c, conditions: map[string]map[string]string{}}
	for i := range loose {
		d.conditions[loose[i].ID] = loose[i].unchanged()
		if taken := c.CheckNotTaken(&loose[i]); taken != nil {
			d.refusal, byTrunk[""] = taken, slices.DeleteFunc(byTrunk[""], func(id string) bool { return id == loose[i].ID })
		}
	}
	err = d.run(ctx, byTrunk)
	if err == nil && len(d.stillAttached) > 0 {
		// An attach landed late, or someone put these ports on a trunk.
		if byTrunk, err = c.trunksHolding(ctx, d.stillAttached); err == nil {
			d.lastTry, d.conditions = true, nil
			err = d.run(ctx, byTrunk)
		}
	}
	return d.gone, cmp.Or(err, d.refusal)
}

type deletion struct {
	client              *Client
	gone, stillAttached []string
	refusal             error // the first
	lastTry             bool
	// conditions, by port, keep a delete from acting on a read that lags.
	conditions map[string]map[string]string
}

// run takes port ids by trunk, with "" for ports on none.
func (d *deletion) run(ctx context.Context, byTrunk map[string][]string) error {
	for _, trunkID := range slices.Sorted(maps.Keys(byTrunk)) {
		for batch := range slices.Chunk(byTrunk[trunkID], MaxSubportsPerWrite) {
			err := d.client.Detach(ctx, trunkID, batch)
			if err == nil {
				err = d.deleteEach(ctx, batch)
			}
			if err := d.fatal(err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *deletion) deleteEach(ctx context.Context, ids []string) error {
	for _, id := range ids {
		err := d.client.do(ctx, call{op: "delete port", method: http.MethodDelete, path: []string{"ports", id}, port: id, conditions: d.conditions[id]})
		switch {
		case err == nil || errors.Is(err, pool.ErrPortGone):
			d.gone = append(d.gone, id)
		case Refused(err, "RevisionNumberConstraintFailed"):
			d.refusal = cmp.Or(d.refusal, Reclassify(err, nil))
		case Refused(err, "PortInUseAsSubPort") && !d.lastTry:
			d.stillAttached = append(d.stillAttached, id)
		case d.fatal(err) != nil:
			return err
		}
	}
	return nil
}

// fatal notes a refusal, and returns any other error.
func (d *deletion) fatal(err error) error {
	if err != nil && isRefusal(err) {
		d.refusal = cmp.Or(d.refusal, err)
		return nil
	}
	return err
}

// Detach takes those of the ports off a trunk that are on it.
func (c *Client) Detach(ctx context.Context, trunkID string, ids []string) error {
	if trunkID == "" {
		return nil
	}
	var subports []Subport
	for _, id := range CanonicalIDs(ids) {
		subports = append(subports, Subport{PortID: id})
	}
	for attempt := 1; len(subports) > 0; attempt++ {
		_, err := c.changeSubports(ctx, "detach subports", trunkID, "remove_subports", subports)
		if Refused(err, "SubPortNotFound", "PortNotFound") {
			if attempt == maxDetachAttempts {
				return Reclassify(err, nil)
			}
			// One stranger fails the whole batch.
			var trunk Trunk
			if trunk, err = c.Trunk(ctx, trunkID); err == nil {
				listed := trunk.VLANs()
				subports = keep(subports, func(s *Subport) bool { _, ok := listed[s.PortID]; return ok })
				continue
			}
		}
		if Refused(err, "TrunkNotFound") {
			return nil
		}
		return err
	}
	return nil
}

// trunksHolding groups ports by their trunk, with "" for those on none.
func (c *Client) trunksHolding(ctx context.Context, ids []string) (map[string][]string, error) {
	trunks, err := c.Trunks(ctx)
	if err != nil {
		return nil, err
	}
	byTrunk, loose := map[string][]string{}, SetOf(ids)
	for _, trunk := range trunks {
		for _, subport := range trunk.Subports {
			if loose[subport.PortID] {
				delete(loose, subport.PortID)
				byTrunk[trunk.ID] = append(byTrunk[trunk.ID], subport.PortID)
			}
		}
	}
	byTrunk[""] = slices.Sorted(maps.Keys(loose))
	return byTrunk, nil
}
