package kuryrconf

import (
	"cmp"
	"strings"

	"github.com/hashicorp/go-multierror"

	"github.com/portpool/portpool/drivers/cloud"
)

// connectionOptions say how to reach Neutron. They belong in [neutron] even if
// auth_section names another section for the login.
var connectionOptions = []string{
	"cafile", "certfile", "keyfile", "insecure", "cacert", "cert", "key", "verify",
	"endpoint_type", "interface", "endpoint_override",
}

func (r *reader) credentials() *cloud.Credentials {
	shared := r.option("neutron", "auth_section")
	section := cmp.Or(strings.ToLower(shared.value), "neutron")
	if shared.value != "" && r.sections[section] == nil {
		r.fault(shared, "the file has no such section")
	}
	options := r.loginOptions(section)
	c, err := cloud.ParseOptions(options)
	if err != nil {
		r.faults = multierror.Append(r.faults, invalid("[%s] %v", section, err))
	}
	if c.AuthURL == "" && (c.Endpoint == "" || options["auth_type"] == "") {
		if c.Password != "" || c.ApplicationCredentialSecret != "" {
			r.fault(r.option(section, "auth_url"), "the other credentials need it")
		}
		return nil
	}
	for _, name := range nameOptions {
		if raw := r.sections[section][name]; raw == unquote(raw) && anyComment.MatchString(raw) {
			r.warn(r.option(section, name), "as in Kuryr, all of this is the name; put a comment on a line of its own")
		}
	}
	return &c
}

func (r *reader) loginOptions(section string) map[string]string {
	options := map[string]string{}
	for name := range r.sections[section] {
		options[name] = r.sections.text(section, name)
	}
	for _, name := range connectionOptions {
		own := r.option("neutron", name)
		if own.value == "" && options[name] != "" {
			r.warn(r.option(section, name), "ignored, as in Kuryr; set it in [neutron]")
		}
		options[name] = own.value
	}
	options["region_name"] = cmp.Or(r.option("neutron", "region_name").value, options["region_name"])
	if preferred := r.option("neutron", "valid_interfaces").list(); len(preferred) > 0 {
		options["network_interface"] = strings.Join(preferred, ",")
	}
	return options
}
