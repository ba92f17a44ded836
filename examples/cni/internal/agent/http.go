package agent

import (
	"fmt"
	"log"
	"net/http"
	"time"
)

func serve(address, path string, handler http.HandlerFunc) {
	mux := http.NewServeMux()
	mux.Handle("GET "+path, handler)
	log.Fatal((&http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second}).ListenAndServe())
}

func (a *agent) serveReady(w http.ResponseWriter, _ *http.Request) {
	if !a.ready.Load() {
		http.Error(w, "the node is not set up; the log says why", http.StatusServiceUnavailable)
	}
}

// serveMetrics uses no client library, which every run of the plugin would have to load too.
func (a *agent) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	write := func(name, kind, help string, value uint64) {
		fmt.Fprintf(w, "# HELP %[1]s %[2]s\n# TYPE %[1]s %[3]s\n%[1]s %[4]d\n", "portpool_agent_"+name, help, kind, value)
	}
	var ready uint64
	if a.ready.Load() {
		ready = 1
	}
	pods, _ := a.config.Pods().Store.List() // a damaged file is no pod
	write("ready", "gauge", "Whether the node is set up for pods.", ready)
	write("failures_total", "counter", "Attempts to set the node up that failed.", a.failures.Load())
	write("pods", "gauge", "Sandboxes that are plugged.", uint64(len(pods)))
}
