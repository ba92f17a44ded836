package acceptance_test

import (
	"fmt"
	"maps"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/neutronfake"
)

func TestOnTheFake(t *testing.T) {
	clouds := map[string][]neutronfake.Option{
		"default": nil,
		"Neutron 26": {
			neutronfake.WithRelease(neutronfake.Release26),
			neutronfake.WithExtensions(neutronfake.ExtQoS, neutronfake.ExtDNS, neutronfake.ExtPortForwarding, neutronfake.ExtTagsOnCreate),
		},
	}
	for kind, opts := range clouds {
		for _, scenario := range scenarios {
			t.Run(kind+"/"+scenario.name, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					c := fakeCloud{t, neutronfake.Start(t, opts...)}
					c.fake.Configure(neutronfake.WithLatency(neutronfake.LabLatency()))
					for i := range 3 {
						c.fake.AddHost(c.Host(i))
					}
					scenario.play(t, newStage(t, c, c.fake.Client(), "acceptance"))
				})
			})
		}
	}
}

// fakeCloud does on the fake what [livetest.Cloud] does on a real Neutron.
type fakeCloud struct {
	t    *testing.T
	fake *neutronfake.Server
}

func (fakeCloud) Host(i int) string { return fmt.Sprintf("node-%d", i+1) }

func (c fakeCloud) Network(cidrs ...string) livetest.Network {
	return c.addNetwork(neutronfake.NetworkOpts{CIDRs: cidrs})
}

func (c fakeCloud) RoutedNetwork(cidrs ...string) livetest.Network {
	var opts neutronfake.NetworkOpts
	for i, cidr := range cidrs {
		opts.Segments = append(opts.Segments, neutronfake.SegmentOpts{CIDRs: []string{cidr}, Hosts: []string{c.Host(i)}})
	}
	return c.addNetwork(opts)
}

func (c fakeCloud) addNetwork(opts neutronfake.NetworkOpts) livetest.Network {
	added := c.fake.AddNetwork(opts)
	network := livetest.Network{ID: added.ID}
	for _, subnet := range added.Subnets {
		network.SubnetIDs = append(network.SubnetIDs, subnet.ID)
	}
	return network
}

func (c fakeCloud) OpenGroup() string {
	return c.fake.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID
}

func (c fakeCloud) VM(host string) livetest.VM {
	vm := c.fake.AddVM(neutronfake.VMOpts{Host: host})
	parent, _ := c.fake.Port(vm.PortID)
	return livetest.VM{
		Host: host, IP: vm.IP.String(), ParentPortID: vm.PortID, TrunkID: vm.TrunkID,
		NetworkID: parent.NetworkID, SubnetID: parent.FixedIPs[0].SubnetID,
	}
}

func (c fakeCloud) CreatePort(networkID string, fields livetest.Fields) livetest.Port {
	all := livetest.Fields{"network_id": networkID}
	maps.Copy(all, fields)
	var reply struct{ Port livetest.Port }
	c.call(http.MethodPost, "ports", livetest.Fields{"port": all}, &reply)
	c.Get("ports/"+reply.Port.ID, &reply)
	return reply.Port
}

func (c fakeCloud) FloatingIP(portID string) string {
	ip, err := c.fake.AttachFloatingIP(portID)
	require.NoError(c.t, err)
	return ip.ID
}

func (c fakeCloud) Plug(portID string) string {
	require.NoError(c.t, c.fake.Plug(portID))
	return ""
}

func (c fakeCloud) Add(collection, kind string, fields livetest.Fields) string {
	var reply map[string]struct{ ID string }
	c.call(http.MethodPost, collection, livetest.Fields{kind: fields}, &reply)
	return reply[kind].ID
}

func (c fakeCloud) Get(path string, reply any)            { c.call(http.MethodGet, path, nil, reply) }
func (c fakeCloud) Put(path string, body livetest.Fields) { c.call(http.MethodPut, path, body, nil) }
func (c fakeCloud) Delete(path string)                    { c.call(http.MethodDelete, path, nil, nil) }

func (c fakeCloud) call(method, path string, body livetest.Fields, reply any) {
	c.t.Helper()
	client := c.fake.DirectClient()
	opts := &gophercloud.RequestOpts{JSONResponse: reply, OkCodes: []int{http.StatusOK, http.StatusCreated, http.StatusNoContent}}
	if body != nil {
		opts.JSONBody = body
	}
	_, err := client.Request(c.t.Context(), method, client.ServiceURL(path), opts) //nolint:bodyclose // gophercloud closes it.
	require.NoError(c.t, err)
}

func (c fakeCloud) withQuota(ports int) cloud {
	c.fake.SetPortQuota(neutronfake.DefaultProjectID, ports)
	return c
}
