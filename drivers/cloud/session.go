package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/portpool/portpool/internal/login"
)

const loginTimeout = 30 * time.Second

var errOtherProject = errors.New("the new credentials are for another project, which takes a restart")

// session keeps a provider logged in. It needs no lock, since gophercloud runs
// one renewal at a time.
type session struct {
	provider    *gophercloud.ProviderClient
	transport   http.RoundTripper
	load        func() (Credentials, error)
	credentials Credentials // the last that load returned
	projectID   string
	pacer       *login.Pacer
}

// startSession logs provider in, and returns Neutron's address.
func startSession(ctx context.Context, provider *gophercloud.ProviderClient, c Credentials, load func() (Credentials, error)) (string, error) {
	s := &session{provider: provider, transport: provider.HTTPClient.Transport, load: load, credentials: c, pacer: login.NewPacer()}
	catalog, err := s.login(ctx)
	if err != nil {
		return "", err
	}
	provider.IdentityEndpoint = gophercloud.NormalizeURL(c.AuthURL)
	provider.IdentityBase = provider.IdentityEndpoint
	provider.EndpointLocator = func(opts gophercloud.EndpointOpts) (string, error) {
		return openstack.V3Endpoint(context.Background(), provider, catalog, opts)
	}
	provider.ReauthFunc = s.renew
	return c.neutronEndpoint(provider.EndpointLocator)
}

func (s *session) renew(ctx context.Context) error {
	latest, loadErr := s.load()
	if loadErr == nil && latest != s.credentials {
		s.credentials = latest
		s.pacer.Reset()
	}
	ctx, cancel := sharedLogin(ctx)
	defer cancel()
	err := s.pacer.Try(ctx, func(ctx context.Context) error {
		_, err := s.login(ctx)
		return err
	})
	if err != nil && loadErr != nil {
		return fmt.Errorf("read the credentials again: %w; with the earlier ones: %w", loadErr, err)
	}
	return err
}

// sharedLogin returns the context for a login that every refused caller waits for.
// The caller that happened to start it must not be able to cancel it.
func sharedLogin(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), loginTimeout)
}

func (s *session) login(ctx context.Context) (_ *tokens.ServiceCatalog, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("log in as %v: %w", s.credentials, err)
		}
	}()
	token, err := s.credentials.requestToken(ctx, s.transport)
	if err != nil {
		return nil, err
	}
	project, err := token.ExtractProject()
	if err != nil {
		return nil, err
	}
	catalog, err := token.ExtractServiceCatalog()
	if err != nil {
		return nil, err
	}
	// Another project may not see the pool's ports, which would all seem deleted.
	projectID := cmp.Or(project, &tokens.Project{}).ID
	if s.projectID != "" && projectID != s.projectID {
		return nil, errOtherProject
	}
	s.projectID = projectID
	return catalog, s.provider.SetTokenAndAuthResult(token)
}

// tokenReply is Keystone's answer to making or checking a token.
type tokenReply interface {
	gophercloud.AuthResult
	ExtractProject() (*tokens.Project, error)
	ExtractServiceCatalog() (*tokens.ServiceCatalog, error)
}

var identityVersion = regexp.MustCompile(`/v[23](\.\d+)?/(auth/tokens/)?$`)

// requestToken skips version discovery: v3 is the only version left, and behind a
// proxy Keystone often advertises an address that clients cannot reach. gophercloud's
// AuthenticateV3 would cut a path such as /dev1/identity at the "v1".
func (c Credentials) requestToken(ctx context.Context, transport http.RoundTripper) (tokenReply, error) {
	if err := checkURL("auth_url", c.AuthURL); err != nil {
		return nil, err
	}
	opts, err := c.authOptions()
	if err != nil {
		return nil, err
	}
	keystone := &gophercloud.ServiceClient{
		ProviderClient: newProvider(transport),
		Endpoint:       identityVersion.ReplaceAllString(gophercloud.NormalizeURL(c.AuthURL), "/") + "v3/",
	}
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	if opts.TokenID != "" && *opts.Scope == (gophercloud.AuthScope{}) {
		keystone.SetToken(opts.TokenID)
		reply := tokens.Get(ctx, keystone, opts.TokenID)
		return reply, reply.Err
	}
	reply := tokens.Create(ctx, keystone, opts)
	return reply, reply.Err
}

// neutronEndpoint asks for no API version: gophercloud would check it with a
// call to Neutron that has no deadline.
func (c Credentials) neutronEndpoint(locate gophercloud.EndpointLocator) (endpoint string, err error) {
	if c.Endpoint != "" {
		return c.Endpoint, nil
	}
	interfaces, err := c.interfaces()
	if err != nil {
		return "", err
	}
	wanted := gophercloud.EndpointOpts{Type: cmp.Or(c.serviceType, "network"), Name: c.serviceName, Region: c.Region}
	for _, wanted.Availability = range interfaces {
		if endpoint, err = locate(wanted); err == nil {
			return endpoint, nil
		}
	}
	service := ""
	if c.serviceType != "" || c.serviceName != "" {
		service = "network_service_type, network_service_name, "
	}
	return "", fmt.Errorf("find Neutron for %v (check the project, %sinterface %q and region_name %q): %w",
		c, service, cmp.Or(c.Interface, "public"), c.Region, err)
}
