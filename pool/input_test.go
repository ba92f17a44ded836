package pool_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestInvalidConfigNamesAllItsFaults(t *testing.T) {
	cfg := pool.Config{
		ID: "two words", Min: -1, Max: -1, Batch: 0, CoolDown: -time.Second, IdleTTL: -time.Second,
		IdleBudget: -1, MaxCalls: -1, CallTimeout: -time.Second, Tags: []string{""}, Adopt: &pool.Adoption{},
	}

	_, err := neutron.New(neutronfake.Start(t).Client(), cfg)

	require.ErrorIs(t, err, pool.ErrInvalid)
	for field := range strings.FieldsSeq("ID Min Max Batch CoolDown IdleTTL IdleBudget MaxCalls CallTimeout Tags Held NetworkIDs") {
		assert.ErrorContains(t, err, field)
	}
}

func TestContradictorySettingsAreRefused(t *testing.T) {
	client := neutronfake.Start(t).Client()
	for name, change := range map[string]func(*pool.Config){
		"no ID":              func(c *pool.Config) { c.ID = "" },
		"long ID":            func(c *pool.Config) { c.ID = strings.Repeat("x", 129) },
		"Max below Min":      func(c *pool.Config) { c.Max = c.Min - 1 },
		"huge Batch":         func(c *pool.Config) { c.Batch = 501 },
		"Adopt without Held": func(c *pool.Config) { c.Adopt = &pool.Adoption{NetworkIDs: []string{missingID}} },
	} {
		cfg := pool.DefaultConfig("test")
		change(&cfg)
		_, err := neutron.New(client, cfg)
		assert.ErrorIs(t, err, pool.ErrInvalid, name)
	}
	_, err := pool.New(nil, pool.DefaultConfig("test"))
	assert.ErrorIs(t, err, pool.ErrInvalid)
}

// refusingBadInput checks that what test tries never reaches Neutron.
func refusingBadInput(t *testing.T, test func(*testing.T, *rig)) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("holder")
		r.settle()
		r.fake.ResetCalls()

		test(t, r)

		r.settle()
		assert.Empty(t, r.fake.Calls())
		r.assertHolds(lease)
	})
}

func TestBadOwnerIsRefusedBeforeAnyCall(t *testing.T) {
	refusingBadInput(t, func(t *testing.T, r *rig) {
		for _, owner := range []string{"", "  ", pool.IdleName, strings.Repeat("x", 256), "pod-😀", "a\nb", "a\x00", "\xff"} {
			_, bindErr := r.Bind(r.ctx(), owner, pool.Placement{})
			for _, err := range []error{
				r.ask(owner, r.spec).result(), r.try(owner), r.Release(r.ctx(), owner),
				r.SetSecurityGroups(r.ctx(), owner, nil), bindErr,
			} {
				assert.ErrorIs(t, err, pool.ErrInvalid, "%q", owner)
			}
		}
	})
}

func TestBadSpecIsRefusedBeforeAnyCall(t *testing.T) {
	refusingBadInput(t, func(t *testing.T, r *rig) {
		for name, change := range map[string]func(*pool.Spec){
			"no network":      func(s *pool.Spec) { s.NetworkID = "" },
			"blank host":      func(s *pool.Spec) { s.Host = " " },
			"empty subnet":    func(s *pool.Spec) { s.SubnetIDs = []string{""} },
			"empty group":     func(s *pool.Spec) { s.SecurityGroupIDs = []string{r.group, ""} },
			"unsplit list":    func(s *pool.Spec) { s.SecurityGroupIDs = []string{r.group + "," + r.group} },
			"too many groups": func(s *pool.Spec) { s.SecurityGroupIDs = numbered("group", 257) },
			"groups but off":  func(s *pool.Spec) { s.Security = pool.SecurityOff },
			"unknown mode":    func(s *pool.Spec) { s.SecurityGroupIDs, s.Security = nil, 9 },
		} {
			spec := r.spec
			change(&spec)
			assert.ErrorIs(t, r.ask("a", spec).result(), pool.ErrInvalid, name)
			assert.ErrorIs(t, r.Prewarm(r.ctx(), spec, 1), pool.ErrInvalid, name)
		}
	})
}

func TestBadArgumentsAreRefusedBeforeAnyCall(t *testing.T) {
	refusingBadInput(t, func(t *testing.T, r *rig) {
		ctx := r.ctx()
		bind := func(to pool.Placement) error {
			_, err := r.Bind(ctx, "holder", to)
			return err
		}
		_, pruneErr := r.Prune(ctx, nil)
		_, filterErr := r.FilterHosts(ctx, r.request(""), []string{"node-1", ""})
		for name, err := range map[string]error{
			"empty selector":      r.Drain(ctx, pool.Selector{}),
			"negative count":      r.Prewarm(ctx, r.spec, -1),
			"huge count":          r.Prewarm(ctx, r.spec, 65537),
			"empty group":         r.SetSecurityGroups(ctx, "holder", []string{""}),
			"PortID without Held": r.submit(pool.Request{Owner: "a", PortID: missingID}).result(),
			"profile is a list":   bind(pool.Placement{Host: "node-1", Profile: json.RawMessage(`[1]`)}),
			"blank host":          bind(pool.Placement{Host: " "}),
			"nil callback":        pruneErr,
			"empty candidate":     filterErr,
			"second Start":        r.Start(ctx),
		} {
			assert.ErrorIs(t, err, pool.ErrInvalid, name)
		}
	})
}

func TestEndedContextTakesNoPort(t *testing.T) {
	refusingBadInput(t, func(t *testing.T, r *rig) {
		_, err := r.Acquire(r.within(0), r.request("a"))

		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.False(t, r.holds("a"))
	})
}

func TestPrewarmAboveMaxIsRefused(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.cfg.Max = 6
		r.start()

		assert.ErrorIs(t, r.Prewarm(r.ctx(), r.spec, 7), pool.ErrInvalid)
		assert.Empty(t, r.ports())
	})
}

// misnamed is a Backend whose driver name would not survive in a mark.
type misnamed struct{ pool.Backend }

func (b misnamed) Resolve(ctx context.Context, spec pool.Spec) (pool.Target, error) {
	target, err := b.Backend.Resolve(ctx, spec)
	target.Driver = "My Driver"
	return target, err
}

func TestBackendWithABadDriverNameMakesNoPort(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		backend, err := neutron.NewBackend(r.client)
		require.NoError(t, err)
		r.Manager, err = pool.New(misnamed{backend}, r.cfg)
		require.NoError(t, err)
		r.run()

		assert.ErrorIs(t, r.ask("a", r.spec).result(), pool.ErrInvalid)
		assert.Empty(t, r.ports())
	})
}

func TestUnusualOwnersStayTextAcrossARestart(t *testing.T) {
	onBareMetal(t, func(_ *testing.T, r *rig) {
		r.start()
		leases := r.acquireAll(`a&name=b?c#d/../%2F "e"`, " padded ", "padded", "PADDED", "Available-Port", "端口", strings.Repeat("x", 255))

		r.restart()

		r.assertHolds(leases...)
	})
}
