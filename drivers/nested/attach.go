package nested

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// maxClashes bounds the attempts of one Attach while others take the VLAN ids it picks.
const maxClashes = 5

// Attach implements [pool.Attacher], normally with one write for 50 ports and one read. If
// the trunk has VLAN ids for only some of the ports, it returns those and
// [pool.ErrNoVLANs]. Ports that someone has deleted or taken meanwhile are left
// out, with [pool.ErrPortGone]: others can be made in their place.
func (b *Backend) Attach(ctx context.Context, target pool.Target, ports []pool.Observation) ([]pool.Observation, error) {
	if len(ports) == 0 {
		return nil, nil
	}
	var a attachment
	err := b.onTrunk(ctx, target.Spec.Host, func(vm node) error {
		a = attachment{backend: b, vm: vm, vlans: map[string]int{}}
		for i := range ports {
			a.loose = append(a.loose, ports[i].Port.ID)
		}
		err := a.run(ctx)
		if neutronapi.Refused(err, "TrunkNotFound") {
			clear(a.vlans) // they went with the trunk
		}
		return err
	})
	return a.result(ctx, ports), err
}

// attachment is the progress of one Attach on one trunk.
type attachment struct {
	backend *Backend
	vm      node
	loose   []string       // the ports still to attach
	vlans   map[string]int // of those attached
	lost    error          // why a port was given up
}

func (a *attachment) run(ctx context.Context) error {
	book := a.backend.vlans
	inDoubt := book.inDoubt(a.loose)
	if inDoubt {
		if err := a.read(ctx); err != nil {
			return err
		}
	}
	for clashes := 0; len(a.loose) > 0; {
		subports, err := a.claim(ctx)
		if len(subports) == 0 {
			return cmp.Or(err, a.lost)
		}
		err = a.add(ctx, subports)
		if !inDoubt && !errors.Is(err, pool.ErrOutcomeUnknown) {
			book.release(a.loose)
		}
		switch {
		case err == nil, a.dropBlamed(err, "PortNotFound", "PortInUse", "ParentPortInUse"):
		case neutronapi.Refused(err, "DuplicateSubPort", "TrunkPortInUse"):
			// Someone took an id or a port, or an earlier request of ours has landed. The trunk tells which.
			if err := a.read(ctx); err != nil {
				return err
			}
			if clashes++; !a.dropBlamed(err, "TrunkPortInUse") && clashes >= maxClashes && len(a.loose) > 0 {
				return neutronapi.Reclassify(err, nil) // the Manager's back-off ends the contest
			}
		default:
			return err
		}
	}
	return a.lost
}

// claim picks ids for the next loose ports, and reads the trunk before it calls that full.
func (a *attachment) claim(ctx context.Context) ([]neutronapi.Subport, error) {
	pick := func() []neutronapi.Subport {
		subports := a.backend.vlans.claim(a.vm.trunkID, a.loose)
		return subports[:min(len(subports), neutronapi.MaxSubportsPerWrite)]
	}
	if subports := pick(); len(subports) > 0 {
		return subports, nil
	}
	if err := a.read(ctx); err != nil || len(a.loose) == 0 {
		return nil, err
	}
	if subports := pick(); len(subports) > 0 {
		return subports, nil
	}
	return nil, a.backend.errFull(a.vm)
}

func (a *attachment) read(ctx context.Context) error {
	trunk, err := a.backend.readTrunk(ctx, a.vm)
	if err == nil {
		a.note(trunk)
	}
	return err
}

func (a *attachment) add(ctx context.Context, subports []neutronapi.Subport) error {
	trunk, err := a.backend.api.AddSubports(ctx, a.vm.trunkID, subports)
	if err != nil {
		return err
	}
	a.backend.vlans.observe(trunk)
	a.note(trunk)
	if slices.Contains(a.loose, subports[0].PortID) {
		return fmt.Errorf("attach subports: %w: trunk %s does not list the ports it accepted", pool.ErrOutcomeUnknown, trunk.ID)
	}
	return nil
}

func (a *attachment) note(trunk neutronapi.Trunk) {
	for _, subport := range trunk.Subports {
		if i := slices.Index(a.loose, subport.PortID); i >= 0 {
			a.loose = slices.Delete(a.loose, i, i+1)
			a.vlans[subport.PortID] = subport.VLAN
		}
	}
}

// dropBlamed gives up the loose port that failed a batch, if err is of these types and names one.
func (a *attachment) dropBlamed(err error, types ...string) bool {
	i := slices.IndexFunc(a.loose, func(id string) bool { return neutronapi.Blames(err, id, types...) })
	if i < 0 {
		return false
	}
	a.backend.vlans.release(a.loose[i : i+1])
	a.loose, a.lost = slices.Delete(a.loose, i, i+1), neutronapi.Reclassify(err, pool.ErrPortGone)
	return true
}

// result returns the attached ports in the order given, read again since attaching changes status and binding.
func (a *attachment) result(ctx context.Context, ports []pool.Observation) []pool.Observation {
	var (
		attached []pool.Observation
		ids      []string
	)
	for _, port := range ports {
		if _, ok := a.vlans[port.Port.ID]; ok {
			attached, ids = append(attached, port), append(ids, port.Port.ID)
		}
	}
	// If this fails they are attached all the same, and the Manager asks for their status later.
	api := a.backend.api
	if read, err := api.PortsByID(ctx, ids); err == nil {
		seen, _ := api.Observe(ctx, read, neutronapi.AnyAge)
		for _, port := range seen {
			attached[slices.Index(ids, port.Port.ID)] = port
		}
	}
	host := a.vm.address.String()
	for i := range attached {
		place(&attached[i], host, a.vm.trunkID, a.vlans[ids[i]])
		if isUnfiltered(&attached[i]) {
			attached[i].Defect = errUnfiltered
		}
	}
	return attached
}

func place(port *pool.Observation, host, trunkID string, vlan int) {
	port.Spec.Host, port.Port.TrunkID, port.Port.VLAN, port.InUse = host, trunkID, vlan, true
}

func (b *Backend) errFull(vm node) error {
	return fmt.Errorf("%w from %d to %d on trunk %s of host %s", pool.ErrNoVLANs, b.vlans.first, b.vlans.last, vm.trunkID, vm.address)
}
