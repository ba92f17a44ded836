package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// site is a project member's network on the fake. Make it inside a synctest bubble.
type site struct {
	*neutronfake.Server
	t        *testing.T
	spec     pool.Spec
	lockFile *os.File
}

func newSite(t *testing.T) site {
	fake := neutronfake.Start(t, neutronfake.WithLatency(neutronfake.LabLatency()))
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	lockFile, err := lock(t.TempDir(), "node-1")
	require.NoError(t, err)
	t.Cleanup(func() { lockFile.Close() })
	return site{fake, t, pool.Spec{SubnetIDs: []string{network.Subnets[0].ID}}, lockFile}
}

func (s site) run(call func(*pool.Manager) error) {
	require.NoError(s.t, noteRun(s.lockFile, func(quietSince time.Time) error {
		return withManager(s.t.Context(), s.MemberClient(neutronfake.DefaultProjectID), "node-1", quietSince, call)
	}))
}

func (s site) add(owner string) (portID string) {
	s.run(func(pools *pool.Manager) error {
		lease, err := pools.Acquire(s.t.Context(), pool.Request{Owner: owner, Spec: s.spec})
		portID = lease.Port.ID
		return err
	})
	return portID
}

// call is for the network "storage", about an attachment such as "web/eth0". It lists the containers that GC must spare.
func (s site) call(attachment string, valid ...string) call {
	list := []types.GCAttachment{}
	for _, container := range valid {
		list = append(list, types.GCAttachment{ContainerID: container, IfName: "eth0"})
	}
	text, err := json.Marshal(map[string]any{"cni.dev/valid-attachments": list})
	require.NoError(s.t, err)
	container, ifName, _ := strings.Cut(attachment, "/")
	return call{config: &config{Name: "storage", IPAM: ipam{Subnets: s.spec.SubnetIDs}}, args: &skel.CmdArgs{ContainerID: container, IfName: ifName, StdinData: text}}
}

func (s site) del(attachment string) {
	s.run(func(pools *pool.Manager) error { return release(s.t.Context(), pools, s.call(attachment)) })
}

func TestRunsOfOneCallEachReusePorts(t *testing.T) {
	coolDown := pool.DefaultConfig("").CoolDown
	for _, pause := range []time.Duration{30 * time.Second, 3 * time.Second, 0} {
		t.Run(fmt.Sprint(pause, " apart"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t)
				released := map[string]time.Time{}
				for i := range 40 {
					owner, began := fmt.Sprint("container-", i, "/eth0"), time.Now()
					port := s.add(owner)
					assert.Greater(t, time.Since(released[port]), coolDown, "%s got a port that had not rested", owner)
					if pause > coolDown {
						assert.Less(t, time.Since(began), coolDown/2, "%s sat out a cool-down that was over", owner)
					}
					time.Sleep(pause)
					released[port] = time.Now()
					s.del(owner)
					time.Sleep(pause)
				}
				s.Wait()
				t.Logf("%d ports, of which %d were used", len(s.Ports()), len(released))
				assert.LessOrEqual(t, len(s.Ports()), map[bool]int{true: 15, false: 25}[pause > coolDown])
				if pause > coolDown {
					assert.LessOrEqual(t, len(released), 15, "rested ports are not reused")
				}
			})
		})
	}
}

func TestLeasesOutliveTheirRunUntilCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		kept, lost := s.add("kept/eth0"), s.add("lost/eth0")
		assert.NotEqual(t, kept, lost)
		assert.Equal(t, kept, s.add("kept/eth0"))

		s.add("storage:named/eth0")
		s.add("backup:on-the-same-subnet/eth0")
		elsewhere := s
		elsewhere.spec.SubnetIDs = []string{s.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.1.0.0/24"}}).Subnets[0].ID}
		elsewhere.add("unnamed/eth0")

		s.run(func(pools *pool.Manager) error { return gc(t.Context(), pools, s.call("", "kept")) })
		s.run(func(pools *pool.Manager) error {
			assert.ErrorContains(t, check(t.Context(), pools, s.call("lost/eth0")), "has no port")
			assert.Error(t, check(t.Context(), pools, s.call("named/eth0")))
			assert.Len(t, pools.Snapshot().Leases, 3, "other networks keep theirs")
			return check(t.Context(), pools, s.call("kept/eth0"))
		})
	})
}

func TestGCAfterARebootBelievesOnlyAListWithContainers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		for i := range 13 {
			s.add(fmt.Sprint(i, "/eth0"))
		}
		s.run(func(pools *pool.Manager) error {
			assert.ErrorIs(t, gc(t.Context(), pools, s.call("")), pool.ErrNotReady)
			assert.Len(t, pools.Snapshot().Leases, 13)
			assert.NoError(t, gc(t.Context(), pools, s.call("", "12")))
			assert.Len(t, pools.Snapshot().Leases, 1)
			return check(t.Context(), pools, s.call("12/eth0"))
		})
	})
}

func TestRunAfterAKilledOneLeavesItsPortsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.add("first/eth0")
		s.del("first/eth0")
		time.Sleep(time.Minute)
		require.NoError(t, os.WriteFile(s.lockFile.Name(), []byte(killedNote), 0o600))
		before := s.Ports()
		for _, owner := range []string{"next/eth0", "after that/eth0"} {
			id := s.add(owner)
			assert.False(t, slices.ContainsFunc(before, func(p neutronfake.Port) bool { return p.ID == id }), "the killed run's name may yet land on it")
			time.Sleep(15 * time.Second)
		}
	})
}
