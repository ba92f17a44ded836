// Package doctor finds out what the drivers can do with some credentials on one
// network, and says it in plain words. It goes by Neutron's answers alone, since
// operators change what the roles allow.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// Options says what to examine.
type Options struct {
	// Spec names the network. With a Host, the port is also bound to that host or,
	// for an IP address, attached to that VM's trunk.
	Spec pool.Spec
	// Drivers are those to judge. Empty means all that suit the Host.
	Drivers []string
	// WithoutPort leaves out the checks that need a port.
	WithoutPort bool
	// GroupQuota also says how many security groups and rules the project has left for NetworkPolicies.
	GroupQuota bool
}

// Examine makes one port, tries on it what the drivers need, and deletes it, also
// once ctx has ended. An error means that the examination could not be finished,
// as when Neutron is away. The Report then has the findings so far.
func Examine(ctx context.Context, client *gophercloud.ServiceClient, o Options) (Report, error) {
	e := &exam{client: client, spec: o.Spec}
	suitable := Drivers()
	if _, err := netip.ParseAddr(o.Spec.Host); err == nil {
		e.vm, e.spec.Host, suitable = o.Spec.Host, "", []string{Nested, Macvlan}
	} else if o.Spec.Host != "" {
		suitable = []string{Neutron}
	}
	for _, driver := range o.Drivers {
		if !slices.Contains(Drivers(), driver) {
			return Report{}, fmt.Errorf("%w driver %q: it must be one of %q", pool.ErrInvalid, driver, Drivers())
		}
		if !slices.Contains(suitable, driver) {
			return Report{}, fmt.Errorf("%w host %q: it suits the drivers %q, not %s", pool.ErrInvalid, o.Spec.Host, suitable, driver)
		}
	}
	if len(o.Drivers) == 0 {
		o.Drivers = suitable
	}
	e.report = newReport(o.Drivers)

	var err error
	if e.api, err = e.newClient(Unbound); err != nil {
		return Report{}, err
	}
	err = e.run(ctx, e.checkNetwork, e.checkGroups, e.checkRightToCreate, e.checkRightToBind,
		e.checkFloatingIPs, e.checkExtensions, e.checkTrunks, e.checkSubportFirewall, e.checkBulk, e.checkHosts)
	if err == nil && o.GroupQuota {
		err = e.run(ctx, e.checkGroupQuota)
	}
	if err == nil && !o.WithoutPort {
		err = e.tryPort(ctx)
	}
	return e.report, err
}

// exam is one examination. Later checks build on what earlier ones found.
type exam struct {
	client *gophercloud.ServiceClient
	report Report
	spec   pool.Spec
	// vm is the address of the VM to try, if any.
	vm string

	// api makes bound ports once that is known to be allowed, and binds says so.
	api        *neutronapi.Client
	binds      bool
	network    *neutronapi.Network
	extensions neutronapi.Extensions
	// blind says that the credentials have no role that shows the project's resources.
	blind bool

	// markID marks the throwaway port, and port is how it was last seen.
	markID string
	port   pool.Observation
}

func (e *exam) newClient(driver string) (*neutronapi.Client, error) {
	return neutronapi.New(e.client, neutronapi.Driver{Name: "doctor", DeviceOwner: neutronapi.DefaultDeviceOwner, Unbound: driver == Unbound})
}

// run stops at an error, and once no driver is left that could work.
func (e *exam) run(ctx context.Context, checks ...func(context.Context) error) error {
	for _, check := range checks {
		if e.report.Best() == Failed {
			break
		}
		if err := check(ctx); err != nil {
			return err
		}
	}
	return nil
}

// check has the words for both outcomes of one try.
type check struct {
	name string
	// drivers are those that it concerns; nil is all.
	drivers []string
	works   string
	// status and fails are for a refusal.
	status Status
	fails  string
}

// judge turns a try's outcome into a finding. It returns an error that is no
// refusal, since that says nothing about rights.
func (e *exam) judge(c check, err error) error {
	if err != nil && !isRefusal(err) {
		return fmt.Errorf("check %q: %w", c.name, err)
	}
	e.record(c, err == nil, err)
	return nil
}

func (e *exam) record(c check, works bool, cause error) {
	f := Finding{Check: c.name, Drivers: c.drivers, Status: OK, Detail: c.works}
	if f.Drivers == nil {
		f.Drivers = Drivers()
	}
	if !works {
		f.Status, f.Detail = c.status, c.fails
	}
	if cause != nil {
		f.Cause = cause.Error()
	}
	e.report.add(f)
}

func isRefusal(err error) bool {
	return neutronapi.IsFinal(err) || errors.Is(err, pool.ErrQuota) || errors.Is(err, pool.ErrNoAddresses)
}
