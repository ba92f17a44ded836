package extender

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	extenderv1 "k8s.io/kube-scheduler/extender/v1"
)

const (
	// maxBodyBytes has room for thousands of whole nodes.
	maxBodyBytes = 128 << 20
	// answerWithin is just under the scheduler's default httpTimeout, so that it learns the cause.
	answerWithin  = 4500 * time.Millisecond
	schedulerUser = "system:kube-scheduler"
)

// Handler serves the verbs "filter" and "prioritize". Over TLS it answers only
// a verified client certificate of kube-scheduler.
func (e Extender) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /filter", verb(e.filter))
	mux.Handle("POST /prioritize", verb(e.prioritize))
	return http.MaxBytesHandler(mux, maxBodyBytes)
}

func verb[Result any](answer func(context.Context, extenderv1.ExtenderArgs) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.TLS != nil && (len(r.TLS.VerifiedChains) == 0 || r.TLS.VerifiedChains[0][0].Subject.CommonName != schedulerUser) {
			http.Error(w, "only "+schedulerUser+" may ask", http.StatusForbidden)
			return
		}
		var args extenderv1.ExtenderArgs
		err := json.NewDecoder(r.Body).Decode(&args)
		if err == nil && (args.Pod == nil || args.Nodes == nil && args.NodeNames == nil) {
			err = errors.New("it must have a pod, and nodes or their names")
		}
		if err != nil {
			http.Error(w, "bad request: "+err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), answerWithin)
		defer cancel()
		result, err := answer(ctx, args)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // it fails only if the scheduler has left
	}
}
