package neutronapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

type item struct{ ID string }

func page(id string) (*http.Response, error) {
	return reply(200, `{"ports_links": [{"rel": "next", "href": "http://internal.invalid/ports?limit=1&marker=`+id+`"}], "ports": [{"id": "`+id+`"}]}`)
}

func listItems(ctx context.Context, c *Client) ([]item, error) {
	return list[item](ctx, c, "ports", url.Values{"name": {"wanted"}})
}

func TestPagesAreFollowedOnOurOwnEndpoint(t *testing.T) {
	c, s := stubbed(t, func(n int, _ *http.Request) (*http.Response, error) {
		if n < 3 {
			return page(fmt.Sprint("p", n))
		}
		return reply(200, `{"ports": [], "ports_links": [{"rel": "previous", "href": "?marker=p2"}]}`)
	})
	items, err := listItems(t.Context(), c)
	require.NoError(t, err)
	assert.Equal(t, []item{{"p1"}, {"p2"}}, items)
	assert.Equal(t, "http://neutron.invalid/v2.0/ports?limit=1&marker=p2&name=wanted", s.requests[2].URL.String())
}

func TestAListingStartsOverWhenItsMarkerIsDeleted(t *testing.T) {
	c, s := stubbed(t, func(n int, _ *http.Request) (*http.Response, error) {
		switch n {
		case 1:
			return page("p1")
		case 2:
			return reply(404, neutronError("PortNotFound", "Port p1 could not be found."))
		}
		return reply(200, `{"ports": [{"id": "p2"}]}`)
	})
	items, err := listItems(t.Context(), c)
	require.NoError(t, err)
	assert.Equal(t, []item{{"p2"}}, items)
	assert.Equal(t, "name=wanted", s.requests[2].URL.RawQuery)
}

func TestABrokenListingIsAPassingErrorAndNeverAPart(t *testing.T) {
	for name, later := range map[string]answerer{
		"no key":         always(200, `{"networks": []}`),
		"null":           always(200, `{"ports": null}`),
		"cut":            always(200, `{"ports": [{"id": "p2"}`),
		"unclosed":       always(200, `{"ports": [{"id": "p2"}]`),
		"not JSON":       always(200, `<html>`),
		"empty":          always(204, ``),
		"server error":   always(500, ``),
		"marker is lost": always(404, neutronError("PortNotFound", "p1")),
		"link loops":     func(int, *http.Request) (*http.Response, error) { return page("p1") },
	} {
		c, _ := stubbed(t, func(n int, r *http.Request) (*http.Response, error) {
			if !r.URL.Query().Has("marker") {
				return page("p1")
			}
			return later(n, r)
		})
		items, err := listItems(t.Context(), c)
		assert.NoError(t, callError(t, err).Kind, name)
		assert.Empty(t, items, name)
	}
}

func TestManyIDsAreSplitOverShortURLs(t *testing.T) {
	c, s := stubbed(t, func(_ int, r *http.Request) (*http.Response, error) {
		return reply(200, `{"ports": [{"id": "`+strings.Join(r.URL.Query()["id"], `"}, {"id": "`)+`"}]}`)
	})
	ids := make([]string, 250)
	for i := range ids {
		ids[i] = uuid.NewString()
	}
	ports, err := c.PortsByID(t.Context(), ids)
	require.NoError(t, err)
	assert.Len(t, ports, len(ids))
	require.Len(t, s.requests, 3)
	assert.Less(t, len(s.requests[0].URL.String()), 5000)
}

func TestFiltersAreCheckedAgain(t *testing.T) {
	c, _ := stubbed(t, always(200, `{"ports": [
		{"id": "marked", "description": "portpool/v1 id=a driver=test record=held"},
		{"id": "case", "description": "portpool/v1 id=A driver=test record=held"},
		{"id": "space", "description": "portpool/v1 id=a driver=test record=held "},
		{"id": "kuryr", "network_id": "n1", "device_owner": "compute:kuryr", "tags": ["x", "y"]},
		{"id": "tag", "network_id": "n1", "device_owner": "compute:kuryr", "tags": ["X"]},
		{"id": "owner", "network_id": "n1", "device_owner": "compute:nova", "tags": ["x"]},
		{"id": "network", "network_id": "n2", "device_owner": "compute:kuryr", "tags": ["x"]}]}`))
	for want, query := range map[string]pool.Query{
		"marked": {MarkID: "a"},
		"owner":  {Ports: []pool.Handle{{Port: pool.Port{ID: "OWNER"}}}},
		"kuryr":  {Adopt: &pool.Adoption{NetworkIDs: []string{"N1"}, Tags: []string{"x"}}},
	} {
		ports, err := c.Select(t.Context(), query)
		require.NoError(t, err)
		require.Len(t, ports, 1)
		assert.Equal(t, want, ports[0].ID)
	}
}

func TestHostsAreReadFromEveryKindOfSwitchingAgent(t *testing.T) {
	c, _ := stubbed(t, always(200, `{"agents": [
		{"host": "ovn", "alive": false, "agent_type": "OVN Controller agent", "configurations": {"bridge-mappings": "a:br-a, b:br-b"}},
		{"host": "ovn", "alive": true, "agent_type": "OVN Metadata agent", "configurations": {"bridge-mappings": "a:br-a"}},
		{"host": "tunnels", "alive": true, "configurations": {"bridge-mappings": ""}},
		{"host": "ovs", "alive": true, "configurations": {"bridge_mappings": {"a": "br-a"}}},
		{"host": "ovs", "alive": true, "configurations": {"device_mappings": {"c": ["eth1"]}}},
		{"host": "dhcp", "alive": true, "configurations": {"networks": 3}}]}`))
	hosts, err := c.Hosts(t.Context())
	require.NoError(t, err)
	assert.Equal(t, map[string]Host{
		"ovn":     {PhysicalNetworks: []string{"a", "b"}},
		"tunnels": {Alive: true},
		"ovs":     {Alive: true, PhysicalNetworks: []string{"a", "c"}},
	}, hosts)
}

func TestCallersShareALoadButNotItsCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			cache Cache[int]
			loads int
			all   sync.WaitGroup
		)
		load := func(ctx context.Context) (int, error) {
			loads++
			select {
			case <-ctx.Done():
				return 0, ctx.Err()
			case <-time.After(time.Second):
				return 42, nil
			}
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		all.Go(func() {
			_, err := cache.Get(impatient, "key", Recent, load)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
		synctest.Wait()
		for range 10 {
			all.Go(func() {
				value, err := cache.Get(t.Context(), "key", Recent, load)
				assert.NoError(t, err)
				assert.Equal(t, 42, value)
			})
		}
		all.Wait()
		assert.Equal(t, 2, loads)
	})
}

func TestCacheKeepsNoErrorAndNothingForever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cache Cache[int]
		_, err := cache.Get(t.Context(), "failed", AnyAge, func(context.Context) (int, error) { return 0, errors.New("down") })
		require.Error(t, err)
		cache.Put("old", 1)
		time.Sleep(cacheLifetime + time.Second)
		_, recent := cache.Peek("old", Recent)
		assert.False(t, recent)
		cache.Put("new", 2)
		assert.Len(t, cache.entries, 1)
	})
}
