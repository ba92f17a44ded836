package pool_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// The part of the rig that sets up, disturbs and inspects the fake Neutron.

const missingID = "0badc0de-0000-4000-8000-000000000000"

// fields is a JSON object in a request.
type fields map[string]any

func (r *rig) addNetwork(cidrs ...string) neutronfake.Network {
	return r.fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: cidrs})
}

func (r *rig) addGroup() string { return r.fake.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID }

// addHost returns a Spec.Host for the rig's driver.
func (r *rig) addHost() string {
	if r.driver == nested.Name {
		vm := r.fake.AddVM(neutronfake.VMOpts{})
		r.vms = append(r.vms, vm)
		return vm.IP.String()
	}
	r.hosts++
	host := fmt.Sprintf("node-%d", r.hosts)
	r.fake.AddHost(host)
	return host
}

// addPort adds a port on the rig's network and host, as another program would.
func (r *rig) addPort(opts neutronfake.PortOpts) neutronfake.Port {
	opts.NetworkID, opts.SecurityGroupIDs = r.network.ID, []string{r.group}
	if r.driver == nested.Name {
		opts.TrunkID, opts.VLAN = r.vms[0].TrunkID, 3000+len(r.ports())
	} else {
		opts.Host = r.spec.Host
	}
	return r.fake.AddPort(opts)
}

// allowPorts sets the quota to n more than exist.
func (r *rig) allowPorts(n int) {
	r.fake.SetPortQuota(neutronfake.DefaultProjectID, len(r.fake.Ports())+n)
}

// slow makes calls of these kinds take a second, and effect at its end.
func (r *rig) slow(ops ...neutronfake.Op) {
	costs := map[neutronfake.Op]neutronfake.Cost{}
	for _, op := range ops {
		costs[op] = neutronfake.Cost{PerCall: time.Second}
	}
	r.fake.Configure(neutronfake.WithLatency(neutronfake.Latency{Ops: costs}))
}

// refuse answers the next n calls with a 503, which changes nothing.
func (r *rig) refuse(op neutronfake.Op, n int) {
	r.fake.Inject(op, n, neutronfake.Fault{Status: http.StatusServiceUnavailable})
}

// loseReply carries out the next call and drops its connection.
func (r *rig) loseReply(op neutronfake.Op) {
	r.fake.Inject(op, 1, neutronfake.Fault{Effect: neutronfake.Applied, Reply: neutronfake.DropConnection})
}

