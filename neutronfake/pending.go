package neutronfake

import (
	"net/http"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
)

const pending = "neutronfake: not implemented yet"

// A Server is a fake Neutron. Its methods are safe for concurrent use.
type Server struct {
	faults faultPlan
	calls  callLog
}

// New returns an empty Server. It opens no socket.
func New(opts ...Option) *Server { panic(pending) }

// Start is New, with Close called when the test ends.
func Start(tb testing.TB, opts ...Option) *Server { panic(pending) }

// Configure applies options to a running Server.
func (s *Server) Configure(opts ...Option) { panic(pending) }

// Close ends hanging calls, abandons delayed work and waits for its goroutines.
func (s *Server) Close() { panic(pending) }

// Wait blocks until every delayed, abandoned or late call has taken effect.
func (s *Server) Wait() { panic(pending) }

// ServeHTTP serves Neutron under /v2.0, and Keystone under /v3 when it is on.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { panic(pending) }

// Listen serves on a loopback port until Close, and returns the base URL.
func (s *Server) Listen() (string, error) { panic(pending) }

// Transport reaches the Server without sockets, whatever the URL's host.
func (s *Server) Transport() http.RoundTripper { panic(pending) }

// Client returns a new socketless admin client. Its HTTPClient.Transport may be wrapped.
func (s *Server) Client() *gophercloud.ServiceClient { panic(pending) }

// MemberClient is Client for a plain member of a project.
func (s *Server) MemberClient(projectID string) *gophercloud.ServiceClient { panic(pending) }

// DirectClient is an admin client that meets no fault or latency and is not counted.
func (s *Server) DirectClient() *gophercloud.ServiceClient { panic(pending) }

// CloudsYAML returns a clouds.yaml with clouds "fake-admin" and "fake-member".
func (s *Server) CloudsYAML(baseURL string) []byte { panic(pending) }

// RevokeTokens makes every token issued so far invalid.
func (s *Server) RevokeTokens() { panic(pending) }

// AddNetwork adds a network with its subnets, or a routed one with its segments.
func (s *Server) AddNetwork(o NetworkOpts) Network { panic(pending) }

// AddSubnet adds a subnet.
func (s *Server) AddSubnet(o SubnetOpts) Subnet { panic(pending) }

// AddSecurityGroup adds a security group.
func (s *Server) AddSecurityGroup(o SecurityGroupOpts) SecurityGroup { panic(pending) }

// AddPort adds a port, or a subport.
func (s *Server) AddPort(o PortOpts) Port { panic(pending) }

// AddHost declares a host. From the first call on, unknown hosts fail to bind;
// the hosts of segments and VMs are known without it.
func (s *Server) AddHost(name string, physicalNetworks ...string) { panic(pending) }

// RemoveHost makes new bindings to a host fail, as a dead agent does, until AddHost.
func (s *Server) RemoveHost(name string) { panic(pending) }

// AddVM adds a plugged port with a trunk.
func (s *Server) AddVM(o VMOpts) VM { panic(pending) }

// RemoveVM deletes a VM's trunk and port. Its subports stay, detached.
func (s *Server) RemoveVM(vm VM) error { panic(pending) }

// SetPortQuota limits a project's ports; -1 is no limit.
func (s *Server) SetPortQuota(projectID string, limit int) { panic(pending) }

// AttachFloatingIP points a new floating IP at a port.
func (s *Server) AttachFloatingIP(portID string) (FloatingIP, error) { panic(pending) }

// DeletePort deletes a port behind its user's back, taking it off its trunk first.
func (s *Server) DeletePort(id string) error { panic(pending) }

// Plug plugs a bound port on its host, which turns it ACTIVE.
func (s *Server) Plug(portID string) error { panic(pending) }

// Unplug undoes Plug.
func (s *Server) Unplug(portID string) error { panic(pending) }

// Port returns one port.
func (s *Server) Port(id string) (Port, bool) { panic(pending) }

// Ports returns all ports, VMs' included, sorted by id.
func (s *Server) Ports() []Port { panic(pending) }

// NetworkPorts returns the ports of one network, sorted by id.
func (s *Server) NetworkPorts(networkID string) []Port { panic(pending) }

// Network returns one network.
func (s *Server) Network(id string) (Network, bool) { panic(pending) }

// Subnet returns one subnet.
func (s *Server) Subnet(id string) (Subnet, bool) { panic(pending) }

// Trunk returns one trunk.
func (s *Server) Trunk(id string) (Trunk, bool) { panic(pending) }

// Trunks returns all trunks, sorted by id.
func (s *Server) Trunks() []Trunk { panic(pending) }

// FloatingIPs returns all floating IPs, sorted by id.
func (s *Server) FloatingIPs() []FloatingIP { panic(pending) }
