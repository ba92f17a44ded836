package cloud

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"gopkg.in/gcfg.v1"

	"github.com/portpool/portpool/internal/textfile"
)

// LoadCloudConf reads the [Global] section of a cloud.conf, the file of Kubernetes'
// cloud-provider-openstack and of the Cinder CSI driver. With use-clouds, a cloud
// in clouds.yaml supplies what the section leaves out. It makes no network call.
func LoadCloudConf(path string) (Credentials, error) {
	text, err := textfile.Load(path)
	if err != nil {
		return Credentials{}, err
	}
	// gcfg is the provider's own parser. Its quotes, escapes and comments differ from other INI files'.
	var file struct{ Global globalSection }
	if err := gcfg.FatalOnly(gcfg.ReadStringInto(&file, text)); err != nil {
		return Credentials{}, fmt.Errorf("%s: %w", path, err)
	}
	c, err := file.Global.credentials()
	if err != nil {
		return Credentials{}, fmt.Errorf("%s: [Global]: %w", path, err)
	}
	return c, nil
}

type globalSection struct {
	AuthURL          string `gcfg:"auth-url"`
	UserID           string `gcfg:"user-id"`
	Username         string `gcfg:"username"`
	Password         string `gcfg:"password"`
	TenantID         string `gcfg:"tenant-id"`
	TenantName       string `gcfg:"tenant-name"`
	DomainID         string `gcfg:"domain-id"`
	DomainName       string `gcfg:"domain-name"`
	UserDomainID     string `gcfg:"user-domain-id"`
	UserDomainName   string `gcfg:"user-domain-name"`
	TenantDomainID   string `gcfg:"tenant-domain-id"`
	TenantDomainName string `gcfg:"tenant-domain-name"`
	TrustID          string `gcfg:"trust-id"`
	TrusteeID        string `gcfg:"trustee-id"`
	TrusteePassword  string `gcfg:"trustee-password"`
	CredentialID     string `gcfg:"application-credential-id"`
	CredentialName   string `gcfg:"application-credential-name"`
	CredentialSecret string `gcfg:"application-credential-secret"`
	Region           string `gcfg:"region"`
	EndpointType     string `gcfg:"os-endpoint-type"`
	CAFile           string `gcfg:"ca-file"`
	CertFile         string `gcfg:"cert-file"`
	KeyFile          string `gcfg:"key-file"`
	TLSInsecure      string `gcfg:"tls-insecure"`
	UseClouds        bool   `gcfg:"use-clouds"`
	CloudsFile       string `gcfg:"clouds-file"`
	Cloud            string `gcfg:"cloud"`
}

func (g globalSection) credentials() (Credentials, error) {
	// Verifying would match the provider, and not verifying would match what was meant.
	if yes, _ := strconv.ParseBool(g.TLSInsecure); yes && g.TLSInsecure != "true" {
		return Credentials{}, fmt.Errorf("tls-insecure is %q, which the cloud provider reads as false; write true or false", g.TLSInsecure)
	}
	if g.TrustID != "" {
		g.UserID, g.Password = cmp.Or(g.TrusteeID, g.UserID), cmp.Or(g.TrusteePassword, g.Password)
		g.TenantID, g.TenantName = "", ""
	}
	s, e := newSource(g.Cloud), merge()
	if g.UseClouds {
		s.cloudsPath = cmp.Or(g.CloudsFile, s.cloudsPath)
		var err error
		if e, err = s.fileEntry(); err != nil {
			return Credentials{}, fmt.Errorf("use-clouds: %w", err)
		}
	}
	// Auth wins over the rest of an entry, and the network_ keys over the general ones.
	for key, value := range g.options() {
		if value != "" {
			e.Auth.set(key, value)
		}
	}
	c, err := s.complete(e, "")
	if err == nil && c.AuthURL == "" && c.Endpoint == "" {
		return Credentials{}, errors.New("auth-url is not set, nor use-clouds")
	}
	return c, err
}

func (g globalSection) options() map[string]string {
	options := map[string]string{
		"auth_url":                      g.AuthURL,
		"user_id":                       g.UserID,
		"username":                      g.Username,
		"password":                      g.Password,
		"project_id":                    g.TenantID,
		"project_name":                  g.TenantName,
		"domain_id":                     g.DomainID,
		"domain_name":                   g.DomainName,
		"user_domain_id":                g.UserDomainID,
		"user_domain_name":              g.UserDomainName,
		"project_domain_id":             g.TenantDomainID,
		"project_domain_name":           g.TenantDomainName,
		"trust_id":                      g.TrustID,
		"application_credential_id":     g.CredentialID,
		"application_credential_name":   g.CredentialName,
		"application_credential_secret": g.CredentialSecret,
		"network_region_name":           g.Region,
		"network_endpoint_type":         g.EndpointType,
		"cacert":                        g.CAFile,
		"cert":                          g.CertFile,
		"key":                           g.KeyFile,
	}
	if g.TLSInsecure != "" {
		// The provider takes only this spelling for yes.
		options["insecure"] = strconv.FormatBool(g.TLSInsecure == "true")
	}
	return options
}
