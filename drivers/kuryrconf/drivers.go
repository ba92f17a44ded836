package kuryrconf

import (
	"cmp"
	"fmt"
	"strings"
)

// VIF is Kuryr's name for a kind of port: a value of pod_vif_driver, or of a node's pod_vif label.
type VIF string

const (
	// NeutronVIF is a port bound to a bare-metal host, whose Spec.Host is the node's name.
	NeutronVIF VIF = "neutron-vif"
	// NestedVLAN is a subport of a VM's trunk, whose Spec.Host is the node's address.
	NestedVLAN VIF = "nested-vlan"
	// NestedMacvlan is a port in a VM without a trunk, whose Spec.Host is the node's address.
	NestedMacvlan VIF = "nested-macvlan"
)

// Kuryr's first releases called both the bare-metal VIF driver and its pool "generic".
const generic = "generic"

func parseVIF(name string) (VIF, error) {
	switch vif := VIF(strings.ToLower(name)); vif {
	case NeutronVIF, NestedVLAN, NestedMacvlan:
		return vif, nil
	case generic:
		return NeutronVIF, nil
	default:
		return "", fmt.Errorf("the VIF driver %q is not supported; use %s, %s or %s", name, NeutronVIF, NestedVLAN, NestedMacvlan)
	}
}

// parsePool reports whether a pool driver keeps ports, if it can serve vif at all.
func parsePool(name string, vif VIF) (pooled bool, err error) {
	var serves VIF
	switch strings.ToLower(name) {
	case "noop":
		return false, nil
	case "neutron", generic:
		serves = NeutronVIF
	case "nested":
		serves = NestedVLAN
	default:
		return false, fmt.Errorf("the pool driver %q is not supported; use noop, neutron or nested", name)
	}
	if vif != serves && (serves != NestedVLAN || vif != NestedMacvlan) {
		return false, fmt.Errorf("the pool driver %s needs the VIF driver %s, not %s", name, serves, vif)
	}
	return true, nil
}

func (r *reader) drivers() (fallback VIF, pooled map[VIF]bool) {
	pooled = r.mapping()
	vifOption := r.option("kubernetes", "pod_vif_driver")
	fallback, err := parseVIF(cmp.Or(vifOption.value, string(NeutronVIF)))
	if err != nil {
		r.fault(vifOption, "%v", err)
		return "", pooled
	}
	if _, mapped := pooled[fallback]; mapped {
		return fallback, pooled
	}
	if _, onlyNested := pooled[NestedVLAN]; onlyNested && vifOption.value == "" {
		return NestedVLAN, pooled
	}
	poolOption := r.option("kubernetes", "vif_pool_driver")
	if poolOption.value == "" {
		r.warn(poolOption, "as in Kuryr, that means noop, so %s ports are not pooled", fallback)
	}
	if pooled[fallback], err = parsePool(cmp.Or(poolOption.value, "noop"), fallback); err != nil {
		r.fault(poolOption, "%v (see pod_vif_driver)", err)
	}
	return fallback, pooled
}

func (r *reader) mapping() map[VIF]bool {
	reversed := r.option("vif_pool", "pools_vif_drivers")
	o := r.orDeprecated(r.option("vif_pool", "vif_pool_mapping"), reversed)
	pooled := map[VIF]bool{}
	for _, pair := range o.list() {
		vifName, poolName, ok := strings.Cut(pair, ":")
		if !ok {
			r.fault(o, "%q is not two drivers joined by a colon", pair)
			continue
		}
		if o == reversed {
			vifName, poolName = poolName, vifName
		}
		vif, err := parseVIF(strings.TrimSpace(vifName))
		if _, repeated := pooled[vif]; repeated {
			err = fmt.Errorf("%s is mapped twice", vif)
		}
		if err == nil {
			pooled[vif], err = parsePool(strings.TrimSpace(poolName), vif)
		}
		if err != nil {
			r.fault(o, "%v", err)
		}
	}
	return pooled
}
