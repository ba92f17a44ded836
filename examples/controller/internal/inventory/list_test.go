package inventory_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/controller/internal/inventory"
)

func TestAListingTakesOnlyItsPositionFromALink(t *testing.T) {
	inner := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request went to the link's host") }))
	defer inner.Close()
	link := `"security_groups_links": [{"rel": "next", "href": "` + inner.URL + `/v2.0/security-groups?marker=a&limit=1"}]`
	var second string
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("marker") == "" {
			fmt.Fprint(w, `{"security_groups": [{"id": "a"}], `+link+`}`)
			return
		}
		assert.Equal(t, "limit=1&marker=a&name=web", r.URL.RawQuery)
		fmt.Fprint(w, second)
	}))
	defer front.Close()
	list := func() ([]struct{ ID string }, error) {
		client := &gophercloud.ServiceClient{ProviderClient: &gophercloud.ProviderClient{}, Endpoint: front.URL + "/"}
		return inventory.List[struct{ ID string }](t.Context(), client, "security-groups", url.Values{"name": {"web"}})
	}

	second = `{"security_groups": [{"id": "b"}]}`
	found, err := list()
	require.NoError(t, err)
	assert.Equal(t, []struct{ ID string }{{"a"}, {"b"}}, found)
	for _, second = range []string{`{}`, `<html>`, `{"security_groups": [], ` + link + `}`} {
		_, err = list()
		assert.Error(t, err, second)
	}
}
