package cloud

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
)

const loginTimeout = 30 * time.Second

// Connect is [Load] followed by [Credentials.Connect].
func Connect(ctx context.Context, name string) (*gophercloud.ServiceClient, error) {
	c, err := Load(name)
	if err != nil {
		return nil, err
	}
	return c.Connect(ctx)
}

// Connect logs in and returns a networking client that is safe for concurrent
// use. It blocks for one call to Keystone, 30 seconds at most; ctx covers only
// that call. If Keystone refuses, the error wraps a
// [gophercloud.ErrUnexpectedResponseCode].
func (c Credentials) Connect(ctx context.Context) (*gophercloud.ServiceClient, error) {
	if c.Endpoint != "" {
		if err := checkURL("endpoint", c.Endpoint); err != nil {
			return nil, err
		}
	} else if c.AuthURL == "" {
		return nil, errors.New("auth_url is not set, nor an endpoint to call without logging in")
	}
	tlsConfig, err := c.tlsConfig()
	if err != nil {
		return nil, err
	}
	transport := newTransport(tlsConfig)
	if c.AuthURL == "" {
		return networkClient(newProvider(transport), c.Endpoint), nil
	}

	provider, err := c.login(ctx, transport)
	if err != nil {
		transport.CloseIdleConnections()
		return nil, fmt.Errorf("log in as %v: %w", c, err)
	}
	endpoint, err := c.neutronEndpoint(provider)
	if err != nil {
		transport.CloseIdleConnections()
		return nil, err
	}
	return networkClient(provider, endpoint), nil
}

func (c Credentials) login(ctx context.Context, transport http.RoundTripper) (*gophercloud.ProviderClient, error) {
	if err := checkURL("auth_url", c.AuthURL); err != nil {
		return nil, err
	}
	opts, err := c.authOptions()
	if err != nil {
		return nil, err
	}
	// Version discovery is skipped: v3 is the only version left, and behind a
	// proxy Keystone often advertises an address that clients cannot reach.
	provider := newProvider(transport)
	provider.IdentityEndpoint = gophercloud.NormalizeURL(c.AuthURL)
	provider.IdentityBase = provider.IdentityEndpoint

	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	if err := openstack.AuthenticateV3(ctx, provider, opts, gophercloud.EndpointOpts{}); err != nil {
		return nil, err
	}
	if renew := provider.ReauthFunc; renew != nil {
		// Every refused caller waits for this one login, so the caller that
		// happened to start it must not be able to cancel it.
		provider.ReauthFunc = func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loginTimeout)
			defer cancel()
			return renew(ctx)
		}
	}
	return provider, nil
}

// neutronEndpoint asks for no API version: gophercloud would check it with a
// call to Neutron that has no deadline.
func (c Credentials) neutronEndpoint(provider *gophercloud.ProviderClient) (string, error) {
	if c.Endpoint != "" {
		return c.Endpoint, nil
	}
	availability, err := c.availability()
	if err != nil {
		return "", err
	}
	endpoint, err := provider.EndpointLocator(gophercloud.EndpointOpts{
		Type: "network", Region: c.Region, Availability: availability,
	})
	if err != nil {
		return "", fmt.Errorf("find Neutron for %v (check the project, interface %q and region_name %q): %w",
			c, availability, c.Region, err)
	}
	return endpoint, nil
}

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
