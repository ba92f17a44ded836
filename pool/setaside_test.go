package pool_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestPortClaimedTwiceIsSetAsideUntilBothAreReleased(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		id := r.acquire("a").Port.ID
		r.store["b"] = pool.Holding{Owner: "b", PortID: id}

		r.restart()

		assert.ElementsMatch(t, []string{"a", "b"}, r.told(pool.EventPortBroken))
		assert.ErrorIs(t, r.ask("a", r.spec).result(), pool.ErrConflict)
		assert.False(t, r.holds("b"))
		_, err := r.FilterHosts(r.ctx(), r.request("a"), []string{r.spec.Host})
		assert.ErrorIs(t, err, pool.ErrConflict)
		r.release("a")
		r.drain(pool.Selector{All: true})
		r.reconcile()
		r.coolDown()
		assert.Equal(t, pool.Counts{SetAside: 1}, r.Stats().Ports)
		assert.Empty(t, r.writes())

		r.release("b")
		r.assertNoLeak()
		assert.Zero(t, r.Stats().Ports.SetAside)
	})
}

func TestOwnerNamedOnTwoPortsHasBothSetAside(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.onDemand()
		for range 2 {
			r.addPort(neutronfake.PortOpts{Name: "a", Description: r.mark()})
		}

		r.start()

		assert.Equal(t, pool.Counts{SetAside: 2}, r.Stats().Ports)
		assert.ErrorIs(t, r.Snapshot().Leases[0].Err, pool.ErrConflict)
		r.release("a")
		r.assertNoLeak()
		r.restart()
		assert.Empty(t, r.Snapshot().Leases)
	})
}
