package livetest

// VM stands in for a virtual machine: a plugged port that is a trunk's parent.
type VM struct {
	Host         string // the hypervisor
	IP           string // the parent port's address, which is Spec.Host for the nested driver
	ParentPortID string
	TrunkID      string
	// All VMs of one Cloud share this network and subnet.
	NetworkID, SubnetID string
}

// VM makes a VM on a host and waits until its parent port is ACTIVE. It needs the lab.
func (c *Cloud) VM(host string) VM {
	c.t.Helper()
	c.RequireLab()
	vm := c.UnpluggedVM(host, "")
	c.Plug(vm.ParentPortID)
	c.AwaitStatus(vm.ParentPortID, "ACTIVE")
	return vm
}

// UnpluggedVM makes a VM whose parent port is DOWN. Giving it the ip of a
// deleted VM rebuilds that VM; an empty ip lets Neutron choose.
func (c *Cloud) UnpluggedVM(host, ip string) VM {
	c.t.Helper()
	if c.vmNet == nil {
		c.vmNet = new(c.Network(randomCIDR()))
	}
	address := Fields{"subnet_id": c.vmNet.SubnetIDs[0]}
	if ip != "" {
		address["ip_address"] = ip
	}
	parent := c.CreatePort(c.vmNet.ID, Fields{"name": c.Name, "fixed_ips": []Fields{address}})
	// Some backends refuse a trunk on a port that is already bound.
	trunk := c.create("trunk", Fields{"name": c.Name, "port_id": parent.ID})
	c.UpdatePort(parent.ID, Fields{"binding:host_id": host, "device_owner": "compute:livetest", "device_id": c.Name})
	return VM{
		Host: host, IP: parent.FixedIPs[0].Address, ParentPortID: parent.ID, TrunkID: trunk,
		NetworkID: c.vmNet.ID, SubnetID: c.vmNet.SubnetIDs[0],
	}
}

// Subports returns the VLAN id of each subport of a trunk, by port id.
func (c *Cloud) Subports(trunkID string) map[string]int {
	c.t.Helper()
	var reply struct{ Trunk trunk }
	c.Get("trunks/"+trunkID, &reply)
	vlans := map[string]int{}
	for _, s := range reply.Trunk.Subports {
		vlans[s.PortID] = s.VLAN
	}
	return vlans
}

// AddSubport attaches a port to a trunk.
func (c *Cloud) AddSubport(trunkID, portID string, vlan int) {
	c.t.Helper()
	c.Put("trunks/"+trunkID+"/add_subports", Fields{"sub_ports": []Fields{
		{"port_id": portID, "segmentation_type": "vlan", "segmentation_id": vlan},
	}})
}

type trunk struct {
	ID       string `json:"id"`
	PortID   string `json:"port_id"`
	Subports []struct {
		PortID string `json:"port_id"`
		VLAN   int    `json:"segmentation_id"`
	} `json:"sub_ports"`
}
