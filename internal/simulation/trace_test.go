package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"time"
)

// trace is the story of one seed up to its first violation. Few are ever read,
// so lines are formatted only when it is printed.
type trace struct {
	scenario fmt.Stringer

	lock      sync.Mutex
	lines     []line
	names     map[string]string // by UUID
	tally     tally
	violation string
}

type line struct {
	at          time.Duration
	who, format string
	args        []any
}

// epoch is where the clock of every synctest bubble starts.
var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func newTrace(s fmt.Stringer) *trace {
	return &trace{scenario: s, names: map[string]string{}, tally: tally{}}
}

func (tr *trace) logf(who, format string, args ...any) {
	tr.lock.Lock()
	defer tr.lock.Unlock()
	if tr.violation == "" {
		tr.lines = append(tr.lines, line{time.Since(epoch), who, format, args})
	}
}

func (tr *trace) count(what string) {
	tr.lock.Lock()
	defer tr.lock.Unlock()
	tr.tally[what]++
}

// name has an id printed as a word. Other ids become port1, port2 and so on.
func (tr *trace) name(id, name string) {
	tr.lock.Lock()
	defer tr.lock.Unlock()
	tr.names[id] = name
}

// violate keeps the first violation, since later ones mostly follow from it.
func (tr *trace) violate(kind breach, format string, args ...any) {
	tr.lock.Lock()
	defer tr.lock.Unlock()
	if tr.violation == "" {
		tr.violation = kind.because(format, args...)
	}
}

func (tr *trace) failed() bool {
	tr.lock.Lock()
	defer tr.lock.Unlock()
	return tr.violation != ""
}

func (tr *trace) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%v\n", tr.scenario)
	for _, l := range tr.lines {
		fmt.Fprintf(&text, "%8.3f %-9s %s\n", l.at.Seconds(), l.who, fmt.Sprintf(l.format, l.args...))
	}
	fmt.Fprintf(&text, "         VIOLATED  %s", tr.violation)
	return tr.readable(text.String())
}

func (tr *trace) verdict() string {
	_ = tr.String() // numbers the ports in the order of the story
	headline, _, _ := strings.Cut(tr.violation, "\n")
	return tr.readable(headline)
}

var (
	uuid  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	noise = regexp.MustCompile(` \(req-[0-9a-f-]+\)|&?fields=[\w%]+|http://neutronfake.invalid|/v2\.0`)
)

func (tr *trace) readable(text string) string {
	ports := 0
	return uuid.ReplaceAllStringFunc(noise.ReplaceAllString(text, ""), func(id string) string {
		if tr.names[id] == "" {
			ports++
			tr.names[id] = fmt.Sprint("port", ports)
		}
		return tr.names[id]
	})
}

// logHandler puts the Manager's log in the trace.
type logHandler struct {
	slog.Handler
	trace *trace
}

func (logHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	var attrs []slog.Attr
	for attr := range record.Attrs {
		attrs = append(attrs, attr)
	}
	h.trace.logf("manager", "%s %v", record.Message, attrs)
	return nil
}
