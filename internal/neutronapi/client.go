// Package neutronapi holds the Neutron calls that the drivers share, and turns
// their answers into the pool's terms. It repeats no write.
package neutronapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/internal/login"
	"github.com/portpool/portpool/pool"
)

// DefaultDeviceOwner is Kuryr's, which operators' tools already know.
const DefaultDeviceOwner = "compute:kuryr"

// Driver says whose ports a Client handles.
type Driver struct {
	Name, DeviceOwner string
	// Subports says that the ports belong on trunks, which own their binding.
	Subports bool
	// Unbound says that the ports get no host, so a member can make them.
	Unbound bool
	// Paired says that the driver itself puts the ports' addresses into address pairs.
	Paired bool
}

func (d Driver) binds() bool { return !d.Subports && !d.Unbound }

// Client is one driver's view of Neutron. It is safe for concurrent use.
type Client struct {
	service *gophercloud.ServiceClient
	driver  Driver

	logins    *login.Pacer
	loginTurn keyedLock
	projects  projectSet

	networks      Cache[*Network]
	subnetHomes   Cache[subnetHome]
	defaultGroups Cache[string]   // by project
	uncounted     Cache[struct{}] // networks whose IP availability we may not read
	adoptedOwners sync.Map        // the device owners that an Adoption has named

	extensions Cache[Extensions] // one entry
	newPorts   baseline
	peers      Cache[[]Port] // a sample of whole ports, by network
	// What the cloud has refused in a create, although nothing said that it would.
	refusesTags, refusesSLAACBulk atomic.Bool
	// dropsDNSNames has an entry once the cloud has accepted a dns_name and not stored it.
	dropsDNSNames Cache[struct{}]

	pairs Cache[[]pairHolder] // by pairKey

	// Writes that overlap on one trunk collide in Neutron's database, and with
	// its retries take several times as long as they would in turn.
	trunkWrites keyedLock
	// A write replaces all of a port's address pairs, so two at once would lose one's.
	pairWrites keyedLock
	latePairs  Cache[latePair]
	// pairRevisions has, by port, the revision that the last write of its pairs gave it.
	pairRevisions Cache[int]
}

// New makes no request. A bad argument is [pool.ErrInvalid].
func New(service *gophercloud.ServiceClient, driver Driver) (*Client, error) {
	owner := driver.DeviceOwner
	switch {
	case service == nil || service.ProviderClient == nil:
		return nil, fmt.Errorf("%w client: it is nil, or has no ProviderClient", pool.ErrInvalid)
	case service.ResourceBaseURL() == "":
		return nil, fmt.Errorf("%w client: it has no endpoint", pool.ErrInvalid)
	case strings.TrimSpace(owner) == "" || len(owner) > 255 || !utf8.ValidString(owner):
		return nil, fmt.Errorf("%w device owner %q: it must be text of 1 to 255 bytes", pool.ErrInvalid, owner)
	case isNetworkOwner(owner):
		return nil, fmt.Errorf("%w device owner %q: Neutron applies no security group to such ports", pool.ErrInvalid, owner)
	}
	return &Client{service: service, driver: driver, logins: login.NewPacer()}, nil
}

// call is one request.
type call struct {
	op     string
	method string
	path   []string
	query  url.Values
	body   any
	// conditions are headers such as If-Match.
	conditions map[string]string
	// port is the port whose absence is ErrPortGone.
	port string
	// header, if set, gets that of a successful reply.
	header *http.Header
	// read decodes a successful reply, and refuses one that lacks what was asked for.
	read func(*json.Decoder) error
}

var pathWord = regexp.MustCompile(`^[\w-]+$`)

// check keeps out what Neutron would take for "everything", or for another path.
func (r call) check() error {
	for _, word := range r.path {
		if !pathWord.MatchString(word) {
			return fmt.Errorf("%s: %w id %q", r.op, pool.ErrInvalid, word)
		}
	}
	for key, values := range r.query {
		if len(values) == 0 || slices.ContainsFunc(values, func(v string) bool { return strings.TrimSpace(v) == "" }) {
			return fmt.Errorf("%s: %w filter: %s is empty", r.op, pool.ErrInvalid, key)
		}
	}
	return nil
}

func (c *Client) do(ctx context.Context, r call) error {
	if err := r.check(); err != nil {
		return err
	}
	target := c.service.ServiceURL(r.path...)
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	reply, err := c.withoutRetries(ctx).Request(ctx, r.method, target, &gophercloud.RequestOpts{
		JSONBody:         r.body,
		MoreHeaders:      r.conditions,
		OkCodes:          []int{http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent},
		KeepResponseBody: true,
	})
	if err != nil {
		return r.classify(err)
	}
	defer reply.Body.Close()
	if reply.Request != nil && reply.Request.Method != r.method {
		// net/http follows a 301 or 302 with a GET, whose 200 would pass for success.
		return r.badReply(reply, fmt.Errorf("the endpoint redirects to %s", reply.Request.URL.Redacted()))
	}
	if r.method == http.MethodDelete && reply.StatusCode != http.StatusNoContent {
		// A gateway's page must not make us forget a port that still exists.
		return r.badReply(reply, errors.New("a delete is answered with 204"))
	}
	if r.header != nil {
		*r.header = reply.Header
	}
	if r.read != nil {
		if err := r.read(json.NewDecoder(reply.Body)); err != nil {
			return r.badReply(reply, err)
		}
	}
	_, _ = io.Copy(io.Discard, reply.Body) // only so that the connection is reused
	return nil
}

// withoutRetries returns a client for one request that shares the caller's
// transport and login, but not its RetryFunc, which would replay a create
// whose reply was lost, nor its RetryBackoffFunc, since the Manager backs off.
func (c *Client) withoutRetries(ctx context.Context) *gophercloud.ServiceClient {
	shared := c.service.ProviderClient
	if margin, expiry := shared.ReauthBeforeTokenExpiration, shared.TokenExpiry(); margin > 0 && !expiry.IsZero() && time.Until(expiry) <= margin {
		_ = c.logIn(ctx, shared.Token()) // the old token may still do
	}
	own := &gophercloud.ProviderClient{TokenID: shared.Token(), HTTPClient: shared.HTTPClient, UserAgent: shared.UserAgent}
	if shared.ReauthFunc != nil {
		own.ReauthFunc = func(ctx context.Context) error {
			err := c.logIn(ctx, own.TokenID)
			own.TokenID = shared.Token()
			return err
		}
	}
	service := *c.service
	service.ProviderClient = own
	return &service
}

// logIn replaces a token, unless someone has already. However the caller's client
// logs in, failures are spaced out, since Keystone may lock the account.
func (c *Client) logIn(ctx context.Context, token string) error {
	unlock, err := c.loginTurn.lock(ctx, "")
	if err != nil {
		return err
	}
	defer unlock()
	if c.service.Token() != token {
		c.logins.Reset()
		return nil
	}
	return c.logins.Try(ctx, func(ctx context.Context) error { return c.service.Reauthenticate(ctx, token) })
}

// into decodes a reply, and refuses it unless complete then holds.
func into[T any](reply *T, complete func() bool) func(*json.Decoder) error {
	return func(d *json.Decoder) error {
		if err := d.Decode(reply); err != nil {
			return err
		}
		if !complete() {
			return errIncomplete
		}
		return nil
	}
}
