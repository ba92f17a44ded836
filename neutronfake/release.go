package neutronfake

import "fmt"

// A Release is a major version of Neutron.
type Release int

// The releases that the fake can play, both with ML2/OVN and default policies.
const (
	Release21 Release = 21 // Zed
	Release26 Release = 26 // 2025.1
)

// WithRelease makes the fake answer as one release does. The default is Release21.
// It panics on a release that the fake cannot play.
func WithRelease(r Release) Option {
	if r != Release21 && r != Release26 {
		panic(fmt.Sprintf("neutronfake: cannot play release %d, only %d and %d", r, Release21, Release26))
	}
	return func(s *settings) { s.release = r }
}

// An Extension is a part of Neutron that is off until an operator turns it on.
type Extension string

// The optional extensions, by their aliases in Neutron's list.
const (
	ExtQoS            Extension = "qos"                            // policies, their rules, and qos_policy_id
	ExtDNS            Extension = "dns-integration"                // dns_name and dns_domain are stored, not dropped
	ExtPortForwarding Extension = "floating-ip-port-forwarding"    // floatingips/ID/port_forwardings
	ExtTagsOnCreate   Extension = "tag-ports-during-bulk-creation" // a port create stores its tags
	ExtTrustedPorts   Extension = "port-trusted-vif"               // a port's attribute trusted; needs Release26
)

var extensionFlags = map[Extension]flags{
	ExtQoS: withQoS, ExtDNS: withDNS, ExtPortForwarding: withForwarding, ExtTagsOnCreate: withTagsOnCreate, ExtTrustedPorts: withTrusted,
}

// WithExtensions turns optional extensions on, and all others off. It panics on
// one that is not among the Ext constants.
func WithExtensions(extensions ...Extension) Option {
	var on flags
	for _, e := range extensions {
		if extensionFlags[e] == 0 {
			panic(fmt.Sprintf("neutronfake: %q is not an optional extension", e))
		}
		on |= extensionFlags[e]
	}
	return func(s *settings) { s.extensions = on }
}

// features returns the conditions that hold on this server.
func (s *settings) features() flags {
	f := s.extensions
	if f&withDNS == 0 {
		f |= withoutDNS
	}
	if s.release >= Release26 {
		return f | since26
	}
	return f | before26
}

// offers reports whether all the conditions among f hold.
func (s *settings) offers(f flags) bool { return s.features().cover(f) }

func (s *settings) strandsAddresses() bool {
	if s.strandAddresses != nil {
		return *s.strandAddresses
	}
	return s.offers(before26)
}
