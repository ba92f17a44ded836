package gate_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool/internal/gate"
)

// queue has a call wait at the gate, and send its name once it is in.
func queue(ctx context.Context, g *gate.Gate, class gate.Class, name string, entered chan<- string) {
	go func() {
		if g.Enter(ctx, class) == nil {
			entered <- name
		}
	}()
	synctest.Wait()
}

func TestLesserClassesLeaveSlotsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, entered := gate.New(8), make(chan string, 30)
		for _, step := range []struct {
			class  gate.Class
			inside int
		}{{gate.Background, 4}, {gate.Waiter, 6}, {gate.Caller, 8}} {
			for range 10 {
				queue(t.Context(), g, step.class, "", entered)
			}
			assert.Len(t, entered, step.inside)
		}
	})
}

func TestUrgentCallsGoFirstAndEqualOnesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, entered := gate.New(1), make(chan string, 4)
		require.NoError(t, g.Enter(t.Context(), gate.Background))
		queue(t.Context(), g, gate.Background, "refill", entered)
		queue(t.Context(), g, gate.Waiter, "first waiter", entered)
		queue(t.Context(), g, gate.Waiter, "second waiter", entered)
		queue(t.Context(), g, gate.Caller, "caller", entered)
		for _, want := range []string{"caller", "first waiter", "second waiter", "refill"} {
			g.Leave()
			assert.Equal(t, want, <-entered)
		}
	})
}

func TestACancelledCallKeepsNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gate.New(1)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		assert.ErrorIs(t, g.Enter(ended, gate.Caller), context.Canceled, "with a slot free")

		require.NoError(t, g.Enter(t.Context(), gate.Caller))
		assert.ErrorIs(t, g.Enter(ended, gate.Caller), context.Canceled, "in line")
		g.Leave()
		assert.NoError(t, g.Enter(t.Context(), gate.Caller))
	})
}

func TestTheLongestPauseHoldsEveryone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := gate.New(4), time.Now()
		g.Pause(3 * time.Second)
		g.Pause(time.Second)
		require.NoError(t, g.Enter(t.Context(), gate.Caller))
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}
