package neutronfake

import (
	"math/big"
	"net/http"
	"slices"
	"strconv"
)

// availability counts stranded addresses as free, as Neutron does.
func availability(n *network, subnets []*subnet) object {
	used, total := 0, new(big.Int)
	perSubnet := each(subnets, func(s *subnet) object {
		used += s.allocated()
		total.Add(total, s.total())
		return object{
			"subnet_id": s.id, "subnet_name": s.name, "cidr": s.cidr, "ip_version": versionOf(s.cidr.Addr()),
			"used_ips": s.allocated(), "total_ips": s.total(),
		}
	})
	return object{
		"network_id": n.id, "network_name": n.name, "project_id": n.project, "tenant_id": n.project,
		"subnet_ip_availability": perSubnet, "used_ips": used, "total_ips": total,
	}
}

func getAvailability(st *state, r *request) (reply, error) {
	n, err := st.networks.find(st.operator(), r.id)
	if err != nil {
		return reply{}, err
	}
	if !r.isAdmin() {
		return reply{}, errNoSuchPath
	}
	return jsonReply(http.StatusOK, object{"network_ip_availability": availability(n, n.subnets)}), nil
}

func listAvailabilities(st *state, r *request) (reply, error) {
	accepts := func(key, value string) bool {
		wanted := nonEmpty(r.query[key])
		return len(wanted) == 0 || slices.Contains(wanted, value)
	}
	found := []object{}
	for _, n := range st.networks.all() {
		subnets := slices.DeleteFunc(slices.Clone(n.subnets), func(s *subnet) bool {
			return !accepts("ip_version", strconv.Itoa(versionOf(s.cidr.Addr())))
		})
		if r.isAdmin() && accepts("network_id", n.id) && accepts("network_name", n.name) &&
			accepts("project_id", n.project) && accepts("tenant_id", n.project) &&
			(len(subnets) > 0 || accepts("ip_version", "")) {
			found = append(found, availability(n, subnets))
		}
	}
	return jsonReply(http.StatusOK, object{"network_ip_availabilities": found}), nil
}
