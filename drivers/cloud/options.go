package cloud

import (
	"cmp"
	"fmt"
	"strings"
)

// ParseOptions reads Credentials from options with the names that OpenStack's
// own clients and services use: auth_url, username, project_domain_id, cacert
// and so on. It ignores options that it does not know, and fails on an
// auth_type that it cannot honour or a malformed boolean.
func ParseOptions(options map[string]string) (Credentials, error) {
	o := optionSet(options)
	c := Credentials{
		AuthURL:                     o.text("auth_url"),
		UserID:                      o.text("user_id"),
		Username:                    o.text("username", "user_name"),
		Password:                    o["password"],
		ProjectID:                   o.text("project_id", "tenant_id"),
		ProjectName:                 o.text("project_name", "tenant_name"),
		TrustID:                     o.text("trust_id"),
		ApplicationCredentialID:     o.text("application_credential_id"),
		ApplicationCredentialName:   o.text("application_credential_name"),
		ApplicationCredentialSecret: o["application_credential_secret"],
		Token:                       o.text("token", "auth_token"),
		Region:                      o.text("region_name"),
		Interface:                   o.text("network_interface", "interface", "endpoint_type"),
		Endpoint:                    o.text("network_endpoint_override", "endpoint_override"),
		CACertFile:                  o.text("cacert", "cafile"),
		CertFile:                    o.text("cert", "certfile"),
		KeyFile:                     o.text("key", "keyfile"),
	}
	shared := cmp.Or(o.domain(""), o.domain("default_"), domain{id: o.text("default_domain")})
	user, project := cmp.Or(o.domain("user_"), shared), cmp.Or(o.domain("project_"), shared)
	c.UserDomainID, c.UserDomainName = user.id, user.name
	c.ProjectDomainID, c.ProjectDomainName = project.id, project.name

	insecure, err := o.boolean("insecure", false)
	if err != nil {
		return Credentials{}, err
	}
	verify, err := o.boolean("verify", true)
	if err != nil {
		return Credentials{}, err
	}
	c.Insecure = insecure || !verify
	return o.applyAuthType(c)
}

type optionSet map[string]string

// text returns the first of the synonymous options that is set.
func (o optionSet) text(names ...string) string {
	for _, name := range names {
		if value := strings.TrimSpace(o[name]); value != "" {
			return value
		}
	}
	return ""
}

func (o optionSet) domain(prefix string) domain {
	return domain{o.text(prefix + "domain_id"), o.text(prefix + "domain_name")}
}

func (o optionSet) boolean(name string, unset bool) (bool, error) {
	switch strings.ToLower(o.text(name)) {
	case "":
		return unset, nil
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	default:
		return false, fmt.Errorf("%s %q is not true or false", name, o[name])
	}
}

// applyAuthType drops the secrets of other login methods: a shell in which two
// openrc files were sourced still holds those of the first.
func (o optionSet) applyAuthType(c Credentials) (Credentials, error) {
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
