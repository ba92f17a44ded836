package pool

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Request asks for one port for one owner.
type Request struct {
	// Owner names who holds the port, such as "default/web-1/<uid>/eth0". It may
	// become the port's name, so it is at most 255 bytes of printable text, with
	// no character outside the Basic Multilingual Plane, and is not [IdleName].
	Owner string
	Spec
	// PortID lends the Manager a port that the caller made. It is bound and
	// unbound like any other, but never pooled, readdressed or deleted, and it
	// keeps its groups unless the Spec says otherwise. It needs [Config.Held], and
	// excludes Addresses, MAC and Attributes.
	PortID string

	// Addresses, up to 16, and MAC ask for exactly these. The port is then created
	// for the request, and deleted on release. An unleased port of the Manager that
	// has one of them makes way. Any other is [ErrAddressInUse].
	Addresses []netip.Addr
	MAC       net.HardwareAddr
	// Attributes are written to the port for this lease alone, with one update.
	// Repeat the request to change them. Nil leaves them as they are.
	Attributes *Attributes
	// Verify has the port read from Neutron before it is handed out. One that was
	// changed or deleted while it was idle is passed over. For an owner that has
	// its lease already, such a port is an error.
	Verify bool
}

// Attributes are settings of a port that last for one lease. Unlike those of a
// Spec, they do not split pools. One that the cloud lacks is [ErrUnsupported].
type Attributes struct {
	// AddressPairs are further addresses that the port may send from, such as a VIP.
	AddressPairs []AddressPair
	DNSName      string
	QoSPolicyID  string
	// Tags are added to [Config.Tags]. Neutron takes them in a request of their own.
	Tags     []string
	DeviceID string
	// Name is the port's name, for people who list ports. It needs [Config.Held].
	Name string
}

// AddressPair is one of Neutron's allowed address pairs.
type AddressPair struct {
	// Prefix is a range of addresses, or one address with its full length, such as 10.0.0.9/32.
	Prefix netip.Prefix
	// MAC may be empty, for the port's own.
	MAC net.HardwareAddr
}

const (
	maxAddresses = 16
	// maxPairs is well above Neutron's default limit of 10, which operators can raise.
	maxPairs = 256
)

// noAttributes are those of a clean port. It is never changed.
var noAttributes = &Attributes{}

func (a *Attributes) isEmpty() bool { return a == nil || a.equal(noAttributes) }

func (a *Attributes) equal(b *Attributes) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.DNSName == b.DNSName && a.QoSPolicyID == b.QoSPolicyID && a.DeviceID == b.DeviceID && a.Name == b.Name &&
		slices.Equal(a.Tags, b.Tags) &&
		slices.EqualFunc(a.AddressPairs, b.AddressPairs, func(p, q AddressPair) bool { return p.compare(q) == 0 })
}

func (p AddressPair) compare(q AddressPair) int {
	return cmp.Or(p.Prefix.Compare(q.Prefix), bytes.Compare(p.MAC, q.MAC))
}

// canonical returns a copy whose sets are sorted and share no memory with a.
func (a Attributes) canonical() *Attributes {
	a.Tags, a.QoSPolicyID = sortedSet(a.Tags), strings.ToLower(a.QoSPolicyID)
	a.AddressPairs = slices.SortedFunc(slices.Values(a.AddressPairs), AddressPair.compare)
	a.AddressPairs = slices.CompactFunc(a.AddressPairs, func(p, q AddressPair) bool { return p.compare(q) == 0 })
	for i := range a.AddressPairs {
		a.AddressPairs[i].MAC = slices.Clone(a.AddressPairs[i].MAC)
	}
	return &a
}

func (a *Attributes) faults(cfg *Config, security Security) []error {
	faults := tagFaults("Attributes.Tags, with Config.Tags,", sortedSet(slices.Concat(a.Tags, cfg.Tags)))
	faults = append(faults, checkOptionalID("Attributes.DNSName", a.DNSName), checkOptionalID("Attributes.QoSPolicyID", a.QoSPolicyID))
	if a.DeviceID != "" {
		faults = append(faults, checkText("Attributes.DeviceID", a.DeviceID))
	}
	if a.Name != "" {
		faults = append(faults, cfg.checkFreeName("Attributes.Name", a.Name))
	}
	switch {
	case len(a.AddressPairs) > maxPairs:
		return append(faults, fmt.Errorf("field Attributes.AddressPairs has %d entries; the limit is %d", len(a.AddressPairs), maxPairs))
	case len(a.AddressPairs) > 0 && security == SecurityOff:
		faults = append(faults, errors.New("field Attributes.AddressPairs needs port security, which is off"))
	}
	for _, pair := range a.AddressPairs {
		if !pair.Prefix.IsValid() || pair.Prefix != pair.Prefix.Masked() {
			faults = append(faults, fmt.Errorf("the address pair %s is neither a range nor one address with its full length", pair.Prefix))
		}
		faults = append(faults, checkMAC("the MAC of an address pair", pair.MAC))
	}
	return faults
}

