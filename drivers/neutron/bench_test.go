package neutron_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// cannedPorts answers port listings from memory, so that the fake's own work is not timed.
type cannedPorts struct {
	http.RoundTripper
	reply []byte
}

func (c cannedPorts) RoundTrip(r *http.Request) (*http.Response, error) {
	if !strings.HasSuffix(r.URL.Path, "/ports") {
		return c.RoundTripper.RoundTrip(r)
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(c.reply))}, nil
}

// BenchmarkList shows that a listing's cost per port does not grow with the deployment.
func BenchmarkList(b *testing.B) {
	for _, count := range []int{1_750, 17_500, 175_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			s := newSite(b, neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/8"}})
			ports := make([]string, count)
			for i := range ports {
				ports[i] = fmt.Sprintf(`{"id": "00000000-0000-4000-8000-%012x", "name": "default/pod-%[1]d/eth0", "description": %q,
					"project_id": %q, "network_id": %q, "status": "ACTIVE", "mac_address": "fa:16:3e:00:00:01", "device_owner": "compute:kuryr",
					"fixed_ips": [{"subnet_id": %q, "ip_address": "10.%d.%d.%d"}], "security_groups": ["%[4]s"], "port_security_enabled": true,
					"binding:host_id": "node-%[9]d", "binding:vif_type": "ovs", "binding:vif_details": {"port_filter": true}, "binding:profile": {}}`,
					i, mark(pool.RecordNames), s.network.ProjectID, s.network.ID, s.network.Subnets[0].ID, i>>16, i>>8&255, i&255, i/35)
			}
			client := s.Client()
			client.HTTPClient.Transport = cannedPorts{s.Transport(), []byte(`{"ports": [` + strings.Join(ports, ",") + `]}`)}
			s.backend = newBackend(b, client)
			b.ReportAllocs()
			for b.Loop() {
				listed := s.list(pool.Query{MarkID: deployment})
				require.Len(b, listed, count)
				require.NoError(b, listed[0].Defect)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/port")
		})
	}
}