// landLate drops the next call's connection, and carries it out after d.
func (r *rig) landLate(op neutronfake.Op, d time.Duration) {
	r.fake.Inject(op, 1, neutronfake.Fault{Effect: neutronfake.AppliedLate, Reply: neutronfake.DropConnection, Delay: d})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// editReplies passes each reply's body through edit, after the call has taken effect.
func (r *rig) editReplies(edit func(req *http.Request, body []byte) []byte) {
	next := r.client.HTTPClient.Transport
	r.client.HTTPClient.Transport = roundTripFunc(func(req *http.Request) (*http.Response, error) {
		reply, err := next.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		edited := *reply
		edited.Body, edited.ContentLength = io.NopCloser(bytes.NewReader(edit(req, body))), -1
		return &edited, err
	})
}

// call is a request by someone other than the Manager.
func (r *rig) call(method, path string, body fields) error {
	client := r.fake.DirectClient()
	opts := &gophercloud.RequestOpts{OkCodes: []int{http.StatusOK, http.StatusNoContent}}
	if body != nil {
		opts.JSONBody = body
	}
	_, err := client.Request(r.t.Context(), method, client.ServiceURL(path), opts) //nolint:bodyclose // gophercloud closes it.
	return err
}

func (r *rig) editPort(id string, changes fields) {
	r.t.Helper()
	require.NoError(r.t, r.call(http.MethodPut, "ports/"+id, fields{"port": changes}))
}

func (r *rig) deletePort(id string) {
	r.t.Helper()
	require.NoError(r.t, r.fake.DeletePort(id))
}

func (r *rig) port(id string) neutronfake.Port {
	r.t.Helper()
	port, exists := r.fake.Port(id)
	require.True(r.t, exists, "port %s does not exist", id)
	return port
}

func (r *rig) exists(id string) bool {
	_, exists := r.fake.Port(id)
	return exists
}

// ports returns all on the rig's network, whoever made them.
// ports leaves out the router that a floating IP brings.
func (r *rig) ports() []neutronfake.Port {
	return slices.DeleteFunc(r.fake.NetworkPorts(r.network.ID), func(p neutronfake.Port) bool { return p.DeviceOwner == "network:router_interface" })
}

func (r *rig) portsOn(host string) []neutronfake.Port {
	return slices.DeleteFunc(r.ports(), func(p neutronfake.Port) bool { return r.hostOf(p) != host })
}

// hostOf is the Spec.Host that a port serves.
func (r *rig) hostOf(port neutronfake.Port) string {
	for _, vm := range r.vms {
		if vm.TrunkID == port.TrunkID {
			return vm.IP.String()
		}
	}
	return port.Host
}

func portIDs(ports []neutronfake.Port) []string {
	ids := []string{}
	for _, port := range ports {
		ids = append(ids, port.ID)
	}
	return ids
}

// idle returns the ports that the Manager would hand out, each pool's in order.
func (r *rig) idle() []string {
	var ids []string
	for _, p := range r.Snapshot().Pools {
		ids = append(ids, p.IdlePortIDs...)
	}
	return ids
}

// creates returns the size of each create call so far.
func (r *rig) creates() []int {
	var sizes []int
	for _, call := range r.fake.Calls() {
		if call.Op == neutronfake.OpCreatePort {
			sizes = append(sizes, call.Items)
		}
	}
	return sizes
}

// writes returns the calls so far that are not reads.
func (r *rig) writes() []neutronfake.Call {
	return slices.DeleteFunc(r.fake.Calls(), func(c neutronfake.Call) bool { return c.Method == http.MethodGet })
}

// assertAsAsked compares a new lease with its request and with Neutron's state.
func (r *rig) assertAsAsked(req pool.Request, lease pool.Lease) {
	t := r.t
	t.Helper()
	port := r.port(lease.Port.ID)
	assert.Equal(t, req.Owner, lease.Owner)
	if r.cfg.Held == nil {
		assert.Equal(t, req.Owner, port.Name)
	}
	if req.NetworkID != "" {
		assert.Equal(t, req.NetworkID, port.NetworkID)
	}
	if req.Host != "" {
		assert.Equal(t, req.Host, r.hostOf(port))
		assert.Equal(t, "ovs", port.VIFType)
		assert.NotEmpty(t, port.FixedIPs)
	}
	if len(req.SecurityGroupIDs) > 0 || req.Security != pool.SecurityGroups {
		assert.ElementsMatch(t, slices.Compact(slices.Sorted(slices.Values(req.SecurityGroupIDs))), port.SecurityGroupIDs)
		assert.Equal(t, req.Security != pool.SecurityOff, port.PortSecurity)
	}
	r.assertDescribes(lease)
	for _, other := range r.Snapshot().Leases {
		assert.False(t, other.Port.ID == port.ID && other.Owner != req.Owner, "%s has the same port", other.Owner)
	}
}

// assertDescribes checks what a CNI plugin would take from a lease.
func (r *rig) assertDescribes(lease pool.Lease) {
	r.t.Helper()
	port := r.port(lease.Port.ID)
	var addresses []neutronfake.FixedIP
	for _, a := range lease.Port.Addresses {
		addresses = append(addresses, neutronfake.FixedIP{SubnetID: a.SubnetID, Address: a.Prefix.Addr()})
	}
	assert.ElementsMatch(r.t, port.FixedIPs, addresses)
	assert.Equal(r.t, port.MAC, lease.Port.MAC.String())
	assert.Equal(r.t, port.TrunkID, lease.Port.TrunkID)
	assert.Equal(r.t, port.VLAN, lease.Port.VLAN)
}

// assertNoLeak lets all work end, well before a periodic reconcile could help,
// and checks that the marked ports are exactly the leased and the idle ones.
func (r *rig) assertNoLeak() {
	r.t.Helper()
	r.pass(2 * time.Minute)
	known := r.idle()
	for _, lease := range r.Snapshot().Leases {
		if !lease.Borrowed && lease.Err == nil {
			known = append(known, lease.Port.ID)
		}
	}
	marked := slices.DeleteFunc(r.fake.Ports(), func(p neutronfake.Port) bool {
		mark, ok := pool.ParseMark(p.Description)
		return !ok || mark.ID != r.cfg.ID
	})
	assert.ElementsMatch(r.t, known, portIDs(marked))
}

// assertHolds checks that owners still have the ports of their leases.
func (r *rig) assertHolds(leases ...pool.Lease) {
	r.t.Helper()
	for _, want := range leases {
		got, held := r.Lookup(want.Owner)
		require.True(r.t, held, "%s has no lease", want.Owner)
		assert.Equal(r.t, want.Port.ID, got.Port.ID)
		r.assertDescribes(got)
		if r.cfg.Held == nil {
			assert.Equal(r.t, want.Owner, r.port(got.Port.ID).Name)
		}
	}
}

func (r *rig) holds(owner string) bool {
	_, held := r.Lookup(owner)
	return held
}
