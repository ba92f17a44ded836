package neutronapi

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

// answerer answers the n-th request, from 1.
type answerer func(n int, r *http.Request) (*http.Response, error)

// stub is a transport for the answers that no healthy Neutron gives.
type stub struct {
	answer answerer

	mu       sync.Mutex
	requests []*http.Request
}

func (s *stub) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	s.requests = append(s.requests, r)
	n := len(s.requests)
	s.mu.Unlock()
	reply, err := s.answer(n, r)
	if reply != nil {
		reply.Request = r
	}
	return reply, err
}

func stubbed(t *testing.T, answer answerer) (*Client, *stub) {
	s := &stub{answer: answer}
	c, err := New(&gophercloud.ServiceClient{
		ProviderClient: &gophercloud.ProviderClient{TokenID: "old", HTTPClient: http.Client{Transport: s}},
		Endpoint:       "http://neutron.invalid/v2.0/",
	}, Driver{Name: "test", DeviceOwner: DefaultDeviceOwner})
	require.NoError(t, err)
	return c, s
}

func reply(status int, body string, header ...string) (*http.Response, error) {
	r := &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(body)), Header: http.Header{requestIDHeader: {"req-1"}}}
	if len(header) > 0 {
		r.Header.Set(header[0], header[1])
	}
	return r, nil
}

func always(status int, body string, header ...string) answerer {
	return func(int, *http.Request) (*http.Response, error) { return reply(status, body, header...) }
}

func neutronError(kind, message string) string {
	return `{"NeutronError": {"type": "` + kind + `", "message": "` + message + `"}}`
}

func rename(ctx context.Context, c *Client) error {
	return c.Update(ctx, pool.Handle{Port: pool.Port{ID: "p1"}}, pool.Change{Name: new("owner")})
}

func callError(t *testing.T, err error) *pool.CallError {
	t.Helper()
	failure, ok := errors.AsType[*pool.CallError](err)
	require.True(t, ok, "not a CallError: %v", err)
	return failure
}

func TestAnswersAreClassifiedByType(t *testing.T) {
	for name, tc := range map[string]struct {
		status int
		body   string
		kind   error
	}{
		"quota":            {409, neutronError("OverQuota", "no"), pool.ErrQuota},
		"full subnet":      {409, neutronError("IpAddressGenerationFailure", "no"), pool.ErrNoAddresses},
		"no segment":       {409, neutronError("HostNotConnectedToAnySegment", "no"), pool.ErrBinding},
		"address race":     {409, neutronError("IpAddressAlreadyAllocated", "no"), nil},
		"other conflict":   {409, neutronError("PortBound", "no"), pool.ErrConflict},
		"this port":        {404, neutronError("PortNotFound", "Port p1 could not be found."), pool.ErrPortGone},
		"another port":     {404, neutronError("PortNotFound", "Port p2 could not be found."), pool.ErrNotFound},
		"hidden by policy": {404, neutronError("HTTPNotFound", "The resource could not be found."), nil},
		"missing group":    {404, neutronError("SecurityGroupNotFound", "p1"), pool.ErrNotFound},
		"proxy's 404":      {404, "no route to p1", nil},
		"proxy's 400":      {400, "<html>Maintenance</html>", nil},
		"proxy's 403":      {403, `{"message": "blocked"}`, nil},
		"proxy's 409":      {409, "", nil},
		"proxy's 200":      {200, "<html>Maintenance</html>", pool.ErrOutcomeUnknown},
		"policy":           {403, neutronError("PolicyNotAuthorized", "no"), pool.ErrForbidden},
		"bad request":      {400, neutronError("HTTPBadRequest", "no"), pool.ErrInvalid},
		"bad token":        {401, `{"error": {"code": 401}}`, nil},
		"throttled":        {429, "", nil},
		"unavailable":      {503, "<html>\n down </html>", nil},
		"server error":     {500, neutronError("HTTPInternalServerError", "no"), pool.ErrOutcomeUnknown},
		"gateway timeout":  {504, "", pool.ErrOutcomeUnknown},
		"cut reply":        {200, `{"port": {"id": "p1"`, pool.ErrOutcomeUnknown},
		"reply has no key": {200, `{}`, pool.ErrOutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := stubbed(t, always(tc.status, tc.body))
			failure := callError(t, rename(t.Context(), c))
			assert.Equal(t, tc.kind, failure.Kind)
			assert.Equal(t, tc.status, failure.Status)
			assert.Equal(t, "req-1", failure.RequestID)
			assert.NotContains(t, failure.Error(), "\n")

			_, err := c.Port(t.Context(), "p1")
			assert.NotErrorIs(t, callError(t, err), pool.ErrOutcomeUnknown, "a read has no outcome")
		})
	}
}

func TestOnlyARequestThatWasNeverSentSurelyHadNoEffect(t *testing.T) {
	for cause, unknown := range map[error]bool{
		&net.OpError{Op: "dial", Err: errors.New("refused")}:    false,
		&net.OpError{Op: "dial", Err: context.DeadlineExceeded}: false,
		&net.OpError{Op: "read", Err: errors.New("reset")}:      true,
		io.EOF:                   true,
		context.DeadlineExceeded: true,
	} {
		c, _ := stubbed(t, func(int, *http.Request) (*http.Response, error) { return nil, cause })
		err := rename(t.Context(), c)
		require.ErrorContains(t, err, cause.Error())
		assert.Equal(t, unknown, errors.Is(err, pool.ErrOutcomeUnknown) || errors.Is(err, context.DeadlineExceeded), "%v", cause)
	}
}

func TestRetryAfterIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inAMinute := time.Now().Add(time.Minute).UTC().Format(http.TimeFormat)
		for header, want := range map[string]time.Duration{"7": 7 * time.Second, inAMinute: time.Minute, "-1": 0, "soon": 0} {
			c, _ := stubbed(t, always(429, "", "Retry-After", header))
			assert.Equal(t, want, callError(t, rename(t.Context(), c)).RetryAfter, header)
		}
	})
}

func TestTheCallersRetryFunctionsNeverReplayAWrite(t *testing.T) {
	for _, answer := range []answerer{
		always(500, ""), always(429, ""), always(200, `{"po`),
		func(int, *http.Request) (*http.Response, error) { return nil, io.EOF },
	} {
		c, s := stubbed(t, answer)
		c.service.RetryFunc = func(_ context.Context, _, _ string, _ *gophercloud.RequestOpts, err error, failures uint) error {
			if failures > 2 {
				return err
			}
			return nil
		}
		c.service.RetryBackoffFunc = func(context.Context, *gophercloud.ErrUnexpectedResponseCode, error, uint) error { return nil }
		assert.Error(t, rename(t.Context(), c))
		assert.Len(t, s.requests, 1)
		assert.NotNil(t, c.service.RetryFunc, "the caller's client is left as it was")
	}
}

func TestAnExpiredTokenIsRenewedOnceForAllCallers(t *testing.T) {
	c, _ := stubbed(t, func(_ int, r *http.Request) (*http.Response, error) {
		if r.Header.Get("X-Auth-Token") != "new" {
			return reply(401, "")
		}
		return reply(200, `{"port": {"id": "p1"}}`)
	})
	logins := 0
	c.service.UseTokenLock()
	c.service.ReauthFunc = func(context.Context) error {
		logins++
		c.service.SetToken("new")
		return nil
	}
	var all sync.WaitGroup
	for range 16 {
		all.Go(func() { assert.NoError(t, rename(t.Context(), c)) })
	}
	all.Wait()
	assert.Equal(t, 1, logins)
}

func TestAFailedLoginIsPassing(t *testing.T) {
	c, _ := stubbed(t, always(401, ""))
	c.service.ReauthFunc = func(context.Context) error { return context.DeadlineExceeded }
	err := rename(t.Context(), c)
	assert.NoError(t, callError(t, err).Kind)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "cannot renew the token")
}

// afterListing answers the read that comes before a delete, and leaves the rest to next.
func afterListing(next answerer) answerer {
	return func(n int, r *http.Request) (*http.Response, error) {
		if r.URL.Query().Has("id") {
			return reply(200, `{"ports": [{"id": "p1"}]}`)
		}
		return next(n, r)
	}
}

func TestARedirectedDeleteIsNotTakenForDone(t *testing.T) {
	c, _ := stubbed(t, afterListing(func(_ int, r *http.Request) (*http.Response, error) {
		if r.Method == http.MethodDelete {
			return reply(301, "", "Location", "/elsewhere/ports/p1")
		}
		return reply(200, `{"port": {"id": "p1"}}`)
	}))
	gone, err := c.Delete(t.Context(), []pool.Handle{{Port: pool.Port{ID: "p1"}}})
	assert.ErrorContains(t, err, "redirects")
	assert.Empty(t, gone)
}

func TestNoEmptyIDOrFilterReachesNeutron(t *testing.T) {
	c, s := stubbed(t, always(200, `{}`))
	for _, id := range []string{"", " ", "..", "p1/tags", "p1?x=y"} {
		handle := pool.Handle{Port: pool.Port{ID: id}}
		_, err := c.Delete(t.Context(), []pool.Handle{handle})
		assert.ErrorIs(t, err, pool.ErrInvalid, "%q", id)
		assert.ErrorIs(t, c.Update(t.Context(), handle, pool.Change{Name: new("owner")}), pool.ErrInvalid, "%q", id)
	}
	for _, query := range []pool.Query{
		{}, {Ports: []pool.Handle{{}}}, {Adopt: &pool.Adoption{}}, {Adopt: &pool.Adoption{NetworkIDs: []string{" "}}},
		{Adopt: &pool.Adoption{NetworkIDs: []string{"n1"}, DeviceOwners: []string{""}}},
		{MarkID: "both", Adopt: &pool.Adoption{NetworkIDs: []string{"n1"}}},
	} {
		_, err := c.Select(t.Context(), query)
		assert.ErrorIs(t, err, pool.ErrInvalid, "%+v", query)
	}
	active, err := c.Active(t.Context(), nil)
	assert.NoError(t, err)
	assert.Empty(t, active)
	assert.Empty(t, s.requests)
}

func TestAGatewaysPageIsNoSuccess(t *testing.T) {
	c, _ := stubbed(t, afterListing(always(200, "<html>Maintenance</html>")))
	port := pool.Handle{Port: pool.Port{ID: "p1"}}
	gone, err := c.Delete(t.Context(), []pool.Handle{port})
	assert.ErrorIs(t, err, pool.ErrOutcomeUnknown)
	assert.Empty(t, gone)
	assert.ErrorIs(t, c.Update(t.Context(), port, pool.Change{Tags: &[]string{"tag"}}), pool.ErrOutcomeUnknown)
}
