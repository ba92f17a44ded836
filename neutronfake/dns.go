package neutronfake

import (
	"regexp"
	"strings"
)

// serverDomain is what an operator would set as dns_domain in neutron.conf.
const serverDomain = "neutronfake.test."

var dnsSyntax = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.|$))*$`)

func dnsName(value any) (any, error) {
	name, err := parseAs[string](text)(value)
	if name = strings.ToLower(name); err != nil || !dnsSyntax.MatchString(name) {
		return nil, notA("DNS name", value)
	}
	return name, nil
}

func dnsDomain(value any) (any, error) {
	name, err := parseAs[string](dnsName)(value)
	if err != nil || name != "" && !strings.HasSuffix(name, ".") {
		return nil, notA("fully qualified domain name", value)
	}
	return name, nil
}

// portDNSName allows a full name only within the server's domain.
func portDNSName(value any) (any, error) {
	name, err := parseAs[string](dnsName)(value)
	if err != nil || strings.HasSuffix(name, ".") && !strings.HasSuffix(name, "."+serverDomain) {
		return nil, notA("DNS name in "+serverDomain, value)
	}
	return name, nil
}

type dnsRecord struct{ dnsName, dnsDomain string }

func (st *state) setDNS(d *dnsRecord, f fields) {
	if st.offers(withDNS) {
		assign(f, "dns_name", &d.dnsName)
		assign(f, "dns_domain", &d.dnsDomain)
	}
}

func (p *port) dnsAssignment() any {
	return each(p.addresses, func(a address) object {
		host := strings.TrimSuffix(p.dnsName, "."+serverDomain)
		if host == "" {
			host = "host-" + strings.NewReplacer(".", "-", ":", "-").Replace(a.addr.String())
		}
		return object{"ip_address": a.addr, "hostname": host, "fqdn": host + "." + serverDomain}
	})
}
