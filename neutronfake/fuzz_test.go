package neutronfake_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
)

// FuzzRequest sends one request to a fake that holds one of everything.
func FuzzRequest(f *testing.F) {
	for _, steps := range contractScripts(f, neutronfake.Release26) {
		for _, s := range steps {
			if strings.HasPrefix(s.want, "2") && s.method != "PLUG" {
				f.Add(s.as == "member", s.method, "v2.0/"+s.path, s.body)
			}
		}
	}
	f.Add(false, "POST", "v3/auth/tokens", `{"auth":{"identity":{"methods":["password"],"password":{"user":{"name":"admin","password":"neutronfake"}}}}}`)
	setUp := generate(f, 0, 0)[:len(generatedSetUp)]

	f.Fuzz(func(t *testing.T, member bool, method, path, body string) {
		p, fake := fakePlayer(t, stockSite(neutronfake.Release26))
		for _, s := range setUp {
			p.play(t, s)
		}
		p.values["a"], p.values["b"], p.values["p"] = p.values["p0"], p.values["p1"], []any{p.values["p0"], p.values["p1"]}
		r, err := http.NewRequest(method, p.admin.Endpoint+p.expand(path), strings.NewReader(p.expand(body)))
		if err != nil {
			t.Skip("not an HTTP request")
		}
		r.Header.Set("X-Auth-Token", p.token(t, map[bool]string{true: "member"}[member]))
		before := fake.Ports()

		response, err := fake.Transport().RoundTrip(r)
		require.NoError(t, err)
		defer response.Body.Close()
		reply, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.True(t, len(reply) == 0 || json.Valid(reply), "not JSON: %s", reply)
		if response.StatusCode >= http.StatusBadRequest {
			require.Equal(t, before, fake.Ports(), "a refused request changed a port")
		}
		for _, collection := range []string{"ports", "networks", "subnets", "trunks", "security-groups", "floatingips", "routers", "subnetpools"} {
			require.Equal(t, "200", p.play(t, step{method: http.MethodGet, path: collection}).outcome())
		}
	})
}
