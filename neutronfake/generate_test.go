package neutronfake_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// The addresses that sequences name lie outside the pools, where no random pick can take them.
var generatedSetUp = []string{
	`net = POST networks {"network":{"name":"$run"}}`,
	`sub = POST subnets {"subnet":{"network_id":"$net","cidr":"10.5.0.0/24","ip_version":4,"allocation_pools":[{"start":"10.5.0.2","end":"10.5.0.9"}]}}`,
	`sg = POST security-groups {"security_group":{"name":"$run"}}`,
	`parent = POST ports {"port":{"network_id":"$net"}}`,
	`trunk = POST trunks {"trunk":{"port_id":"$parent"}}`,
	`p0 = POST ports {"port":{"network_id":"$net"}}`,
	`p1 = POST ports {"port":{"network_id":"$net"}}`,
}

// A portAttribute has values that are right by themselves, and others that are odd.
type portAttribute struct {
	name       string
	valid, odd []string
}

var oddAnywhere = []string{`null`, `7`, `true`, `[]`, `{}`, `""`, `["x"]`, `"x"`}

var portAttributes = []portAttribute{
	{"name", []string{`"a"`, `"A "`, `""`, `"é\"\\<"`}, []string{`"$text255"`, `"$text256"`}},
	{"description", []string{`"d"`, `"D"`, `""`}, []string{`"$text256"`}},
	{"device_id", []string{`"vm"`, `""`}, []string{`" "`}},
	{"device_owner", []string{`"compute:x"`, `""`}, []string{`"trunk:subport"`}},
	{"admin_state_up", []string{`true`, `false`}, []string{`"False"`, `0`, `"yes"`}},
	{"port_security_enabled", []string{`true`, `false`}, []string{`"true"`, `2`}},
	{"security_groups", []string{`[]`, `["$sg"]`}, []string{`["$missing"]`, `["$sg","$sg"]`, `"$sg"`}},
	{"mac_address", []string{`"02:00:00:00:00:01"`, `"02:00:00:00:00:02"`}, []string{`"02-00-00-00-00-0A"`, `"00:00:00:00:00:00"`}},
	{
		"fixed_ips",
		[]string{`[{"subnet_id":"$sub"}]`, `[{"ip_address":"10.5.0.100"}]`, `[{"subnet_id":"$sub"},{"subnet_id":"$sub"}]`},
		[]string{`[{}]`, `[{"ip_address":"10.5.0.255"}]`, `[{"ip_address":"10.6.0.1"}]`, `[{"subnet_id":"$missing"}]`},
	},
	{"allowed_address_pairs", []string{`[]`, `[{"ip_address":"0.0.0.0/0"}]`}, []string{`[{}]`, `[{"ip_address":"x"}]`}},
	{
		"extra_dhcp_opts",
		[]string{`[{"opt_name":"mtu","opt_value":"1400"}]`, `[{"opt_name":"mtu","opt_value":"1300","ip_version":6}]`},
		[]string{`[{"opt_name":"mtu"}]`, `[{"opt_name":"","opt_value":"x"}]`},
	},
	{"binding:host_id", []string{`"$host1"`, `"$host2"`, `""`, `"no-such-host"`}, nil},
}

type generator struct {
	*rand.Rand
	ports int
}

// generate returns a sequence of requests about the ports of one small network.
func generate(t testing.TB, seed uint64, length int) []step {
	g := generator{rand.New(rand.NewPCG(seed, 0)), 2}
	lines := slices.Clone(generatedSetUp)
	for range length {
		lines = append(lines, g.line())
	}
	lines = append(lines, `GET ports?network_id=$net`, `GET trunks/$trunk`, `GET network-ip-availabilities/$net`)
	steps := make([]step, len(lines))
	for i, line := range lines {
		steps[i] = parseStep(t, fmt.Sprintf("seed %d, step %d", seed, i+1), line)
	}
	return steps
}

func (g *generator) pick(from ...string) string { return from[g.IntN(len(from))] }

func (g *generator) line() string {
	as, port := g.pick("", "", "", "member "), fmt.Sprint("$p", g.IntN(g.ports))
	switch g.IntN(16) {
	case 0, 1:
		g.ports++
		return fmt.Sprintf(`p%d = %sPOST ports {"port":{"network_id":"$net",%s}}`, g.ports-1, as, g.attributes())
	case 2:
		return fmt.Sprintf(`%sPOST ports {"ports":[{"network_id":"$net",%s},{"network_id":"$net",%s}]}`, as, g.attributes(), g.attributes())
	case 3:
		return as + "DELETE ports/" + port
	case 4, 5:
		return as + "GET ports/" + port + g.pick("", "", "?fields=id&fields=binding:host_id", "?fields=bogus")
	case 6, 7:
		return as + "GET ports?network_id=$net&" + g.pick("name=a", "name=", "description=d", "device_id=vm", "tags=x",
			"not-tags-any=x,y", "admin_state_up=false", "binding:host_id=$host1", "security_groups=$sg", "bogus=1",
			"fixed_ips=ip_address%3D10.5.0.100", "device_owner=compute:x&device_owner=trunk:subport")
	case 8:
		return fmt.Sprintf(`%sPUT ports/%s/tags {"tags":%s}`, as, port, g.pick(`["x"]`, `["y","x"]`, `[]`, `["x","x"]`, `[1]`, `"x"`))
	case 9, 10:
		return fmt.Sprintf(`%sPUT trunks/$trunk/add_subports {"sub_ports":[{"port_id":"%s","segmentation_type":"vlan","segmentation_id":%s}]}`,
			as, port, g.pick("1", "2", "3", `"4"`, "4095", "null"))
	case 11:
		return fmt.Sprintf(`%sPUT trunks/$trunk/remove_subports {"sub_ports":[{"port_id":"%s"}]}`, as, port)
	default:
		return fmt.Sprintf(`%sPUT ports/%s {"port":{%s}}`, as, port, g.attributes())
	}
}

// attributes holds at most one odd value: which of two faults Neutron reports is not part of the contract.
func (g *generator) attributes() string {
	var members []string
	for i, index := range g.Perm(len(portAttributes))[:1+g.IntN(3)] {
		a := portAttributes[index]
		value := g.pick(a.valid...)
		if i == 0 && a.odd != nil && g.IntN(3) == 0 {
			value = g.pick(g.pick(a.odd...), g.pick(oddAnywhere...))
		}
		members = append(members, fmt.Sprintf("%q:%s", a.name, value))
	}
	return strings.Join(members, ",")
}
