package neutronfake

type addressScope struct {
	record
	version int
}

var scopeSchema = &schema[*addressScope]{
	title: "AddressScope", one: "address_scope", missingMsg: "Address scope %s could not be found.",
	attributes: withProject(withID([]attribute[*addressScope]{
		{"name", writable | searchable, text, nameOf[*addressScope]},
		{"ip_version", onCreate | required | searchable, ipVersion, func(s *addressScope) any { return s.version }},
		{"shared", writable | searchable | derived | adminWrite, boolean, sharedOf[*addressScope]},
	})),
}

var scopes = plain(scopeSchema, func(st *state) *table[*addressScope] { return &st.scopes },
	addressScope{}, (*state).setScope, (*state).releaseScope)

func (*state) setScope(_ caller, s *addressScope, f fields) error {
	if f["shared"] == false && s.grantedTo(everyProject, accessShared) {
		return invalid("AddressScopeUpdateError", "Unable to update address scope %s : Shared address scope can't be unshared.", s.id)
	}
	assign(f, "ip_version", &s.version)
	return nil
}

func (st *state) releaseScope(s *addressScope) error {
	if st.subnetPools.count("address_scope_id", s.id) > 0 {
		return conflict("AddressScopeInUse", "Unable to complete operation on address scope %s. "+
			"There are one or more subnet pools in use on the address scope.", s.id)
	}
	return nil
}

// scopeOf returns how a network shows the address scope of one IP version.
func scopeOf(version int) func(*network) any {
	return func(n *network) any {
		for _, s := range n.subnets {
			if s.source != nil && versionOf(s.cidr.Addr()) == version {
				return orNull(s.source.scopeID)
			}
		}
		return nil
	}
}
