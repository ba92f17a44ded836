package timers_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool/internal/timers"
)

func at(seconds int) time.Time { return time.Unix(int64(1000+seconds), 0) }

func fireAll(h *timers.Heap[int], now time.Time) (fired []int) {
	for value, ok := h.Fire(now); ok; value, ok = h.Fire(now) {
		fired = append(fired, value)
	}
	return fired
}

func TestATimerFiresOnceAndNotEarly(t *testing.T) {
	var h timers.Heap[int]
	timer := &timers.Timer[int]{Value: 7}
	assert.Zero(t, h.Next())
	h.Set(timer, at(2))
	assert.Equal(t, at(2), h.Next())
	assert.Empty(t, fireAll(&h, at(1)))
	assert.True(t, timer.Pending())
	assert.Equal(t, []int{7}, fireAll(&h, at(2)))
	assert.False(t, timer.Pending())
}

func TestSetByOnlyBringsATimerForward(t *testing.T) {
	var h timers.Heap[int]
	timer := &timers.Timer[int]{}
	for _, step := range []struct{ by, want int }{{5, 5}, {9, 5}, {3, 3}} {
		h.SetBy(timer, at(step.by))
		assert.Equal(t, at(step.want), h.Next())
	}
}

func TestTimersFireByTimeAndThenInTheOrderTheyWereSet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var h timers.Heap[int]
	all, due := make([]timers.Timer[int], 100), map[int]int{}
	var want []int
	for range 1000 {
		i := random.IntN(len(all))
		all[i].Value = i
		want = slices.DeleteFunc(want, func(other int) bool { return other == i })
		if random.IntN(4) == 0 {
			h.Stop(&all[i])
			continue
		}
		due[i], want = random.IntN(10), append(want, i)
		h.Set(&all[i], at(due[i]))
	}
	slices.SortStableFunc(want, func(a, b int) int { return due[a] - due[b] })
	require.NotEmpty(t, want)
	assert.Equal(t, want, fireAll(&h, at(10)))
}

func TestEarlierTakesTheZeroTimeAsNever(t *testing.T) {
	for _, pair := range [][2]time.Time{{at(1), at(2)}, {at(2), at(1)}, {at(1), {}}, {{}, at(1)}} {
		assert.Equal(t, at(1), timers.Earlier(pair[0], pair[1]))
	}
	assert.Zero(t, timers.Earlier(time.Time{}, time.Time{}))
}
