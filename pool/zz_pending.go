package pool

import "context"

// Signatures only, until the engine lands. Not committed.
type Manager struct{}

func New(b Backend, cfg Config) (*Manager, error) { return &Manager{}, cfg.validate() }
func (m *Manager) Start(ctx context.Context) error { panic("pending") }
func (m *Manager) Ready() <-chan struct{} { panic("pending") }
func (m *Manager) Acquire(ctx context.Context, req Request) (Lease, error) { panic("pending") }

// TryAcquire: ErrNotReady keeps the turn; EventGranted or EventFailed follows; the next TryAcquire collects either.
// Before recovery has ended it is ErrNotReady too, and no turn is kept.
func (m *Manager) TryAcquire(ctx context.Context, req Request) (Lease, error) { panic("pending") }

// Lookup is false for a lease whose port is gone; Acquire is then ErrPortGone until Release.
func (m *Manager) Lookup(owner string) (Lease, bool) { panic("pending") }
func (m *Manager) Release(ctx context.Context, owner string) error { panic("pending") }
func (m *Manager) WaitActive(ctx context.Context, owners ...string) error { panic("pending") }

// Watch does not block: it checks the owners' ports at once, and polls until EventActive, release or TurnTTL.
func (m *Manager) Watch(owners ...string) { panic("pending") }

// Notify is a pushed status, taken on trust.
func (m *Manager) Notify(portID string, active bool) { panic("pending") }
func (m *Manager) SetSecurityGroups(ctx context.Context, owner string, ids []string) error { panic("pending") }
func (m *Manager) Bind(ctx context.Context, owner string, to Placement) (Lease, error) { panic("pending") }

// FilterHosts: req.Owner may be empty, or hold a lease already; req.Host is ignored. One HostFit per host, in order.
func (m *Manager) FilterHosts(ctx context.Context, req Request, hosts []string) ([]HostFit, error) { panic("pending") }
func (m *Manager) Prewarm(ctx context.Context, spec Spec, n int) error { panic("pending") }
func (m *Manager) Drain(ctx context.Context, sel Selector) error { panic("pending") }

// Prune releases the owners that live does not list, sparing those newer than the call, and returns them.
func (m *Manager) Prune(ctx context.Context, live func(context.Context) ([]string, error)) ([]string, error) { panic("pending") }
func (m *Manager) Reconcile(ctx context.Context) (Report, error) { panic("pending") }

// DryRun is Reconcile without changes. Before Start it shows what recovery and Adopt would do.
func (m *Manager) DryRun(ctx context.Context) (Report, error) { panic("pending") }
func (m *Manager) Snapshot() Snapshot { panic("pending") }
func (m *Manager) Stats() Stats { panic("pending") }
