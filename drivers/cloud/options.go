package cloud

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// ParseOptions reads Credentials from options with the names that OpenStack's
// own clients and services use: auth_url, username, project_domain_id, cacert
// and so on. It ignores options that it does not know. It fails, and names the
// option, on an auth_type or a scope that it cannot honour or a malformed boolean.
func ParseOptions(options map[string]string) (Credentials, error) {
	return lookup(func(name string) string { return options[name] }).credentials()
}

// A lookup returns the value of an option, or "" if it is not set.
type lookup func(name string) string

// text returns the first of the synonymous options that is set.
func (o lookup) text(names ...string) string { return strings.TrimSpace(o(o.first(names...))) }

// first returns the name of the first option that is set, or "".
func (o lookup) first(names ...string) string {
	for _, name := range names {
		if strings.TrimSpace(o(name)) != "" {
			return name
		}
	}
	return ""
}

// credentials lists synonyms in openstacksdk's order of precedence.
func (o lookup) credentials() (Credentials, error) {
	c := Credentials{
		AuthURL:                     o.text("auth_url"),
		UserID:                      o.text("user_id"),
		Username:                    o.text("username", "user_name"),
		Password:                    o("password"),
		ProjectID:                   o.text("project_id", "tenant_id"),
		ProjectName:                 o.text("project_name", "tenant_name"),
		TrustID:                     o.text("trust_id"),
		ApplicationCredentialID:     o.text("application_credential_id"),
		ApplicationCredentialName:   o.text("application_credential_name"),
		ApplicationCredentialSecret: o("application_credential_secret"),
		Token:                       o.text("token", "auth_token"),
		Region:                      o.text("network_region_name", "region_name"),
		Interface:                   o.text("network_endpoint_type", "network_interface", "endpoint_type", "interface"),
		Endpoint:                    o.text("network_endpoint_override", "network_endpoint", "endpoint_override"),
		CACertFile:                  o.text("cacert", "cafile"),
		CertFile:                    o.text("cert", "certfile"),
		KeyFile:                     o.text("key", "keyfile"),
		serviceType:                 o.text("network_service_type"),
		serviceName:                 o.text("network_service_name"),
	}
	c.UserDomainID, c.UserDomainName = o.domain("user")
	c.ProjectDomainID, c.ProjectDomainName = o.domain("project")

	insecure, err := o.boolean("insecure", false)
	if err != nil {
		return Credentials{}, err
	}
	verify, err := o.boolean("verify", true)
	if err != nil {
		return Credentials{}, err
	}
	c.Insecure = insecure || !verify
	if c, err = o.applyAuthType(c); err != nil {
		return Credentials{}, err
	}
	if err := o.checkScope(c); err != nil {
		return Credentials{}, err
	}
	return c, nil
}

// domain returns the domain of the "user" or the "project".
func (o lookup) domain(of string) (id, name string) {
	id = o.text(of+"_domain_id", "domain_id", "default_domain_id")
	name = o.text(of+"_domain_name", "domain_name", "default_domain_name")
	if id == "" && name == "" {
		id = o.text("default_domain")
	}
	return id, name
}

func (o lookup) boolean(name string, unset bool) (bool, error) {
	switch strings.ToLower(o.text(name)) {
	case "":
		return unset, nil
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	default:
		return false, fmt.Errorf("%s %q is not true or false", name, o(name))
	}
}

// applyAuthType drops the secrets of other login methods: a shell in which two
// openrc files were sourced still holds those of the first.
func (o lookup) applyAuthType(c Credentials) (Credentials, error) {
	authType := o.text("auth_type", "auth_plugin")
	switch strings.TrimPrefix(strings.ToLower(authType), "v3") {
	case "":
	case "password":
		c.ApplicationCredentialID, c.ApplicationCredentialName, c.Token = "", "", ""
	case "applicationcredential":
		c.Password, c.Token = "", ""
	case "token":
		c.ApplicationCredentialID, c.ApplicationCredentialName, c.Password = "", "", ""
	case "none", "noauth":
		c.AuthURL, c.Endpoint = "", cmp.Or(c.Endpoint, o.text("endpoint"))
	default:
		return Credentials{}, fmt.Errorf(
			"auth_type %q is not supported; use password, v3applicationcredential, token or none", authType)
	}
	return c, nil
}

// checkScope refuses a login to anything but a project. Leaving such a scope
// out would log in to the user's default project, which nobody asked for.
func (o lookup) checkScope(c Credentials) error {
	project := o.first("project_id", "tenant_id", "project_name", "tenant_name")
	wider := o.first("system_scope", "domain_id", "domain_name")
	switch {
	case c.AuthURL == "" || c.usesApplicationCredential():
		return nil
	case c.TrustID != "" && project != "":
		return errors.New("trust_id and " + project + " are both set, but a login has only one scope")
	case c.TrustID == "" && project == "" && wider != "":
		return errors.New(wider + " without a project asks for a login that cannot own ports; name a project")
	default:
		return nil
	}
}
