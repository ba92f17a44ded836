package neutronfake

import (
	"net/netip"
	"slices"
)

type addressGroup struct {
	record
	addresses []netip.Prefix
}

var addressGroupSchema = &schema[*addressGroup]{
	title: "AddressGroup", one: "address_group", missingMsg: "Address group %s could not be found.",
	attributes: withOwner([]attribute[*addressGroup]{
		{"name", writable | searchable, text, nameOf[*addressGroup]},
		{"description", writable | filterable, text, descriptionOf[*addressGroup]},
		{"addresses", onCreate, nullable(prefixList), func(g *addressGroup) any { return orEmpty(g.addresses) }},
	}),
}

var addressGroups = plain(addressGroupSchema, func(st *state) *table[*addressGroup] { return &st.addressGroups },
	addressGroup{}, (*state).setAddressGroup, (*state).releaseAddressGroup)

func (*state) setAddressGroup(_ caller, g *addressGroup, f fields) error {
	assign(f, "addresses", &g.addresses)
	return nil
}

func (st *state) releaseAddressGroup(g *addressGroup) error {
	if st.rules.count("remote_address_group_id", g.id) > 0 {
		return conflict("AddressGroupInUse", "Address group %s is in use on one or more security group rules.", g.id)
	}
	return nil
}

func (*state) addAddresses(_ caller, g *addressGroup, body object) (any, error) {
	added, err := parameter[[]netip.Prefix](body, "addresses", prefixList)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(added, among(g.addresses)); i >= 0 {
		return nil, invalid("AddressesAlreadyExist", "Addresses ['%s'] already exist in the address group %s.", added[i], g.id)
	}
	g.addresses = slices.Concat(g.addresses, added)
	return nil, nil
}

func (*state) removeAddresses(_ caller, g *addressGroup, body object) (any, error) {
	removed, err := parameter[[]netip.Prefix](body, "addresses", prefixList)
	if err != nil {
		return nil, err
	}
	if unknown := slices.DeleteFunc(slices.Clone(removed), among(g.addresses)); len(unknown) > 0 {
		return nil, notFound("AddressesNotFound", "Addresses ['%s'] not found in the address group %s.", unknown[0], g.id)
	}
	g.addresses = slices.DeleteFunc(slices.Clone(g.addresses), among(removed))
	return nil, nil
}
