package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// The checks in this file make no port.

func (e *exam) checkNetwork(ctx context.Context) error {
	spec, network, err := e.api.Locate(ctx, e.spec)
	c := check{name: "network", works: "The network and its subnets can be read.", status: Failed}
	switch {
	case err == nil:
		e.spec, e.network = spec, network
		e.spec.ProjectID = cmp.Or(spec.ProjectID, network.ProjectID)
		e.extensions, err = e.api.Extensions(ctx)
	case errors.Is(err, pool.ErrForbidden):
		c.fails = "The network's subnets are hidden. Give the user the member role in the network's project; the service role alone is not enough."
	case errors.Is(err, pool.ErrNotFound):
		c.fails = "The network or subnet does not exist, or is hidden. If the id is right, give the user the member role in its project."
	default:
		c.fails = "Ports cannot get an address on this network and these subnets."
	}
	return e.judge(c, err)
}

func (e *exam) checkGroups(ctx context.Context) error {
	spec, _, err := e.api.Resolve(ctx, e.spec)
	if err == nil {
		e.spec = spec
		return nil
	}
	// The other checks can do without groups.
	e.spec.Security, e.spec.VNICType = pool.DenyAll, "normal"
	return e.judge(check{
		name: "default group", status: Limited,
		fails: fmt.Sprintf("The default security group of project %s is hidden, so every request must name its groups. "+
			"Give the user the member role in that project.", e.spec.ProjectID),
	}, err)
}

func (e *exam) checkRightToCreate(ctx context.Context) error {
	return e.judge(check{
		name: "create", works: "Policy allows creating ports.", status: Failed,
		fails: fmt.Sprintf("Ports cannot be created for project %s. Give the user the member role in it or, "+
			"on a shared network, set the project to the user's own.", e.spec.ProjectID),
	}, e.api.MayCreate(ctx, pool.Target{Spec: e.spec}))
}

func (e *exam) checkRightToBind(ctx context.Context) error {
	if e.report.Drivers[Neutron] == "" {
		return nil
	}
	binder, err := e.newClient(Neutron)
	if err != nil {
		return err
	}
	if err = binder.MayCreate(ctx, pool.Target{Spec: e.spec}); err == nil {
		e.api, e.binds = binder, true
	}
	return e.judge(check{
		name: "binding", drivers: []string{Neutron}, works: "Policy allows binding ports to hosts.", status: Failed,
		fails: "Ports cannot be bound to hosts. That takes the admin role, or service with member on a Neutron " +
			"whose policy lets service set binding:host_id, as 26 does and 21 does not.",
	}, err)
}

func (e *exam) checkFloatingIPs(ctx context.Context) (err error) {
	if e.blind, err = e.api.BlindTo(ctx, e.spec.ProjectID); err != nil {
		return err
	}
	e.record(check{
		name: "floating IPs", works: "The project's floating IPs and port forwardings can be seen, so none passes to a port's next owner.",
		status: Unsafe,
		fails: fmt.Sprintf("The floating IPs of project %s are hidden, so no port can be proved clean. Each released port is deleted "+
			"instead of reused. Give the user the member role in that project.", e.spec.ProjectID),
	}, !e.blind, nil)
	return nil
}

func (e *exam) checkExtensions(context.Context) error {
	if e.extensions == nil {
		e.record(check{
			name: "extensions", status: Unsafe,
			fails: "The cloud does not list its extensions, so a tap, a firewall group or a service chain that names a port goes unnoticed.",
		}, false, nil)
	}
	if !e.extensions.MayHave("security-group") {
		e.record(check{
			name: "security groups", status: Limited,
			fails: "The cloud lacks the extension security-group. No port is filtered, and a request for groups or DenyAll is refused.",
		}, false, nil)
	}
	if !e.extensions.MayHave("allowed-address-pairs") {
		e.record(check{name: "address pairs", drivers: []string{Macvlan}, status: Failed, fails: "The cloud lacks the extension allowed-address-pairs."}, false, nil)
	}
	if e.blind {
		e.record(check{
			name: "VMs", drivers: []string{Nested, Macvlan}, status: Failed,
			fails: fmt.Sprintf("The VMs' ports and trunks cannot be changed without the member role in project %s.", e.spec.ProjectID),
		}, false, nil)
	}
	return nil
}

func (e *exam) checkTrunks(context.Context) error {
	if !e.blind {
		e.record(check{
			name: "trunks", drivers: []string{Nested}, works: "The cloud has trunks. Each VM needs one on its port.",
			status: Failed, fails: "The cloud lacks the extension trunk. The macvlan driver needs none.",
		}, e.extensions.MayHave("trunk"), nil)
	}
	return nil
}

func (e *exam) checkSubportFirewall(ctx context.Context) error {
	if status := e.report.Drivers[Nested]; status == "" || status == Failed {
		return nil
	}
	c := check{
		name: "subport firewall", drivers: []string{Nested}, works: "The VM's hypervisor applies security groups to subports.", status: Unknown,
		fails: "Cannot tell whether subports are filtered: with the iptables_hybrid firewall they are not. " +
			"Only a VM's binding shows it, to the admin or service role. Examine a VM with such credentials, or ask the operator.",
	}
	var parents []neutronapi.Parent
	if address, err := neutronapi.ParseVM(e.vm); err == nil {
		if parents, err = e.api.ParentsAt(ctx, []netip.Addr{address}); err != nil {
			return err
		}
	}
	shown := len(parents) == 1 && len(parents[0].VIFDetails) > len("null")
	skips := shown && neutronapi.SkipsSubports(parents[0].VIFDetails)
	if skips {
		c.status, c.fails = Unsafe, "The VM's hypervisor has the iptables_hybrid firewall, which filters no subport. Only requests for SecurityOff are served."
	}
	e.record(c, shown && !skips, nil)
	return nil
}

func (e *exam) checkBulk(ctx context.Context) error {
	c := check{name: "bulk creates", works: "Ports are created in bulk.", status: Slow}
	switch {
	case e.extensions.SoundBulk():
	case e.network.HasAutomaticSubnet():
		c.fails = "Ports are created one at a time: this Neutron fails a bulk create on a network with a SLAAC subnet."
	default:
		free, err := e.api.FreeAddresses(ctx, e.network.ID)
		if err != nil {
			return err
		}
		if len(free) == 0 {
			c.fails = "Ports are created one at a time: a bulk that overruns a subnet destroys addresses on this Neutron, " +
				"and counting them on a shared network takes the admin role."
		}
	}
	e.record(c, c.fails == "", nil)
	return nil
}

func (e *exam) checkHosts(ctx context.Context) error {
	if !e.binds {
		return nil
	}
	hosts, err := e.api.Hosts(ctx)
	if err != nil {
		return err
	}
	e.record(check{
		name: "hosts", drivers: []string{Neutron}, works: "Neutron's agents can be read, so the host filter knows which hosts reach the network.",
		status: Limited,
		fails:  "No agent can be seen, which takes the admin role. The host filter says \"unknown\", and a port cannot move between segments.",
	}, len(hosts) > 0, nil)
	return nil
}
