package main

import (
	"fmt"
	"net/http"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
)

type role string

const (
	standby    role = "standby"
	recovering role = "recovering"
	leading    role = "leading"
	stopping   role = "stopping"
)

// healthServer is used instead of the manager's own probes, which withhold the reason.
//
// No probe calls Neutron: a restart cures no outage, and warm pools serve through one.
func healthServer(address string, state func() (role, error)) *manager.Server {
	mux := http.NewServeMux()
	probe := func(path string, passes func(role) bool) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			now, err := state()
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			if !passes(now) {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			if err != nil {
				fmt.Fprintf(w, "%s: %v\n", now, err)
				return
			}
			fmt.Fprintln(w, now)
		})
	}
	probe("/healthz", func(role) bool { return true })
	probe("/readyz", func(now role) bool { return now == standby || now == leading })
	probe("/leader", func(now role) bool { return now == leading })
	return &manager.Server{Name: "health", Server: &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second}}
}
