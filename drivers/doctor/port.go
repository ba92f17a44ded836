package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/uuid"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

const (
	// portName names the throwaway port, and is its tag and its DNS name too.
	portName = "portpool-doctor"
	// removalTimeout is the time that deleting the port has, past the examination's own deadline.
	removalTimeout = time.Minute
	// lateCreate is how long an unanswered create gets to land.
	lateCreate = 5 * time.Second
)

// tryPort runs the checks that need a port.
func (e *exam) tryPort(ctx context.Context) error {
	if e.report.Best() == Failed {
		return nil
	}
	e.markID = "doctor-" + uuid.NewString()
	err := e.run(ctx, e.create, e.checkListing, e.checkUpdate, e.checkTags, e.checkProfile,
		e.checkChosenAddresses, e.checkPairs, e.checkDNS, e.checkQoS, e.checkAttach, e.checkMacvlanHost)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	if e.port.Port.ID == "" && errors.Is(err, pool.ErrOutcomeUnknown) {
		err = errors.Join(err, e.findLateCreate(ctx))
	}
	return errors.Join(err, e.remove(ctx))
}

func (e *exam) create(ctx context.Context) error {
	spec := e.spec
	if spec.Host == "" && e.network.Routed() && len(spec.SubnetIDs) == 0 {
		spec.SubnetIDs = []string{e.network.Subnets[0].ID} // or it would get no address
	}
	began := time.Now()
	made, err := e.api.Create(ctx, pool.Order{
		Target: pool.Target{Spec: spec}, Count: 1, Name: portName, Tags: []string{portName},
		Description: pool.Mark{ID: e.markID, Driver: "doctor", Record: pool.RecordNames}.String(),
	})
	c := check{name: "new port", status: Failed, fails: "Neutron made no usable port."}
	if len(made) > 0 {
		e.port, err = made[0], made[0].Defect
		c.works = fmt.Sprintf("A port was created in %s.", time.Since(began).Round(time.Millisecond))
	}
	switch {
	case errors.Is(err, pool.ErrQuota):
		c.fails = "The project's quota of ports is used up."
	case errors.Is(err, pool.ErrNoAddresses):
		c.fails = "The network has no free address."
	case errors.Is(err, pool.ErrBinding), errors.Is(err, pool.ErrNotReady) && spec.Host != "":
		e.record(check{name: c.name, status: Failed, fails: fmt.Sprintf("Host %q is unknown to Neutron, down, or off the network.", spec.Host)}, false, err)
		return nil
	}
	return e.judge(c, err)
}

func (e *exam) checkListing(ctx context.Context) error {
	ports, err := e.api.Select(ctx, pool.Query{MarkID: e.markID})
	if err != nil {
		return err
	}
	e.record(check{
		name: "listing", works: "The port is found by its mark, as after a restart.", status: Failed,
		fails: "A listing does not show the port, so a restart would lose every lease. Give the user the member role in the port's project.",
	}, len(ports) == 1, nil)
	if e.binds && len(ports) == 1 && ports[0].VIFType == "" {
		e.record(check{
			name: "reading bindings", drivers: []string{Neutron}, status: Failed,
			fails: "A port's binding can be written but not read. Policy must allow get_port:binding:host_id and get_port:binding:vif_type.",
		}, false, nil)
	}
	return nil
}

func (e *exam) checkUpdate(ctx context.Context) error {
	filter := pool.Filter{Security: e.spec.Security, SecurityGroupIDs: e.spec.SecurityGroupIDs}
	return e.judge(check{
		name: "update", works: "A port's name and security groups can be written.", status: Failed,
		fails: "A port cannot be renamed or regrouped. Give the user the member role in the port's project.",
	}, e.api.Update(ctx, e.port.Handle, pool.Change{Name: new(portName + "-renamed"), Filter: &filter}))
}

func (e *exam) checkTags(ctx context.Context) error {
	c := check{
		name: "tags", works: "Tags can be written. If the pool has any, they cost each new port one more request.", status: Limited,
		fails: "Tags cannot be written, so the pool must be set up without any. They take the member role in the port's project.",
	}
	if slices.Contains(e.port.Tags, portName) {
		c.works = "Tags can be written, and a create stores them."
	}
	return e.judge(c, e.api.Update(ctx, e.port.Handle, pool.Change{Tags: &[]string{portName, "tried"}}))
}

func (e *exam) checkProfile(ctx context.Context) error {
	if !e.binds {
		return nil
	}
	_, err := e.api.Bind(ctx, &neutronapi.Port{ID: e.port.Port.ID}, neutronapi.Binding{Host: e.spec.Host, Profile: json.RawMessage(`{"portpool":"doctor"}`)})
	return e.judge(check{
		name: "binding profile", drivers: []string{Neutron}, works: "A binding's profile can be written.", status: Limited,
		fails: "A binding's profile cannot be written, so Placement.Profile is refused. On this Neutron it takes the service role, even for an admin.",
	}, err)
}

const needsOwner = "That takes the member role in the network's own project, or admin."

