package livetest

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
)

// Port is a port as the admin sees it. Read other attributes with [Cloud.Get].
type Port struct {
	ID             string    `json:"id"`
	Name           string    `json:"name"`
	Description    string    `json:"description"`
	Status         string    `json:"status"`
	ProjectID      string    `json:"project_id"`
	NetworkID      string    `json:"network_id"`
	MAC            string    `json:"mac_address"`
	DeviceOwner    string    `json:"device_owner"`
	DeviceID       string    `json:"device_id"`
	Host           string    `json:"binding:host_id"`
	VIFType        string    `json:"binding:vif_type"`
	PortSecurity   bool      `json:"port_security_enabled"`
	SecurityGroups []string  `json:"security_groups"`
	Tags           []string  `json:"tags"`
	FixedIPs       []FixedIP `json:"fixed_ips"`
}

// FixedIP is one address of a port.
type FixedIP struct {
	SubnetID string `json:"subnet_id"`
	Address  string `json:"ip_address"`
}

// Port reads a port.
func (c *Cloud) Port(id string) Port {
	c.t.Helper()
	var reply struct{ Port Port }
	c.Get("ports/"+id, &reply)
	return reply.Port
}

// Ports lists a network's ports, without those that Neutron makes for DHCP and metadata.
func (c *Cloud) Ports(networkID string) []Port {
	c.t.Helper()
	ports, err := c.listPorts("network_id", networkID)
	require.NoError(c.t, err)
	return ports
}

func (c *Cloud) listPorts(key, value string) ([]Port, error) {
	var reply struct{ Ports []Port }
	err := c.call(http.MethodGet, query("ports", key, value), nil, &reply)
	isNeutrons := func(p Port) bool { return p.DeviceOwner == "network:dhcp" || p.DeviceOwner == "network:distributed" }
	return slices.DeleteFunc(reply.Ports, isNeutrons), err
}

// CreatePort makes a port on a network that the helpers made. fields may be nil.
func (c *Cloud) CreatePort(networkID string, fields Fields) Port {
	c.t.Helper()
	all := Fields{"network_id": networkID}
	maps.Copy(all, fields)
	return c.Port(c.create("port", all))
}

// UpdatePort changes a port's attributes.
func (c *Cloud) UpdatePort(id string, fields Fields) {
	c.t.Helper()
	c.Put("ports/"+id, Fields{"port": fields})
}

// AwaitStatus waits up to a minute for a port to turn ACTIVE or DOWN.
func (c *Cloud) AwaitStatus(id, status string) {
	c.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for c.Port(id).Status != status {
		require.True(c.t, time.Now().Before(deadline), "port %s did not turn %s", id, status)
		time.Sleep(250 * time.Millisecond)
	}
}
