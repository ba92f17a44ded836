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

// Attach implements [pool.Attacher], normally with one write and one read. If
// the trunk has VLAN ids for only some of the ports, it returns those and
// [pool.ErrNoVLANs]. Ports that no longer exist are left out, with [pool.ErrPortGone].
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
		return a.run(ctx)
	})
	return a.result(ctx, ports), err
}

// attachment is the progress of one Attach on one trunk.
type attachment struct {
	backend *Backend
	vm      node
	loose   []string       // the ports still to attach
	vlans   map[string]int // of those attached
	gone    error          // why a port was given up
}

func (a *attachment) run(ctx context.Context) error {
	book := a.backend.vlans
	inDoubt := book.inDoubt(a.loose)
	mustRead := inDoubt
	for clashes := 0; len(a.loose) > 0; {
		if mustRead = mustRead || book.free(a.vm.trunkID) < len(a.loose); mustRead {
			if err := a.read(ctx); err != nil || len(a.loose) == 0 {
				return cmp.Or(err, a.gone)
			}
		}
		subports := book.claim(a.vm.trunkID, a.loose)
		if len(subports) == 0 && mustRead {
			return a.backend.errFull(a.vm)
		} else if len(subports) == 0 { // another call has just taken the last ids
			mustRead = true
			continue
		}

		before := len(a.loose)
		err := a.add(ctx, subports)
		if !inDoubt && !errors.Is(err, pool.ErrOutcomeUnknown) {
			book.release(a.loose)
		}
		mustRead = false
		switch {
		case err == nil && len(a.loose) < before, a.dropMissing(err):
		case err == nil:
			return fmt.Errorf("attach subports: %w: trunk %s does not list the ports it accepted", pool.ErrOutcomeUnknown, a.vm.trunkID)
		case neutronapi.Refused(err, "DuplicateSubPort", "TrunkPortInUse"):
			// Someone took an id, or an earlier request of ours has landed. The trunk tells which.
			if clashes++; clashes == maxClashes {
				return giveUp(err)
			}
			mustRead = true
		default:
			return err
		}
	}
	return a.gone
}

// giveUp leaves a contest for ids to the Manager's back-off. A port on another trunk stays a conflict.
func giveUp(err error) error {
	if neutronapi.Refused(err, "DuplicateSubPort") {
		return neutronapi.Reclassify(err, nil)
	}
	return err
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
	if err == nil {
		a.backend.vlans.observe(trunk)
		a.note(trunk)
	}
	return err
}

func (a *attachment) note(trunk neutronapi.Trunk) {
	for _, subport := range trunk.Subports {
		if i := slices.Index(a.loose, subport.PortID); i >= 0 {
			a.loose = slices.Delete(a.loose, i, i+1)
			a.vlans[subport.PortID] = subport.VLAN
		}
	}
}

// dropMissing gives up the port whose absence failed a batch, if that is what err says.
func (a *attachment) dropMissing(err error) bool {
	i := slices.IndexFunc(a.loose, func(id string) bool { return neutronapi.SaysGone(err, id) })
	if i < 0 {
		return false
	}
	a.backend.vlans.release(a.loose[i : i+1])
	a.loose, a.gone = slices.Delete(a.loose, i, i+1), neutronapi.Reclassify(err, pool.ErrPortGone)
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
	}
	return attached
}

func place(port *pool.Observation, host, trunkID string, vlan int) {
	port.Spec.Host, port.Port.TrunkID, port.Port.VLAN, port.Attached = host, trunkID, vlan, true
}

func (b *Backend) errFull(vm node) error {
	return fmt.Errorf("%w from %d to %d on trunk %s of host %s", pool.ErrNoVLANs, b.vlans.first, b.vlans.last, vm.trunkID, vm.address)
}
