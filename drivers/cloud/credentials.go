package cloud

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
)

// Credentials say where a cloud is and how to log in to it with Keystone v3.
//
// An application credential is preferred to a password, a password to a token,
// and an id to the matching name. Printing or logging Credentials shows no secret.
type Credentials struct {
	// AuthURL is Keystone's address, with or without /v3. If it is empty,
	// Endpoint is called without a token.
	AuthURL string

	UserID, Username string
	Password         string `json:"-"`
	// The user's domain defaults to the project's, and then to "default".
	UserDomainID, UserDomainName string

	ProjectID, ProjectName string
	// The project's domain defaults to the user's.
	ProjectDomainID, ProjectDomainName string
	// TrustID scopes the token to a trust instead of a project.
	TrustID string

	// An application credential carries its own project. Giving it by name
	// needs the user too.
	ApplicationCredentialID, ApplicationCredentialName string
	ApplicationCredentialSecret                        string `json:"-"`

	// Token is an existing token. The client stops working when it expires.
	Token string `json:"-"`

	// Region and Interface (public, the default; internal; admin) pick Neutron's
	// address from the catalog. Interface may list several, separated by commas, in
	// order of preference. Endpoint gives the address directly.
	Region, Interface, Endpoint string

	// CACertFile replaces the system's certificate authorities. CertFile and
	// KeyFile are a client certificate. All three hold PEM.
	CACertFile, CertFile, KeyFile string
	// Insecure accepts any server certificate.
	Insecure bool

	// These are for a catalog that lists Neutron under another type, or more than once.
	serviceType, serviceName string
}

// String says who logs in where.
func (c Credentials) String() string {
	if c.AuthURL == "" {
		return "no login at " + redacted(c.Endpoint)
	}
	who := "a token"
	if name := cmp.Or(c.ApplicationCredentialID, c.ApplicationCredentialName); name != "" {
		who = fmt.Sprintf("application credential %q", name)
	} else if name := cmp.Or(c.Username, c.UserID); name != "" {
		who = fmt.Sprintf("user %q", name)
	}
	return who + " at " + redacted(c.AuthURL)
}

// GoString keeps secrets out of the %#v format.
func (c Credentials) GoString() string { return "cloud.Credentials(" + c.String() + ")" }

// LogValue keeps secrets out of structured logs.
func (c Credentials) LogValue() slog.Value { return slog.StringValue(c.String()) }

func redacted(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "(a malformed URL)"
	}
	return u.Redacted()
}

func checkURL(option, address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return fmt.Errorf("%s %q is not an http:// or https:// URL", option, redacted(address))
	}
	return nil
}

// authOptions picks one way to log in. Real files say more than is needed, such
// as a project's id and its name, and gophercloud refuses most such surplus.
func (c Credentials) authOptions() (*gophercloud.AuthOptions, error) {
	switch {
	case c.usesApplicationCredential():
		return c.applicationCredentialLogin()
	case c.Password != "":
		return c.passwordLogin()
	case c.Token != "":
		return &gophercloud.AuthOptions{TokenID: c.Token, Scope: c.scope()}, nil
	default:
		return nil, errors.New("no password, application credential or token is set")
	}
}

func (c Credentials) usesApplicationCredential() bool {
	return c.ApplicationCredentialID != "" || c.ApplicationCredentialName != ""
}

func (c Credentials) applicationCredentialLogin() (*gophercloud.AuthOptions, error) {
	if c.ApplicationCredentialSecret == "" {
		return nil, errors.New("application_credential_secret is not set")
	}
	if c.ApplicationCredentialID == "" && c.UserID == "" && c.Username == "" {
		return nil, errors.New("application_credential_name needs username or user_id")
	}
	opts := c.user()
	opts.ApplicationCredentialID = c.ApplicationCredentialID
	opts.ApplicationCredentialName = c.ApplicationCredentialName
	opts.ApplicationCredentialSecret = c.ApplicationCredentialSecret
	return opts, nil
}

func (c Credentials) passwordLogin() (*gophercloud.AuthOptions, error) {
	if c.UserID == "" && c.Username == "" {
		return nil, errors.New("a password needs username or user_id")
	}
	opts := c.user()
	opts.Password = c.Password
	opts.Scope = c.scope()
	return opts, nil
}

func (c Credentials) user() *gophercloud.AuthOptions {
	opts := &gophercloud.AuthOptions{UserID: c.UserID}
	if c.UserID == "" {
		d := firstDomain(c.userDomain(), c.projectDomain())
		opts.Username, opts.DomainID, opts.DomainName = c.Username, d.id, d.name
	}
	return opts
}

// An empty scope leaves Keystone to use the user's default project.
func (c Credentials) scope() *gophercloud.AuthScope {
	switch {
	case c.TrustID != "":
		return &gophercloud.AuthScope{TrustID: c.TrustID}
	case c.ProjectID != "":
		return &gophercloud.AuthScope{ProjectID: c.ProjectID}
	case c.ProjectName != "":
		d := firstDomain(c.projectDomain(), c.userDomain())
		return &gophercloud.AuthScope{ProjectName: c.ProjectName, DomainID: d.id, DomainName: d.name}
	default:
		return &gophercloud.AuthScope{}
	}
}

type domain struct{ id, name string }

func (c Credentials) userDomain() domain    { return domain{c.UserDomainID, c.UserDomainName} }
func (c Credentials) projectDomain() domain { return domain{c.ProjectDomainID, c.ProjectDomainName} }

// firstDomain returns the first domain that is set, by id or by name but never both.
func firstDomain(preferred, fallback domain) domain {
	d := cmp.Or(preferred, fallback, domain{id: "default"})
	if d.id != "" {
		d.name = ""
	}
	return d
}

func (c Credentials) interfaces() ([]gophercloud.Availability, error) {
	var all []gophercloud.Availability
	for _, name := range splitList(c.Interface) {
		// Keystone v2 spelled them publicURL and so on, and many files still do.
		switch a := gophercloud.Availability(strings.TrimSuffix(strings.ToLower(name), "url")); a {
		case gophercloud.AvailabilityPublic, gophercloud.AvailabilityInternal, gophercloud.AvailabilityAdmin:
			all = append(all, a)
		default:
			return nil, fmt.Errorf("interface %q is not public, internal or admin", name)
		}
	}
	if len(all) == 0 {
		all = append(all, gophercloud.AvailabilityPublic)
	}
	return all, nil
}
