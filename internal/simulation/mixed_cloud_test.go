package simulation

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// deadNode was on the second segment of the routed network until the storm began.
const deadNode = "node-dead"

// site is the fake Neutron of a mixed run, and what was in it before the first Manager.
type site struct {
	*neutronfake.Server
	flat, routed neutronfake.Network
	hosts        []string
	driverOf     map[string]string // by host
	vms          map[string]neutronfake.VM
	groups       []string
	// lent is a port that pods bring along, if the run can have one.
	lent string
}

func newSite(m mix, tr *trace) *site {
	write := neutronfake.Cost{PerCall: 150 * time.Millisecond, PerItem: 50 * time.Millisecond}
	s := &site{driverOf: map[string]string{}, vms: map[string]neutronfake.VM{}, Server: neutronfake.New(
		neutronfake.WithSeed(m.seed), neutronfake.WithRelease(m.release), neutronfake.WithCallLogLimit(1), neutronfake.WithReadLag(m.readLag),
		neutronfake.WithLatency(neutronfake.Latency{
			Default: neutronfake.Cost{PerCall: 40 * time.Millisecond, PerItem: time.Millisecond}, Jitter: 0.9,
			Ops: map[neutronfake.Op]neutronfake.Cost{
				neutronfake.OpCreatePort: write, neutronfake.OpUpdatePort: write, neutronfake.OpDeletePort: write,
				neutronfake.OpAddSubports: write, neutronfake.OpRemoveSubports: write,
			},
		}))}
	cidr := "10.0.0.0/23"
	if m.change == subnetAdded {
		cidr = "10.0.0.0/27"
	}
	s.flat = s.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{cidr}})
	s.routed = s.AddNetwork(neutronfake.NetworkOpts{Segments: []neutronfake.SegmentOpts{
		{CIDRs: []string{"10.1.0.0/24"}, Hosts: []string{node1}}, {CIDRs: []string{"10.2.0.0/24"}, Hosts: []string{node2, deadNode}},
	}})
	tr.name(s.flat.ID, "flat")
	tr.name(s.routed.ID, "routed")
	for _, subnet := range slices.Concat(s.flat.Subnets, s.routed.Subnets) {
		tr.name(subnet.ID, subnet.CIDR.String())
	}
	for _, driver := range m.drivers {
		for _, host := range []string{node1, node2} {
			s.addHost(driver, host, tr)
		}
	}
	for _, name := range []string{"web", "db", "open"} {
		s.groups = append(s.groups, s.AddSecurityGroup(neutronfake.SecurityGroupOpts{Name: name}).ID)
		tr.name(s.groups[len(s.groups)-1], name)
	}
	if m.held && m.drivers[0] == neutron.Name {
		s.lent = s.AddPort(neutronfake.PortOpts{NetworkID: s.flat.ID, Name: "mine"}).ID
		tr.name(s.lent, "lent")
	}
	time.Sleep(time.Minute) // until a lagging replica shows all of it
	return s
}

func (s *site) addHost(driver, host string, tr *trace) {
	if driver != neutron.Name {
		opts := neutronfake.VMOpts{Host: host, NetworkID: s.flat.ID}
		if driver == nested.Name {
			opts.NetworkID = ""
		}
		vm := s.AddVM(opts)
		host = vm.IP.String()
		s.vms[host] = vm
		tr.name(vm.PortID, "vm-"+host)
		tr.name(vm.TrunkID, "trunk-"+host)
	}
	s.hosts, s.driverOf[host] = append(s.hosts, host), driver
}

func (s *site) hostsOf(driver string) []string {
	return slices.DeleteFunc(slices.Clone(s.hosts), func(host string) bool { return s.driverOf[host] != driver })
}

// markedPorts are those that a Manager made.
func (s *site) markedPorts() []neutronfake.Port {
	return slices.DeleteFunc(s.Ports(), func(p neutronfake.Port) bool { _, ok := pool.ParseMark(p.Description); return !ok })
}

// send makes a request behind the Managers' backs.
func (s *site) send(method, path, body string, args ...any) error {
	client := s.DirectClient()
	_, err := client.Request(context.Background(), method, client.ServiceURL(path), &gophercloud.RequestOpts{ //nolint:bodyclose // gophercloud closes it.
		JSONBody: json.RawMessage(fmt.Sprintf(body, args...)), OkCodes: []int{http.StatusOK, http.StatusCreated},
	})
	return err
}

