package pooltest_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooltest"
)

// flawed has only the required methods, and breaks the promise that the named check is about.
type flawed struct {
	pool.Backend
	check string
}

func (f flawed) Resolve(ctx context.Context, spec pool.Spec) (pool.Target, error) {
	target, err := f.Backend.Resolve(ctx, spec)
	if f.check == "ResolveFillsInDefaults" {
		target.Spec.ProjectID = ""
	}
	return target, err
}

func (f flawed) List(ctx context.Context, query pool.Query) ([]pool.Observation, error) {
	if f.check == "QueriesSelectNoMoreThanAsked" {
		query.MarkID = strings.ToLower(query.MarkID)
	}
	ports, err := f.Backend.List(ctx, query)
	if f.check == "ConcurrentCreatesGiveDistinctPortsThatAreAllListed" {
		ports = ports[:min(len(ports), 2)]
	}
	if f.check == "WhatCannotBeResetIsReported" && len(ports) > 0 {
		ports[0].Spoiled = ""
	}
	return ports, err
}

func (f flawed) Create(ctx context.Context, order pool.Order) ([]pool.Observation, error) {
	made, err := f.Backend.Create(ctx, order)
	if f.check == "ALostCreateIsUnknownAndNotReplayed" && err != nil {
		return f.Backend.Create(ctx, order)
	}
	return made, err
}

func (f flawed) Update(ctx context.Context, port pool.Handle, change pool.Change) error {
	err := f.Backend.Update(ctx, port, change)
	if f.check == "OnlyAMissingPortIsGone" && errors.Is(err, pool.ErrNotFound) {
		return pool.ErrPortGone
	}
	return err
}

func (f flawed) Delete(ctx context.Context, ports []pool.Handle) ([]string, error) {
	gone, err := f.Backend.Delete(ctx, ports)
	if f.check == "DeleteMayBeRepeated" && len(gone) > 1 {
		gone = gone[1:]
	}
	return gone, err
}

const flawVariable = "POOLTEST_FLAW"

func TestAMinimalBackendPassesAndLeavesNoPort(t *testing.T) {
	fake := neutronfake.Start(t)
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/29"}})
	pooltest.Run(t, drivertest.OnFake(fake, pooltest.Fixture{
		NewBackend: func() (pool.Backend, error) {
			backend, err := neutron.NewBackend(fake.Client())
			return flawed{backend, os.Getenv(flawVariable)}, err
		},
		Spec: pool.Spec{Host: "node-1", NetworkID: network.ID},
	}))
	for _, port := range fake.NetworkPorts(network.ID) {
		assert.Equal(t, "network:router_interface", port.DeviceOwner, "only the floating IP's router is left")
	}
}

func TestAFlawedBackendFails(t *testing.T) {
	for _, check := range []string{
		"ResolveFillsInDefaults", "ConcurrentCreatesGiveDistinctPortsThatAreAllListed", "ALostCreateIsUnknownAndNotReplayed",
		"QueriesSelectNoMoreThanAsked", "WhatCannotBeResetIsReported", "OnlyAMissingPortIsGone", "DeleteMayBeRepeated",
	} {
		assertFails(t, "TestAMinimalBackendPassesAndLeavesNoPort/"+check, check)
	}
}

// A failing subtest fails its parent, so a flawed run gets a process of its own.
func assertFails(t *testing.T, test, flaw string) {
	t.Helper()
	run := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+test)
	run.Env = append(os.Environ(), flawVariable+"="+flaw)
	output, err := run.CombinedOutput()
	assert.Error(t, err, flaw)
	assert.Contains(t, string(output), "--- FAIL: "+test, flaw)
}
