// Portpool-ipam is a CNI IPAM plugin that takes addresses from a pool of Neutron
// ports, with no daemon and no admin rights. docs/cni.md is its manual.
//
// Each run starts a Manager, makes one call and exits. The ports' names are the
// record, so the next run finds the leases and the idle ports in Neutron.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	cniversion "github.com/containernetworking/cni/pkg/version"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/version"
)

// timeout starts once a run has the lock.
const timeout = time.Minute

type config struct {
	types.PluginConf

	IPAM struct {
		ID      string   `json:"id"`
		Cloud   string   `json:"cloud"`
		Subnets []string `json:"subnets"`
		LockDir string   `json:"lockDir"`
	} `json:"ipam"`
}

func main() {
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		version.Print(os.Stdout, "portpool-ipam")
		return
	}
	skel.PluginMainFuncs(skel.CNIFuncs{Add: command(add), Del: command(del), Check: command(check), GC: command(gc)},
		cniversion.PluginSupports("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"),
		"portpool-ipam is a CNI IPAM plugin that takes addresses from a pool of Neutron ports; see docs/cni.md.")
}

// An operation is the one call of a run.
type operation func(ctx context.Context, pools *pool.Manager, conf *config, owner string) error

func command(do operation) func(*skel.CmdArgs) error {
	return func(args *skel.CmdArgs) error {
		conf := &config{}
		conf.IPAM.LockDir = "/run/portpool"
		if err := json.Unmarshal(args.StdinData, conf); err != nil {
			return types.NewError(types.ErrDecodingFailure, "cannot read the network configuration", err.Error())
		}
		if conf.IPAM.ID == "" || len(conf.IPAM.Subnets) == 0 {
			return types.NewError(types.ErrInvalidNetworkConfig, "ipam needs an id and subnets", "")
		}
		lockFile, err := lock(conf.IPAM.LockDir, conf.IPAM.ID)
		if err != nil {
			return fmt.Errorf("take the lock: %w", err)
		}
		defer lockFile.Close()

		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		client, err := cloud.Connect(ctx, conf.IPAM.Cloud)
		if err == nil {
			err = noteRun(lockFile, func(quietSince time.Time) error {
				return withManager(ctx, client, conf.IPAM.ID, quietSince, func(pools *pool.Manager) error {
					return do(ctx, pools, conf, ownerOf(args.ContainerID, args.IfName))
				})
			})
		}
		if errors.Is(err, context.DeadlineExceeded) {
			return types.NewError(types.ErrTryAgainLater, "OpenStack took too long", err.Error())
		}
		return err
	}
}

func ownerOf(containerID, ifName string) string { return containerID + "/" + ifName }

func add(ctx context.Context, pools *pool.Manager, conf *config, owner string) error {
	lease, err := pools.Acquire(ctx, pool.Request{Owner: owner, Spec: pool.Spec{SubnetIDs: conf.IPAM.Subnets}})
	if err != nil {
		return err
	}
	return types.PrintResult(resultOf(lease.Port), conf.CNIVersion)
}

func del(ctx context.Context, pools *pool.Manager, _ *config, owner string) error {
	return pools.Release(ctx, owner)
}

func check(ctx context.Context, pools *pool.Manager, _ *config, owner string) error {
	select {
	case <-pools.Ready():
	case <-ctx.Done():
		return errors.Join(ctx.Err(), pools.Stats().RecoveryErr)
	}
	if _, ok := pools.Lookup(owner); !ok {
		return types.NewError(types.ErrUnknownContainer, owner+" has no port", "")
	}
	return nil
}

func gc(ctx context.Context, pools *pool.Manager, conf *config, _ string) error {
	var live []string
	for _, attachment := range conf.ValidAttachments {
		live = append(live, ownerOf(attachment.ContainerID, attachment.IfName))
	}
	_, err := pools.Prune(ctx, func(context.Context) ([]string, error) { return live, nil })
	if !errors.Is(err, pool.ErrNotReady) || len(live) == 0 {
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

func resultOf(port pool.Port) *current.Result {
	result := &current.Result{CNIVersion: current.ImplementedSpecVersion}
	for _, address := range port.Addresses {
		result.IPs = append(result.IPs, &current.IPConfig{Address: ipNet(address.Prefix), Gateway: address.Gateway.AsSlice()})
		if address.Gateway.IsValid() {
			result.Routes = append(result.Routes, &types.Route{Dst: ipNet(netip.PrefixFrom(address.Gateway, 0).Masked())})
		}
		for _, route := range address.Routes {
			result.Routes = append(result.Routes, &types.Route{Dst: ipNet(route.Destination), GW: route.NextHop.AsSlice()})
		}
		for _, server := range address.DNS {
			result.DNS.Nameservers = append(result.DNS.Nameservers, server.String())
		}
	}
	return result
}

func ipNet(prefix netip.Prefix) net.IPNet {
	return net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
