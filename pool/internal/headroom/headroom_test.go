package headroom_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/portpool/portpool/pool/internal/headroom"
)

var (
	now    = time.Unix(1000, 0)
	onlyA  = headroom.Source{Network: "net", Subnets: []string{"a"}}
	both   = headroom.Source{Network: "net", Subnets: []string{"a", "b"}}
	either = headroom.Source{Network: "net", Subnets: []string{"a", "b"}, AnyOne: true}
)

func count(b *headroom.Book, free map[string]int) *headroom.Book {
	b.BeginCount("net", now)
	b.EndCount("net", free, now)
	return b
}

func TestFreeIsWhatTheTightestSubnetIsSureToHave(t *testing.T) {
	for name, c := range map[string]struct {
		source headroom.Source
		free   map[string]int
		want   int
	}{
		"dual stack":                     {both, map[string]int{"a": 5, "b": math.MaxInt}, 5},
		"one of a pair is full":          {both, map[string]int{"a": 0, "b": 9}, 0},
		"Neutron may pick the smaller":   {either, map[string]int{"a": 5, "b": 9}, 5},
		"Neutron passes over a full one": {either, map[string]int{"a": 0, "b": 9}, 9},
		"one was not counted":            {either, map[string]int{"a": 5}, 0},
		"the count failed":               {onlyA, nil, 0},
	} {
		assert.Equal(t, c.want, count(&headroom.Book{}, c.free).Free(c.source), name)
	}
}

func TestOnlyARecentCountOfPlentyIsTrusted(t *testing.T) {
	var b headroom.Book
	assert.True(t, b.NeedsCount(onlyA, now))
	assert.False(t, b.NeedsCount(headroom.Source{Network: "net"}, now), "there is nothing to count")
	assert.True(t, count(&b, map[string]int{"a": 200}).NeedsCount(onlyA, now))
	assert.False(t, count(&b, map[string]int{"a": 5000}).NeedsCount(onlyA, now))
	assert.True(t, b.NeedsCount(onlyA, now.Add(2*time.Minute)))
}

func TestACountAllowsForCreatesThatItMayHaveMissed(t *testing.T) {
	var b headroom.Book
	b.Charge(onlyA, 3, now)
	b.BeginCount("net", now)
	b.Discharge(onlyA, 3)
	b.Charge(onlyA, 4, now)
	b.BeginCount("net", now) // it shares the first one's answer
	for range 2 {
		b.EndCount("net", map[string]int{"a": 20}, now)
		assert.Equal(t, 13, b.Free(onlyA))
	}
	b.Discharge(onlyA, 4)
	assert.Equal(t, 13, b.Free(onlyA))
	assert.Equal(t, 15, count(&b, map[string]int{"a": 15}).Free(onlyA))
}

func TestOnlyABulkOnTheLastAddressesCrowdsASubnet(t *testing.T) {
	b := count(&headroom.Book{}, map[string]int{"a": 3})
	b.Charge(onlyA, 2, now)
	assert.False(t, b.IsCrowded(onlyA))
	b.Charge(onlyA, 1, now)
	assert.True(t, b.IsCrowded(both))
	b.Discharge(onlyA, 2)
	assert.False(t, b.IsCrowded(onlyA))
}

func TestAddressesThatAnOverrunCouldNotGetAreNeverCountedAgain(t *testing.T) {
	b := count(&headroom.Book{}, map[string]int{"a": 10, "b": 50})
	assert.Equal(t, both.Subnets, b.Full(both), "it could be either")
	b.Charge(both, 4, now)
	b.Discharge(both, 4)
	b.Overran(both, 4)
	assert.Equal(t, []string{"a"}, b.Full(both))
	assert.Equal(t, 2, count(b, map[string]int{"a": 12, "b": 50}).Free(both))
}

func TestANetworkIsForgottenOnlyOnceItIsOldAndIdle(t *testing.T) {
	b := count(&headroom.Book{}, map[string]int{"a": 10})
	b.Charge(onlyA, 1, now)
	b.ForgetUnused(now.Add(2 * time.Hour))
	b.Discharge(onlyA, 1)
	b.ForgetUnused(now.Add(time.Minute))
	assert.Equal(t, 9, b.Free(onlyA))
	b.ForgetUnused(now.Add(2 * time.Hour))
	assert.Zero(t, b.Free(onlyA))
}
