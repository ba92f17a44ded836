package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/multi"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// world is one run: the cloud, the Manager of the moment, and what the actors know.
type world struct {
	scenario
	*trace
	t     *testing.T
	cloud *cloud
	ctx   context.Context
	abort context.CancelFunc

	stage
	storm   bool
	weather weather
	process *process
	// tenants are the owners that hold or want a port, and forsaken those that
	// went away without a Release that succeeded.
	tenants  map[string]*tenant
	forsaken map[string]bool
	ports    map[string]*history
}

// history is what the actors know of a port.
type history struct {
	holder *tenant
	freed  time.Time
	// doubted is when a write to it last went without a clear answer.
	doubted time.Time
	// deleted and tampered say what was done from outside, which the Manager may not have seen yet.
	deleted, tampered bool
}

func newWorld(t *testing.T, s scenario, tr *trace) *world {
	w := &world{
		scenario: s, trace: tr, t: t, stage: newStage(newDice(s.seed, 1)), storm: true,
		tenants: map[string]*tenant{}, forsaken: map[string]bool{}, ports: map[string]*history{},
	}
	w.ctx, w.abort = context.WithCancel(t.Context())
	w.cloud = newCloud(s, w.dice.fork(), tr)
	w.weather = weather{dice: w.dice.fork(), killsLeft: s.kills}
	w.cloud.SetFaultFunc(w.decideFault)
	return w
}

func (w *world) history(portID string) *history {
	if w.ports[portID] == nil {
		w.ports[portID] = &history{}
	}
	return w.ports[portID]
}

func (w *world) sleep(d time.Duration) { w.blocking(func() { time.Sleep(d) }) }

// process is one Manager, from New to its death.
type process struct {
	manager *pool.Manager
	cancel  context.CancelFunc
	dead    bool
	stopped chan struct{}
}

var (
	errKilled    = errors.New("the process died during the call")
	errImpatient = errors.New("the caller left")
)

// call runs f on the current Manager, with a deadline unless patience is 0. An
// answer from a Manager that was killed meanwhile never reaches the caller.
func (w *world) call(who, what string, patience time.Duration, f func(context.Context, *pool.Manager) error) (err error) {
	ctx, p := w.ctx, w.process
	if patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	w.logf(who, "%s ...", what)
	label := who + "'s " + what
	w.waiting[&label] = time.Now()
	w.blocking(func() { err = f(ctx, p.manager) })
	delete(w.waiting, &label)
	if p.dead {
		err = errKilled
	} else if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: %w", errImpatient, err)
	}
	if err == nil {
		w.logf(who, "%s: done", what)
	} else {
		w.logf(who, "%s: %v", what, err)
	}
	return err
}

// boot makes the next Manager. Callers reach it at once, and it starts once its
// predecessor, if any, has stopped and the gap has passed.
func (w *world) boot() {
	ctx, cancel := context.WithCancel(w.ctx)
	previous, p := w.process, &process{manager: w.newManager(), cancel: cancel, stopped: make(chan struct{})}
	w.process = p
	go func() {
		defer close(p.stopped)
		if previous != nil {
			<-previous.stopped
			time.Sleep(w.restartGap)
		}
		w.logf("manager", "starts")
		if err := p.manager.Start(ctx); err != nil {
			w.violate(wrongError, "Start: %v", err)
		}
	}()
}

func (w *world) kill() {
	w.logf("manager", "IS KILLED")
	w.count("kills")
	w.process.dead = true
	w.process.cancel()
	w.boot()
}

func (w *world) newManager() *pool.Manager {
	client := w.cloud.Client()
	if w.member {
		client = w.cloud.MemberClient(neutronfake.DefaultProjectID)
	}
	client.HTTPClient.Transport = wire{w, client.HTTPClient.Transport}
	cfg := w.config
	cfg.Logger = slog.New(logHandler{slog.DiscardHandler, w.trace})
	if w.held {
		cfg.Held = w.readStore
	}
	bareMetal, err := neutron.NewBackend(client)
	require.NoError(w.t, err)
	subports, err := nested.NewBackend(client, nested.WithVLANRange(1, w.cloud.lastVLAN))
	require.NoError(w.t, err)
	backends := map[string]pool.Backend{neutron.Name: bareMetal, nested.Name: subports}
	backend := backends[w.driver]
	if w.driver == bothKinds {
		backend, err = multi.NewBackend(multi.Routes{Backends: backends, Default: neutron.Name, DriverFor: w.driverFor})
		require.NoError(w.t, err)
	}
	manager, err := pool.New(backend, cfg)
	require.NoError(w.t, err)
	return manager
}

func (w *world) driverFor(_ context.Context, host string) (string, error) {
	if w.cloud.trunks[host] != "" {
		return nested.Name, nil
	}
	return neutron.Name, nil
}

func (w *world) readStore(context.Context) (holdings []pool.Holding, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.storm && w.weather.dice.chance(w.faultRate) {
		return nil, errors.New("the store is down")
	}
	for _, t := range w.tenants {
		if t.portID != "" {
			holdings = append(holdings, pool.Holding{Owner: t.Owner, PortID: t.portID, Borrowed: t.isBorrower()})
		}
	}
	return holdings, nil
}
