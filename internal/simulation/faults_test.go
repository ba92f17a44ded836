package simulation

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/portpool/portpool/neutronfake"
)

// maxRequests is far above what any seed needs.
const maxRequests = 10_000

// weather decides how Neutron and the network misbehave.
type weather struct {
	dice      dice
	killsLeft int
	// downUntil ends an outage, in which every request is refused.
	downUntil time.Time
	requests  int
}

// decideFault sees each request as it arrives.
func (w *world) decideFault(call neutronfake.Call) *neutronfake.Fault {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count("requests")
	if w.weather.requests++; w.weather.requests > maxRequests {
		w.violate(runaway, "more than %d", maxRequests)
		w.abort()
	}
	write := call.Method != http.MethodGet
	if write {
		w.logf("request", "%s %s %s", call.Method, call.Path, requestBody(call))
		w.checkWrite(call)
	}
	if !w.storm {
		return nil
	}
	fault := w.rollFault(write)
	if fault != nil {
		w.count("faults")
		w.logf("fault", "%s %s %v", call.Op, call.ID, faultText(*fault))
		if write && fault.Effect == neutronfake.AppliedLate {
			w.count("late writes")
		}
	}
	return fault
}

func (w *world) rollFault(write bool) *neutronfake.Fault {
	d := w.weather.dice
	faultRate, killRate := w.faultRate/3, 0.01
	if write {
		faultRate, killRate = w.faultRate, 0.06
	}
	switch {
	case w.weather.killsLeft > 0 && d.chance(killRate):
		w.weather.killsLeft--
		w.kill()
		return &neutronfake.Fault{
			Reply: neutronfake.DropConnection, Effect: pick(d, neutronfake.NotApplied, neutronfake.AppliedLate, neutronfake.AppliedLate),
			Delay: pick(d, 0, d.upTo(longestDelay)),
		}
	case time.Now().Before(w.weather.downUntil):
		return &neutronfake.Fault{Status: http.StatusServiceUnavailable}
	case !d.chance(faultRate):
		return nil
	case d.chance(0.03):
		w.weather.downUntil = time.Now().Add(d.upTo(5 * time.Second))
		return nil
	}
	return randomFault(d, longestDelay)
}

// randomFault takes effect within longestDelay, or never.
func randomFault(d dice, longestDelay time.Duration) *neutronfake.Fault {
	switch {
	case d.chance(0.2):
		// These two promise that nothing was done.
		return &neutronfake.Fault{
			Status: pick(d, http.StatusTooManyRequests, http.StatusServiceUnavailable), RetryAfter: pick(d, 0, 0, time.Second),
		}
	case d.chance(0.15):
		return &neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: d.upTo(longestDelay)}
	}
	fault := &neutronfake.Fault{
		Effect: pick(d, neutronfake.NotApplied, neutronfake.Applied, neutronfake.PartlyApplied, neutronfake.AppliedLate, neutronfake.AppliedLate),
		Reply:  pick(d, neutronfake.ErrorReply, neutronfake.ErrorReply, neutronfake.DropConnection, neutronfake.DropConnection, neutronfake.Hang),
		Status: pick(d, http.StatusInternalServerError, http.StatusBadGateway, http.StatusGatewayTimeout),
	}
	if fault.Effect == neutronfake.AppliedLate {
		fault.Delay = d.upTo(longestDelay)
	}
	return fault
}

// wire sees each reply, and holds some back, so that they are stale when they arrive.
type wire struct {
	*world
	next http.RoundTripper
}

func (w wire) RoundTrip(r *http.Request) (*http.Response, error) {
	sent := time.Since(epoch).Seconds()
	reply, err := w.next.RoundTrip(r)

	w.mu.Lock()
	defer w.mu.Unlock()
	if d := w.weather.dice; err == nil && w.storm && d.chance(w.faultRate/2) {
		delay := time.NewTimer(d.upTo(longestDelay / 2))
		w.logf("fault", "the reply to %s %s is held back", r.Method, r.URL.Path)
		w.blocking(func() {
			select {
			case <-delay.C:
			case <-r.Context().Done():
				reply, err = nil, r.Context().Err()
			}
		})
	}
	if err != nil {
		w.logf("reply", "%s %v of %.3f: %v", r.Method, r.URL, sent, err)
	} else {
		w.logf("reply", "%s %v of %.3f: %d", r.Method, r.URL, sent, reply.StatusCode)
	}
	unclear := err != nil || reply.StatusCode >= http.StatusInternalServerError && reply.StatusCode != http.StatusServiceUnavailable
	if portID, ok := strings.CutPrefix(r.URL.Path, "/v2.0/ports/"); ok && unclear && r.Method != http.MethodGet {
		w.history(portID).doubted = time.Now()
	}
	return reply, err
}

// requestBody prints a bulk create's port once.
type requestBody neutronfake.Call

func (b requestBody) String() string {
	body := strings.ReplaceAll(b.Body, `"`, "")
	if b.Op == neutronfake.OpCreatePort {
		first, _, _ := strings.Cut(body, "},{binding")
		return fmt.Sprintf("%d x %s", b.Items, first)
	}
	return body
}

type faultText neutronfake.Fault

func (f faultText) String() string {
	if f.Reply == neutronfake.SlowReply {
		return fmt.Sprintf("is slower by %v", f.Delay)
	}
	effect := map[neutronfake.Effect]string{
		neutronfake.NotApplied: "is not applied", neutronfake.Applied: "is applied",
		neutronfake.PartlyApplied: "is partly applied", neutronfake.AppliedLate: fmt.Sprintf("lands in %v", f.Delay),
	}
	reply := map[neutronfake.Reply]string{
		neutronfake.ErrorReply: fmt.Sprint("answers ", f.Status), neutronfake.DropConnection: "drops the connection", neutronfake.Hang: "hangs",
	}
	return effect[f.Effect] + " and " + reply[f.Reply]
}