func (e *exam) checkChosenAddresses(ctx context.Context) error {
	var own []neutronapi.FixedIP
	for _, address := range e.port.Port.Addresses {
		own = append(own, neutronapi.FixedIP{SubnetID: address.SubnetID, Address: address.Prefix.Addr()})
	}
	return e.judge(check{
		name: "fixed addresses", works: "A request can choose its addresses.",
		status: Limited, fails: "A request cannot choose its addresses. " + needsOwner,
	}, e.api.MayChooseAddresses(ctx, e.port.Port.ID, own))
}

func (e *exam) checkPairs(ctx context.Context) error {
	if e.spec.Security == pool.SecurityOff {
		return nil
	}
	// The port's own address: any other could be some port's, which OVN would then make virtual.
	own := e.port.Port.Addresses[0].Prefix.Addr()
	pairs := pool.Attributes{AddressPairs: []pool.AddressPair{{Prefix: netip.PrefixFrom(own, own.BitLen())}}}
	err := e.api.Update(ctx, e.port.Handle, pool.Change{Attributes: &pairs})
	c := check{
		name: "address pairs", works: "Allowed address pairs can be written.",
		status: Limited, fails: "Allowed address pairs cannot be written. " + needsOwner,
	}
	if errors.Is(err, pool.ErrUnsupported) {
		c.fails = "The cloud lacks the extension allowed-address-pairs."
	}
	if err != nil && isRefusal(err) {
		if e.report.Drivers[Macvlan] != Failed {
			e.record(check{name: c.name, drivers: []string{Macvlan}, status: Failed, fails: c.fails}, false, err)
		}
		c.drivers = []string{Neutron, Unbound, Nested}
	}
	return e.judge(c, err)
}

func (e *exam) checkDNS(ctx context.Context) error {
	return e.judge(check{
		name: "DNS names", works: "A lease can have a DNS name.", status: Limited,
		fails: "A lease cannot have a DNS name. The cloud needs the extension dns-integration, with ML2's DNS driver.",
	}, e.api.Update(ctx, e.port.Handle, pool.Change{Attributes: &pool.Attributes{DNSName: portName}}))
}

func (e *exam) checkQoS(ctx context.Context) error {
	c := check{
		name: "QoS", drivers: []string{Neutron, Unbound, Nested}, works: "A port's QoS policy can be written.", status: Limited,
		fails: "A lease cannot have a QoS policy. The cloud needs the extension qos, and the user the member role in the port's project.",
	}
	if !e.extensions.MayHave("qos") {
		e.record(c, false, nil)
		return nil
	}
	return e.judge(c, e.api.MayResetQoS(ctx, e.port.Port.ID))
}

func (e *exam) checkAttach(ctx context.Context) error {
	if status := e.report.Drivers[Nested]; e.vm == "" || status == "" || status == Failed {
		return nil
	}
	backend, err := nested.NewBackend(e.client)
	if err != nil {
		return err
	}
	attached, err := backend.Attach(ctx, pool.Target{Spec: pool.Spec{Host: e.vm}}, []pool.Observation{e.port})
	if len(attached) > 0 {
		e.port = attached[0]
	}
	return e.judge(check{
		name: "subport", drivers: []string{Nested}, works: fmt.Sprintf("The port became a subport of the VM at %s.", e.vm),
		status: Failed, fails: fmt.Sprintf("The port cannot become a subport of a VM at %s.", e.vm),
	}, err)
}

// checkMacvlanHost only reads: a write to the VM's pairs could undo one of a running Manager.
func (e *exam) checkMacvlanHost(ctx context.Context) error {
	if status := e.report.Drivers[Macvlan]; e.vm == "" || status == "" || status == Failed {
		return nil
	}
	backend, err := macvlan.NewBackend(e.client)
	if err != nil {
		return err
	}
	spec := e.spec
	spec.Host = e.vm
	_, err = backend.Resolve(ctx, spec)
	return e.judge(check{
		name: "VM's port", drivers: []string{Macvlan}, works: "The VM's port is on the network. Its security groups will filter all its pods.",
		status: Failed, fails: fmt.Sprintf("The network has no port with port security at %s.", e.vm),
	}, err)
}

func (e *exam) findLateCreate(ctx context.Context) error {
	time.Sleep(lateCreate)
	ports, err := e.api.Select(ctx, pool.Query{MarkID: e.markID})
	if len(ports) == 0 {
		return errors.Join(err, fmt.Errorf("a port named %s may still appear; delete it if it does", portName))
	}
	e.port.Port.ID = ports[0].ID
	return nil
}

func (e *exam) remove(ctx context.Context) error {
	id := e.port.Port.ID
	if id == "" {
		return nil
	}
	_, err := backoff.Retry(ctx, func() ([]string, error) {
		gone, err := e.api.Delete(ctx, []pool.Handle{e.port.Handle})
		if isRefusal(err) {
			err = backoff.Permanent(err)
		}
		return gone, err
	})
	if err != nil {
		err = fmt.Errorf("port %s is left behind: %w", id, err)
	}
	return e.judge(check{
		name: "delete", works: "The port was deleted.", status: Failed,
		fails: fmt.Sprintf("Ports cannot be deleted, so port %s is left behind. Give the user the member role in its project.", id),
	}, err)
}
