package neutronfake

import (
	"math"
	"time"
)

// DefaultProjectID is the project of callers and seeded resources that name no other.
const DefaultProjectID = "d3fa017000004000800000000000c10d"

// Never is a delay that does not end.
const Never time.Duration = math.MaxInt64

// An Option changes how a Server behaves. Pass it to [New], [Start] or [Server.Configure].
type Option func(*settings)

type settings struct {
	seed              uint64
	latency           Latency
	keystone          bool
	tokenLifetime     time.Duration
	release           Release
	extensions        flags
	lostRoles         []Role
	readLag           time.Duration
	gatewayTimeout    time.Duration
	strandAddresses   *bool // nil: as the release does
	stockQuotas       bool
	autoPlug          bool
	activationDelay   time.Duration
	deactivationDelay time.Duration
	ifMatchWindow     time.Duration
	pageLimit         int
	callLogLimit      int
	services          []service
}

func defaultSettings() settings {
	return settings{seed: 1, release: Release21, tokenLifetime: time.Hour, callLogLimit: 10_000}
}

// WithSeed seeds the choice of ids, addresses and jitter. The default is 1.
// [Server.Configure] ignores it.
func WithSeed(seed uint64) Option { return func(s *settings) { s.seed = seed } }

// WithLatency makes calls take time; see [LabLatency]. By default they take none.
func WithLatency(l Latency) Option { return func(s *settings) { s.latency = l.clone() } }

// WithGatewayTimeout puts a proxy in front of the Server, which answers a call
// that takes longer than d with a 504 and a page of HTML. The call still takes effect.
func WithGatewayTimeout(d time.Duration) Option { return func(s *settings) { s.gatewayTimeout = d } }

// WithKeystone serves Keystone under /v3, and makes Neutron refuse requests
// without a valid token. See [Server.CloudsYAML] for the users.
func WithKeystone() Option { return func(s *settings) { s.keystone = true } }

// WithTokenLifetime sets how long a new token is valid. The default is an hour.
func WithTokenLifetime(d time.Duration) Option { return func(s *settings) { s.tokenLifetime = d } }

// WithStrandedAddresses says whether a bulk create that fails while allocating
// keeps the addresses it had taken, so that no port can have them. That is the
// default before [Release26], as in Neutron before release 24.
func WithStrandedAddresses(strand bool) Option {
	return func(s *settings) { s.strandAddresses = &strand }
}

// WithStockQuotas gives projects the quotas of a new Neutron, such as 500 ports
// and 10 security groups. By default a project has no limit until one is set.
func WithStockQuotas() Option { return func(s *settings) { s.stockQuotas = true } }

// WithAutoPlug plugs every port as soon as it is bound. By default a bound port
// stays DOWN until [Server.Plug]. Nothing unplugs it but [Server.Unplug], so a
// pool that waits for a returned port to turn DOWN deletes it instead of reusing it.
func WithAutoPlug() Option { return func(s *settings) { s.autoPlug = true } }

// WithActivationDelay sets how long a plugged port, or a new subport of a
// plugged parent, stays DOWN. It may be [Never]. The default is no time.
func WithActivationDelay(d time.Duration) Option {
	return func(s *settings) { s.activationDelay = d }
}

// WithDeactivationDelay sets how long ACTIVE lingers on a port that was
// unplugged or taken off its trunk. It may be [Never]. The default is no time.
func WithDeactivationDelay(d time.Duration) Option {
	return func(s *settings) { s.deactivationDelay = d }
}

// WithIfMatchRace makes a request with If-Match wait for window between the
// check and the write. As in Neutron, the check is not repeated, so requests
// that overlap all win. Latency opens the same window.
func WithIfMatchRace(window time.Duration) Option {
	return func(s *settings) { s.ifMatchWindow = window }
}

// WithPageLimit caps every listing at n items a page, as an operator can with
// pagination_max_limit. The default, 0, is no cap.
func WithPageLimit(n int) Option { return func(s *settings) { s.pageLimit = n } }

// WithCallLogLimit sets how many of the latest calls [Server.Calls] keeps. The
// default is 10,000. [Server.CallCount] is exact whatever the limit.
func WithCallLogLimit(n int) Option { return func(s *settings) { s.callLogLimit = n } }