// profileOf reads a port's binding:profile, which the fake's own copy of a port lacks.
func (s *site) profileOf(portID string) string {
	var reply struct {
		Port struct {
			Profile struct{ Slot string } `json:"binding:profile"`
		}
	}
	client := s.DirectClient()
	_, _ = client.Get(context.Background(), client.ServiceURL("ports", portID), &reply, nil) //nolint:bodyclose // gophercloud closes it.
	return reply.Port.Profile.Slot
}

func (c *cluster) decideFault(call neutronfake.Call) *neutronfake.Fault {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count("requests")
	if c.requests++; c.requests > 10*maxRequests {
		c.violate(runaway, "more than %d", 10*maxRequests)
		c.abort()
	}
	rate := c.faultRate / 3
	if call.Method != http.MethodGet {
		c.logf("request", "%s %s %s", call.Method, call.Path, requestBody(call))
		c.noteWrite(call)
		c.lastWrite, rate = time.Now(), c.faultRate
	}
	if !c.storm || !c.weather.chance(rate) {
		return nil
	}
	fault := randomFault(c.weather, slowestWrite)
	c.count("faults")
	c.logf("fault", "%s %v %v", call.Op, call.ID, faultText(*fault))
	if call.Method != http.MethodGet && fault.Reply != neutronfake.SlowReply {
		c.unanswered(call.ID + call.Body)
	}
	return fault
}

// unanswered notes that a write, which names some ports, may land out of turn.
func (c *cluster) unanswered(request string) {
	for _, id := range uuid.FindAllString(request, -1) {
		c.lastUnanswered[id] = time.Now()
	}
	for _, p := range c.pods {
		if id := cmp.Or(p.port.ID, p.PortID); id != "" && strings.Contains(request, id) {
			p.doubted = true
		}
	}
}

// gateway is the path from a Manager to Neutron. It gives up on some writes that have
// passed their If-Match and are slow to end, so that they overwrite later ones.
type gateway struct {
	*cluster
	next http.RoundTripper
}

func (g gateway) RoundTrip(r *http.Request) (*http.Response, error) {
	g.mu.Lock()
	id := r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]
	if condition := r.Header.Get("If-Match"); condition != "" && r.Method == http.MethodPut && g.storm && g.weather.chance(g.faultRate) {
		if port, _ := g.site.Port(id); condition == fmt.Sprint("revision_number=", port.Revision) {
			defer g.mu.Unlock()
			return g.giveUp(r, id)
		}
	}
	g.mu.Unlock()
	return g.next.RoundTrip(r)
}

func (g gateway) giveUp(r *http.Request, portID string) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	delay := g.weather.upTo(slowestWrite)
	g.unanswered(portID)
	g.logf("fault", "PUT %s %s gets a 504, and lands in %v", portID, body, delay)
	time.AfterFunc(delay, func() { _ = g.site.send(http.MethodPut, "ports/"+portID, "%s", body) })
	return &http.Response{StatusCode: http.StatusGatewayTimeout, Request: r, Body: io.NopCloser(bytes.NewReader(nil))}, err
}

// changeNetwork comes once, at any time of the storm.
func (c *cluster) changeNetwork(d dice) {
	c.sleep(d.upTo(mixedStorm))
	c.logf("cloud", "%s", c.change)
	switch c.change {
	case subnetAdded:
		c.name(c.site.AddSubnet(neutronfake.SubnetOpts{NetworkID: c.site.flat.ID, CIDR: "10.0.8.0/24"}).ID, "10.0.8.0/24")
	case slaacAdded:
		c.must(c.site.send(http.MethodPost, "subnets",
			`{"subnet":{"network_id":%q,"ip_version":6,"cidr":"fd00::/64","ipv6_address_mode":"slaac","ipv6_ra_mode":"slaac"}}`, c.site.flat.ID))
	case unchanged:
	}
}

// lose takes a host out of those that pods run on.
func (s *site) lose(host string) {
	s.hosts = slices.DeleteFunc(s.hosts, func(other string) bool { return other == host })
}
