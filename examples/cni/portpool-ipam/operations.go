package main

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/portpool/portpool/examples/cni/internal/cnispec"
	"github.com/portpool/portpool/pool"
)

// owners are the names under which an attachment may have its lease. The second
// is how leases were stored before they named their network.
func (c call) owners(containerID, ifName string) []string {
	attachment := containerID + "/" + ifName
	return []string{c.Name + ":" + attachment, attachment}
}

// owns reports whether a lease belongs to the call's network, since several may share one id.
func (c call) owns(lease pool.Lease) bool {
	if network, _, named := strings.Cut(lease.Owner, ":"); named {
		return network == c.Name
	}
	return slices.ContainsFunc(lease.Port.Addresses, func(a pool.Address) bool { return slices.Contains(c.IPAM.Subnets, a.SubnetID) })
}

func add(ctx context.Context, pools *pool.Manager, c call) error {
	wishes, err := cnispec.WishesOf(c.args.StdinData, c.args.Args)
	if err := errors.Join(err, refuseUnknownFields(c.args.StdinData)); err != nil {
		return err
	}
	lease, err := pools.Acquire(ctx, pool.Request{
		Owner: c.owners(c.args.ContainerID, c.args.IfName)[0],
		Spec:  pool.Spec{ProjectID: c.projectID, SubnetIDs: c.IPAM.Subnets}, Addresses: wishes.IPs,
	})
	if err != nil {
		return err
	}
	return types.PrintResult(c.resultOf(lease.Port), c.CNIVersion)
}

func release(ctx context.Context, pools *pool.Manager, c call) error {
	for _, owner := range c.owners(c.args.ContainerID, c.args.IfName) {
		if err := pools.Release(ctx, owner); err != nil {
			return err
		}
	}
	return nil
}

func awaitRecovery(ctx context.Context, pools *pool.Manager) error {
	select {
	case <-pools.Ready():
		return nil
	case <-ctx.Done():
		return errors.Join(ctx.Err(), pools.Stats().RecoveryErr)
	}
}

func check(ctx context.Context, pools *pool.Manager, c call) error {
	if err := awaitRecovery(ctx, pools); err != nil {
		return err
	}
	owners := c.owners(c.args.ContainerID, c.args.IfName)
	if !slices.ContainsFunc(owners, func(owner string) bool { _, ok := pools.Lookup(owner); return ok }) {
		return types.NewError(types.ErrUnknownContainer, owners[0]+" has no port", "")
	}
	return nil
}

func gc(ctx context.Context, pools *pool.Manager, c call) error {
	valid, err := cnispec.ValidAttachments(c.args.StdinData)
	if err != nil {
		return err
	}
	if err := awaitRecovery(ctx, pools); err != nil {
		return err
	}
	var live []string
	for _, attachment := range valid {
		live = append(live, c.owners(attachment.ContainerID, attachment.IfName)...)
	}
	for _, lease := range pools.Snapshot().Leases {
		if !c.owns(lease.Lease) {
			live = append(live, lease.Owner)
		}
	}
	_, err = pools.Prune(ctx, func(context.Context) ([]string, error) { return live, nil })
	if !errors.Is(err, pool.ErrNotReady) || len(valid) == 0 {
		return err
	}
	// The brake is on, as after a reboot. The runtime knows its containers, and nobody else can confirm their loss.
	for _, lease := range pools.Snapshot().Leases {
		if !slices.Contains(live, lease.Owner) {
			if err := pools.Release(ctx, lease.Owner); err != nil {
				return err
			}
		}
	}
	return nil
}

// resultOf has the configured routes or, without any, the subnets'. Only a container's main interface gets a default route unasked.
func (c call) resultOf(port pool.Port) *current.Result {
	result := &current.Result{CNIVersion: current.ImplementedSpecVersion}
	isMain := c.args.IfName == "eth0"
	for _, address := range port.Addresses {
		result.IPs = append(result.IPs, &current.IPConfig{Address: ipNet(address.Prefix), Gateway: address.Gateway.AsSlice()})
		if address.Gateway.IsValid() && isMain {
			result.Routes = append(result.Routes, &types.Route{Dst: ipNet(netip.PrefixFrom(address.Gateway, 0).Masked())})
		}
		for _, route := range address.Routes {
			if isMain || route.Destination.Bits() > 0 {
				result.Routes = append(result.Routes, &types.Route{Dst: ipNet(route.Destination), GW: route.NextHop.AsSlice()})
			}
		}
		for _, server := range address.DNS {
			result.DNS.Nameservers = append(result.DNS.Nameservers, server.String())
		}
	}
	if c.IPAM.Routes != nil {
		result.Routes = c.IPAM.Routes
	}
	return result
}

func ipNet(prefix netip.Prefix) net.IPNet {
	return net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
