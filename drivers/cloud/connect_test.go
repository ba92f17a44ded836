package cloud_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/cloud"
)

const burstSize = 16

func (m *mockCloud) connect(t *testing.T) *gophercloud.ServiceClient {
	client, err := cloud.Credentials{AuthURL: m.URL, Username: "ada", Password: "s3cret", ProjectID: "p1"}.Connect(t.Context())
	require.NoError(t, err)
	return client
}

func burst(t *testing.T, client *gophercloud.ServiceClient) {
	var calls sync.WaitGroup
	for range burstSize {
		calls.Go(func() {
			_, err := callNeutron(t, client)
			assert.NoError(t, err)
		})
	}
	calls.Wait()
}

func TestAnExpiredTokenIsRenewedOnceForAllCallers(t *testing.T) {
	m := startMockCloud(t)
	client := m.connect(t)
	for expiries := 1; expiries <= 2; expiries++ {
		m.acceptOnly("the next one")
		burst(t, client)
		assert.Len(t, m.seenLogins(), 1+expiries)
	}
}

func TestACallerThatGivesUpDoesNotCancelTheSharedLogin(t *testing.T) {
	m := startMockCloud(t)
	client := m.connect(t)
	ctx, giveUp := context.WithCancel(t.Context())
	m.onLogin = giveUp

	require.NoError(t, client.Reauthenticate(ctx, client.Token()))
	assert.Equal(t, "token-2", client.Token())
}

func TestBurstsReuseTheirConnections(t *testing.T) {
	const bursts = 10
	m := startMockCloud(t)
	client := m.connect(t)
	for range bursts {
		var arrived sync.WaitGroup
		arrived.Add(burstSize)
		m.onCall = func() { arrived.Done(); arrived.Wait() }
		burst(t, client)
	}
	// A call may dial just before a connection turns idle, hence the slack. Go's default opens about 140.
	assert.LessOrEqual(t, int(m.connections.Load()), 3*burstSize)
}

func TestAnEndpointAloneIsCalledWithoutLoggingIn(t *testing.T) {
	m := startMockCloud(t)
	credentials, err := cloud.ParseOptions(map[string]string{"auth_type": "none", "auth_url": m.URL, "endpoint": m.URL + "/open"})
	require.NoError(t, err)
	client, err := credentials.Connect(t.Context())
	require.NoError(t, err)

	endpoint, err := callNeutron(t, client)
	require.NoError(t, err)
	assert.Equal(t, "open", endpoint)
	assert.Empty(t, m.seenLogins())
}

func TestPrintedCredentialsShowNoSecret(t *testing.T) {
	c := cloud.Credentials{
		AuthURL: "https://proxy:s3cret@keystone.example", Username: "ada",
		Password: "s3cret", Token: "s3cret", ApplicationCredentialSecret: "s3cret",
	}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v", c, &c, c)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("login", "credentials", c)
	assert.Contains(t, out.String(), "ada")
	assert.NotContains(t, out.String(), "s3cret")
}

// v1Provider behaves like gophercloud v1's ProviderClient.
type v1Provider struct {
	mu     sync.Mutex
	logins int
	err    error
}

func (p *v1Provider) Token() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return fmt.Sprint("v1-", p.logins)
}

func (p *v1Provider) Reauthenticate(previous string) error {
	if p.err != nil || previous != p.Token() {
		return p.err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.logins++
	return nil
}

func TestAV1ProviderSharesItsLogin(t *testing.T) {
	m := startMockCloud(t)
	v1 := &v1Provider{}
	client, err := cloud.FromV1(v1, m.URL+"/north/v2.0/", nil)
	require.NoError(t, err)

	for _, token := range []string{"v1-0", "v1-1"} {
		m.acceptOnly(token)
		burst(t, client)
		assert.Equal(t, token, v1.Token())
	}

	require.NoError(t, v1.Reauthenticate("v1-1"))
	m.acceptOnly("v1-2")
	burst(t, client)
	assert.Equal(t, "v1-2", v1.Token(), "v1 had already renewed the token")

	v1.err = errors.New("account locked")
	m.acceptOnly("v1-3")
	_, err = callNeutron(t, client)
	assert.ErrorContains(t, err, "account locked")

	v1.err = nil
	require.NoError(t, v1.Reauthenticate("v1-2"))
	_, err = callNeutron(t, client)
	assert.NoError(t, err, "a token that v1 has got ends the pause")
}

func TestFromV1RefusesBadArguments(t *testing.T) {
	_, err := cloud.FromV1(nil, "https://neutron.example", nil)
	assert.ErrorContains(t, err, "nil")
	_, err = cloud.FromV1(&v1Provider{}, "", nil)
	assert.ErrorContains(t, err, "endpoint")
}
