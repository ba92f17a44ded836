package pooltest_test

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/multi"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooltest"
)

// wrapper changes nothing. Each type below breaks one optional interface.
type wrapper struct{ pool.Backend }

func (w wrapper) Unwrap() pool.Backend { return w.Backend }

type attachesNothing struct{ wrapper }

func (attachesNothing) Attach(_ context.Context, _ pool.Target, ports []pool.Observation) ([]pool.Observation, error) {
	return ports, nil
}

type movesNothing struct{ wrapper }

func (movesNothing) Bind(_ context.Context, port pool.Handle, move pool.Move) (pool.Observation, error) {
	port.Spec.Host = move.Host
	return pool.Observation{Handle: port}, nil
}

type countsOnce struct {
	wrapper
	subnetID string
}

func (c countsOnce) FreeAddresses(context.Context, string) (map[string]int, error) {
	return map[string]int{c.subnetID: 253}, nil
}

type reachesAll struct{ wrapper }

func (reachesAll) Survey(context.Context, pool.Spec, []string) ([]pool.Site, error) {
	return []pool.Site{{Reaches: pool.VerdictYes}, {}}, nil
}

type misroutes struct{ wrapper }

func (misroutes) DriverFor(context.Context, string) (string, error) { return "other", nil }
func (misroutes) Pooled(string) bool                                { return true }

type omitsADriver struct{ misroutes }

func (omitsADriver) DriverFor(context.Context, string) (string, error) { return nested.Name, nil }
func (omitsADriver) Drivers() []string                                 { return nil }

type editsPages struct {
	wrapper
	edit func(pool.PageQuery, *pool.Page)
}

func (e editsPages) ListPage(ctx context.Context, query pool.PageQuery) (pool.Page, error) {
	page, err := pool.AbilitiesOf(e.Backend).Pager.ListPage(ctx, query)
	e.edit(query, &page)
	return page, err
}

type ignoresAddresses struct{ wrapper }

func (i ignoresAddresses) Create(ctx context.Context, order pool.Order) ([]pool.Observation, error) {
	order.Addresses = nil
	return i.Backend.Create(ctx, order)
}

type ignoresAttributes struct{ wrapper }

func (i ignoresAttributes) Update(ctx context.Context, port pool.Handle, change pool.Change) error {
	change.Attributes = nil
	return i.Backend.Update(ctx, port, change)
}

type brokenAbility struct {
	check   string
	backend pool.Backend
}

func brokenAbilities(w wrapper, subnetID string) map[string]brokenAbility {
	return map[string]brokenAbility{
		"Attacher":            {"AttachMayBeRepeated", attachesNothing{w}},
		"Binder":              {"BindMovesTheSamePort", movesNothing{w}},
		"AddressCounter":      {"FreeAddressesAreCountedAfresh", countsOnce{w, subnetID}},
		"Surveyor":            {"SurveyAnswersForEachHost", reachesAll{w}},
		"Dispatcher":          {"RouteAgreesWithResolve", misroutes{w}},
		"Dispatcher, drivers": {"RouteAgreesWithResolve", omitsADriver{misroutes{w}}},
		"Pager, empty":        {"PagesHoldEveryPort", editsPages{w, func(_ pool.PageQuery, p *pool.Page) { *p = pool.Page{} }}},
		"Pager, short":        {"PagesHoldEveryPort", editsPages{w, func(_ pool.PageQuery, p *pool.Page) { p.Next = "" }}},
		"Pager, too narrow": {"PagesHoldEveryPort", editsPages{w, func(q pool.PageQuery, p *pool.Page) {
			if q.MadeFor != nil {
				p.Ports = nil
			}
		}}},
		"Customizer, addresses":  {"ChosenAddressesAreGivenOnce", ignoresAddresses{w}},
		"Customizer, attributes": {"AttributesAreWrittenAndReset", ignoresAttributes{w}},
	}
}

func TestAWrapperOfEveryAbilityPasses(t *testing.T) {
	fake := neutronfake.Start(t)
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	pooltest.Run(t, pooltest.Fixture{
		NewBackend: func() (pool.Backend, error) {
			subports, err := nested.NewBackend(fake.Client())
			require.NoError(t, err)
			all, err := multi.NewBackend(multi.Routes{Backends: map[string]pool.Backend{nested.Name: wrapper{subports}}})
			if broken, ok := brokenAbilities(wrapper{all}, network.Subnets[0].ID)[os.Getenv(flawVariable)]; ok {
				return broken.backend, err
			}
			return wrapper{all}, err
		},
		Spec:      pool.Spec{Host: fake.AddVM(neutronfake.VMOpts{}).IP.String(), NetworkID: network.ID},
		OtherHost: fake.AddVM(neutronfake.VMOpts{}).IP.String(),
	})
}

func TestABackendThatBreaksOneAbilityFails(t *testing.T) {
	for flaw, broken := range brokenAbilities(wrapper{}, "") {
		assertFails(t, "TestAWrapperOfEveryAbilityPasses/"+broken.check, flaw)
	}
}
