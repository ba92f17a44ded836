package cloud

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
)

// Connect is [ConnectFunc] for the cloud that [Load] finds. The files are read
// again before each login, so a running program takes a rotated secret.
func Connect(ctx context.Context, name string) (*gophercloud.ServiceClient, error) {
	return ConnectFunc(ctx, newSource(name).load)
}

// Connect logs in and returns a networking client that is safe for concurrent
// use. It blocks for one call to Keystone, 30 seconds at most; ctx covers only
// that call. If Keystone refuses, the error wraps a
// [gophercloud.ErrUnexpectedResponseCode].
func (c Credentials) Connect(ctx context.Context) (*gophercloud.ServiceClient, error) {
	return ConnectFunc(ctx, func() (Credentials, error) { return c, nil })
}

// ConnectFunc is [Credentials.Connect] for credentials that may be rotated. It
// calls load now, and again whenever Neutron refuses the token. Calls of load never
// overlap, and requests wait for them. If a later one fails, the client goes on
// with the credentials that it has.
//
// Later credentials may change the user, the secret and the way to log in. They
// are refused if they lead to another project. Neutron's address and the TLS
// settings stay those of the first.
func ConnectFunc(ctx context.Context, load func() (Credentials, error)) (*gophercloud.ServiceClient, error) {
	if load == nil {
		return nil, errors.New("the function that loads the credentials is nil")
	}
	c, err := load()
	if err != nil {
		return nil, err
	}
	if c.Endpoint != "" {
		if err := checkURL("endpoint", c.Endpoint); err != nil {
			return nil, err
		}
	} else if c.AuthURL == "" {
		return nil, errors.New("auth_url is not set, nor an endpoint to call without logging in")
	}

	// DevStack names a CA file even where nothing uses TLS, and the file does not exist.
	tlsConfig, tlsErr := c.tlsConfig()
	if tlsErr != nil && isHTTPS(c.AuthURL) {
		return nil, tlsErr
	}
	transport := newTransport(tlsConfig)
	provider, endpoint := newProvider(transport), c.Endpoint
	if c.AuthURL != "" {
		endpoint, err = startSession(ctx, provider, c, load)
	}
	if err == nil && isHTTPS(endpoint) {
		err = tlsErr
	}
	if err != nil {
		transport.CloseIdleConnections()
		return nil, err
	}
	return networkClient(provider, endpoint), nil
}

func isHTTPS(address string) bool { return strings.HasPrefix(strings.ToLower(address), "https:") }

func newProvider(transport http.RoundTripper) *gophercloud.ProviderClient {
	provider := &gophercloud.ProviderClient{HTTPClient: http.Client{Transport: transport}}
	provider.UseTokenLock()
	provider.UserAgent.Prepend("portpool")
	return provider
}

func networkClient(provider *gophercloud.ProviderClient, endpoint string) *gophercloud.ServiceClient {
	root := strings.TrimSuffix(gophercloud.NormalizeURL(endpoint), "v2.0/")
	return &gophercloud.ServiceClient{
		ProviderClient: provider,
		Type:           "network",
		Endpoint:       root,
		ResourceBase:   root + "v2.0/",
	}
}