func checkMAC(field string, mac net.HardwareAddr) error {
	if len(mac) > 0 && (len(mac) != 6 || mac[0]&1 != 0 || bytes.Equal(mac, make([]byte, 6))) {
		return fmt.Errorf("%s, %s, is not a unicast address of 6 bytes", field, mac)
	}
	return nil
}

func (r *Request) isCustom() bool {
	return len(r.Addresses) > 0 || len(r.MAC) > 0 || r.Attributes != nil
}

// normalize checks a request, and spells all but its Spec as Neutron does.
func (r *Request) normalize(cfg *Config) error {
	if err := validateOwner(r.Owner); err != nil {
		return err
	}
	switch r.PortID = strings.ToLower(r.PortID); {
	case r.PortID == "" && r.isCustom():
		return r.normalizeCustom(cfg)
	case r.PortID == "":
		return r.validate()
	case cfg.Held == nil:
		return fmt.Errorf("%w request: PortID needs Config.Held, since a lent port's name is not ours to write", ErrInvalid)
	case r.isCustom():
		return fmt.Errorf("%w request: a lent port keeps its own Addresses, MAC and Attributes", ErrInvalid)
	}
	return invalid("request", append(r.faults(), checkID("PortID", r.PortID)))
}

func (r *Request) normalizeCustom(cfg *Config) error {
	if err := r.validate(); err != nil {
		return err
	}
	if len(r.Addresses) > maxAddresses {
		return fmt.Errorf("%w request: Addresses has %d entries; the limit is %d", ErrInvalid, len(r.Addresses), maxAddresses)
	}
	faults := []error{checkMAC("field MAC", r.MAC)}
	r.Addresses, r.MAC = slices.Clone(r.Addresses), slices.Clone(r.MAC)
	for i, address := range r.Addresses {
		if r.Addresses[i] = address.Unmap(); !address.IsValid() || address.IsUnspecified() || address.IsMulticast() || address.Zone() != "" {
			faults = append(faults, fmt.Errorf("an entry of Addresses, %s, is not an address that a port can have", address))
		}
	}
	slices.SortFunc(r.Addresses, netip.Addr.Compare)
	if r.Addresses = slices.Compact(r.Addresses); r.Attributes != nil {
		faults = append(faults, r.Attributes.faults(cfg, r.Security)...)
		r.Attributes = r.Attributes.canonical()
	}
	return invalid("request", faults)
}

// key is the Key of a request as its caller wrote it, with defaults left out.
func (r *Request) key(driver string) Key {
	key := newKey(driver, r.Spec)
	if len(r.Addresses) > 0 || len(r.MAC) > 0 {
		key.fixed = r.identity().String()
	}
	return key
}

// disagreement names the first field in which two requests of one owner
// contradict each other. Either may leave a field of its Spec out.
func (r *Request) disagreement(earlier Request) string {
	if r.PortID != earlier.PortID {
		return fmt.Sprintf("PortID %q, not %q", earlier.PortID, r.PortID)
	}
	if was, is := earlier.identity().String(), r.identity().String(); was != is {
		return fmt.Sprintf("the fixed addresses %q, not %q", was, is)
	}
	known := Spec{
		Host: canonicalHost(cmp.Or(earlier.Host, r.Host)), ProjectID: cmp.Or(earlier.ProjectID, r.ProjectID),
		NetworkID: cmp.Or(earlier.NetworkID, r.NetworkID), VNICType: cmp.Or(earlier.VNICType, r.VNICType),
		SubnetIDs: lowerSet(earlier.SubnetIDs),
	}
	if known.SubnetIDs == nil {
		known.SubnetIDs = lowerSet(r.SubnetIDs)
	}
	return r.contradiction(known)
}

// contradictionOf names the first thing that a request asks for and a leased port lacks.
func (r *Request) contradictionOf(port Handle) string {
	want := r.Spec
	switch {
	case r.PortID != "" && r.PortID != port.Port.ID:
		return fmt.Sprintf("id %s, not %s", port.Port.ID, r.PortID)
	case !r.identity().isOf(port.Port):
		return fmt.Sprintf("other addresses or another MAC than %s", r.identity())
	case len(r.Addresses) > 0:
		want.SubnetIDs = nil
	}
	return want.contradiction(port.Spec)
}

// identity is the addresses and MAC that a request has chosen.
type identity struct {
	addresses []netip.Addr
	mac       net.HardwareAddr
}

func (r *Request) identity() identity { return identity{r.Addresses, r.MAC} }

func (id identity) String() string {
	var words []string
	for _, address := range id.addresses {
		words = append(words, address.String())
	}
	if len(id.mac) > 0 {
		words = append(words, id.mac.String())
	}
	return strings.Join(words, ",")
}

// isOf reports whether a port has all that was chosen, and clashesWith whether it has any of it.
func (id identity) isOf(p Port) bool {
	return (len(id.mac) == 0 || bytes.Equal(id.mac, p.MAC)) &&
		!slices.ContainsFunc(id.addresses, func(a netip.Addr) bool { return !p.hasAddress(a) })
}

func (id identity) clashesWith(p Port) bool {
	return len(id.mac) > 0 && bytes.Equal(id.mac, p.MAC) || slices.ContainsFunc(id.addresses, p.hasAddress)
}
