// Portpool-ipam is a CNI IPAM plugin that takes addresses from a pool of Neutron
// ports, with no daemon and no admin rights. docs/cni.md is its manual.
//
// Each run starts a Manager, makes one call and exits. The ports' names are the
// record, so the next run finds the leases and the idle ports in Neutron.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	cniversion "github.com/containernetworking/cni/pkg/version"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/version"
)

// timeout starts once a run has the lock.
const timeout = time.Minute

func main() {
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		version.Print(os.Stdout, "portpool-ipam")
		return
	}
	skel.PluginMainFuncs(skel.CNIFuncs{Add: command(add), Del: del, Check: command(check), GC: command(gc)},
		cniversion.PluginSupports("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"),
		"portpool-ipam is a CNI IPAM plugin that takes addresses from a pool of Neutron ports; see docs/cni.md.")
}

// call is one run of the plugin.
type call struct {
	*config
	args      *skel.CmdArgs
	projectID string
}

// An operation is what a run does with its Manager.
type operation func(context.Context, *pool.Manager, call) error

// errRefused marks a mistake in the configuration, with which no address can have been given.
var errRefused = errors.New("invalid network configuration")

func command(do operation) func(*skel.CmdArgs) error {
	return func(args *skel.CmdArgs) error {
		switch err := run(args, do); {
		case errors.Is(err, errRefused):
			return types.NewError(types.ErrInvalidNetworkConfig, err.Error(), "")
		case errors.Is(err, context.DeadlineExceeded):
			return types.NewError(types.ErrTryAgainLater, "OpenStack took too long", err.Error())
		default:
			return err
		}
	}
}

// del succeeds for a configuration that ADD refuses, because a runtime repeats it until it does.
func del(args *skel.CmdArgs) error {
	err := command(release)(args)
	if coded, ok := errors.AsType[*types.Error](err); ok && coded.Code == types.ErrInvalidNetworkConfig {
		fmt.Fprintln(os.Stderr, "nothing to release:", err)
		return nil
	}
	return err
}

func run(args *skel.CmdArgs, do operation) error {
	conf, err := parseConfig(args.StdinData)
	if err != nil {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	credentials, err := cloud.Load(conf.IPAM.Cloud)
	if err != nil {
		// Credentials that an earlier run had may come back, and DEL must wait for them.
		_, unreadable := errors.AsType[*fs.PathError](err)
		if _, unused := os.Stat(lockPath(conf.IPAM.LockDir, conf.IPAM.ID)); unused == nil && (unreadable || errors.Is(err, cloud.ErrNoCredentials)) {
			return err
		}
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	lockFile, err := lock(conf.IPAM.LockDir, conf.IPAM.ID)
	if err != nil {
		return fmt.Errorf("take the lock: %w", err)
	}
	defer lockFile.Close()

	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	client, err := cloud.ConnectFunc(ctx, func() (cloud.Credentials, error) { return credentials, nil })
	if err != nil {
		return err
	}
	c := call{config: conf, args: args}
	// On a shared network, the default would be the network's project, where a member can make no port.
	if login, ok := client.GetAuthResult().(interface {
		ExtractProject() (*tokens.Project, error)
	}); ok {
		if project, _ := login.ExtractProject(); project != nil {
			c.projectID = project.ID
		}
	}
	return noteRun(lockFile, func(quietSince time.Time) error {
		return withManager(ctx, client, conf.IPAM.ID, quietSince, func(pools *pool.Manager) error { return do(ctx, pools, c) })
	})
}
