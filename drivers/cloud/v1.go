package cloud

import (
	"context"
	"errors"
	"net/http"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/internal/login"
)

// V1Provider is what [FromV1] needs of gophercloud v1's *ProviderClient or *ServiceClient.
type V1Provider interface {
	Token() string
	Reauthenticate(previousToken string) error
}

// FromV1 returns a v2 networking client that shares the login of a gophercloud
// v1 client, which needs AllowReauth for the token to be renewed:
//
//	client, err := cloud.FromV1(network, network.Endpoint, network.HTTPClient.Transport)
//
// Pass v1's transport to keep its TLS settings, or nil for this package's.
// FromV1 makes no call, and fails only on a missing provider or a malformed endpoint.
func FromV1(v1 V1Provider, endpoint string, transport http.RoundTripper) (*gophercloud.ServiceClient, error) {
	if v1 == nil {
		return nil, errors.New("the gophercloud v1 provider is nil")
	}
	if err := checkURL("endpoint", endpoint); err != nil {
		return nil, err
	}
	if transport == nil {
		transport = newTransport(nil)
	}
	provider := newProvider(transport)
	provider.SetToken(v1.Token())
	pacer := login.NewPacer()
	provider.ReauthFunc = func(ctx context.Context) error {
		defer func() { provider.SetToken(v1.Token()) }()
		refused := provider.Token()
		if v1.Token() != refused {
			pacer.Reset() // v1 has logged in by itself
			return nil
		}
		ctx, cancel := sharedLogin(ctx)
		defer cancel()
		return pacer.Try(ctx, func(ctx context.Context) error {
			// v1's login takes no context, and must not hold up every caller for good.
			done := make(chan error, 1)
			go func() { done <- v1.Reauthenticate(refused) }()
			select {
			case err := <-done:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}
	return networkClient(provider, endpoint), nil
}
