package neutronfake_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/portpool/portpool/neutronfake"
)

// BenchmarkScale reports how much more a request costs with 100,000 ports
// stored than with 1,000. The two take turns, so that both meet the same load.
// It calls the handler itself, since a client's own cost would flatter the ratio.
func BenchmarkScale(b *testing.B) {
	sizes := [2]int{1_000, 100_000}
	var fakes [2]fixture
	var ids [2][]string
	for i, size := range sizes {
		fakes[i] = newFixture(b, "10.0.0.0/14", neutronfake.WithCallLogLimit(1))
		for n := range size {
			ids[i] = append(ids[i], fakes[i].addPort(neutronfake.PortOpts{Description: "pool", Host: fmt.Sprint("node-", n/50)}).ID)
		}
	}
	timed := func(f fixture, method, path, body string) (time.Duration, string) {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/v2.0/"+path, strings.NewReader(body))
		start := time.Now()
		f.ServeHTTP(w, r)
		took := time.Since(start)
		if w.Code >= http.StatusBadRequest {
			b.Fatal(w.Body)
		}
		return took, w.Body.String()
	}

	for _, request := range []struct {
		name string
		send func(f fixture, id string) time.Duration
	}{
		{"create", func(f fixture, _ string) time.Duration {
			took, reply := timed(f, http.MethodPost, "ports",
				`{"port":{"network_id":"`+f.network.ID+`","description":"pool","binding:host_id":"node-1"}}`)
			timed(f, http.MethodDelete, "ports/"+strings.TrimPrefix(reply, `{"port":{"id":"`)[:len(missingID)], "")
			return took
		}},
		{"read", func(f fixture, id string) time.Duration {
			took, _ := timed(f, http.MethodGet, "ports/"+id, "")
			return took
		}},
		{"list-host", func(f fixture, _ string) time.Duration {
			took, _ := timed(f, http.MethodGet, "ports?description=pool&binding:host_id=node-2", "")
			return took
		}},
	} {
		b.Run(request.name, func(b *testing.B) {
			var total [2]time.Duration
			for n := 0; b.Loop(); n++ {
				for i, f := range fakes {
					total[i] += request.send(f, ids[i][n*7919%sizes[i]])
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(total[0].Nanoseconds())/float64(b.N), "ns/1k")
			b.ReportMetric(float64(total[1].Nanoseconds())/float64(b.N), "ns/100k")
			b.ReportMetric(float64(total[1])/float64(total[0]), "ratio")
		})
	}
}

func BenchmarkStartAndSeed(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		fake := neutronfake.New()
		fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/16"}})
		fake.Client()
		fake.Close()
	}
}
