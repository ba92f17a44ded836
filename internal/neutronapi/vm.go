package neutronapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/portpool/portpool/pool"
)

// ParseVM reads a [pool.Spec.Host] that names a VM by an address of its port.
func ParseVM(host string) (netip.Addr, error) {
	if host == "" {
		return netip.Addr{}, fmt.Errorf("%w spec: a port in a VM needs a Host; leaving it unplaced is %w", pool.ErrInvalid, pool.ErrUnsupported)
	}
	address, err := netip.ParseAddr(host)
	if err != nil || address.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%w spec: Host %q must be the IP address of a VM's port", pool.ErrInvalid, host)
	}
	return address.Unmap(), nil
}

// VMsToAdoptFrom returns the VMs among [pool.Adoption.Hosts], which must be set.
func VMsToAdoptFrom(ctx context.Context, adopt *pool.Adoption) (map[netip.Addr]bool, error) {
	hosts, err := adopt.Hosts(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the hosts to adopt from: %w", err)
	}
	vms := map[netip.Addr]bool{}
	for _, host := range hosts {
		if address, err := ParseVM(host); err == nil { // the others are bare metal
			vms[address] = true
		}
	}
	return vms, nil
}

// ParseMoveToVM returns the address of the VM that a port is to move to.
func ParseMoveToVM(move pool.Move) (netip.Addr, error) {
	var keys map[string]json.RawMessage
	if len(move.Profile) > 0 && (json.Unmarshal(move.Profile, &keys) != nil || len(keys) > 0) {
		return netip.Addr{}, fmt.Errorf("a Profile is %w for a port in a VM, which has no binding of its own", pool.ErrUnsupported)
	}
	return ParseVM(move.Host)
}

// CheckMovable refuses to put a lent port into a VM: its release could not take it out again.
func CheckMovable(handle pool.Handle, port *Port) error {
	if _, marked := pool.ParseMark(port.Description); !marked && handle.Spec.Host == "" {
		return fmt.Errorf("lending port %s to a pod in a VM is %w", port.ID, pool.ErrUnsupported)
	}
	return nil
}

// NoSuchHost turns the failure to find a move's destination into what [pool.Manager.Bind] promises.
func NoSuchHost(host string, err error) error {
	if errors.Is(err, pool.ErrNotFound) {
		return fmt.Errorf("%w %q: %w", pool.ErrBinding, host, err)
	}
	return err
}

// IsFinal reports a refusal, which trying again will not change.
func IsFinal(err error) bool {
	final := []error{
		pool.ErrNoVLANs, pool.ErrBinding, pool.ErrNotFound, pool.ErrForbidden, pool.ErrInvalid, pool.ErrConflict, pool.ErrPortGone,
		pool.ErrUnsupported,
	}
	return slices.ContainsFunc(final, func(kind error) bool { return errors.Is(err, kind) })
}

// Unfinished is the error of a call that made some of its writes, and must be repeated.
func Unfinished(err error) error {
	if err == nil || errors.Is(err, pool.ErrPortGone) {
		return err
	}
	if _, ok := errors.AsType[*pool.CallError](err); ok {
		return Reclassify(err, pool.ErrOutcomeUnknown)
	}
	return fmt.Errorf("%w: %s", pool.ErrOutcomeUnknown, err.Error())
}
