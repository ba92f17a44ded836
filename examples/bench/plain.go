package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/trunks"
	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/pool"
)

const (
	// deviceOwner is given to the drivers too: what a create costs depends on it.
	deviceOwner = "compute:kuryr"
	kuryrBatch  = 10
	lastVLAN    = 4094
)

// shape is a way to make ports with plain calls. Every baseline is one.
type shape struct{ perCall, atOnce int }

func (s shape) String() string { return fmt.Sprintf("%dx%d", s.perCall, s.atOnce) }

// order is one create, followed on a VM by one attach.
type order struct {
	host  string
	count int
	vlans []int
}

func (b *bench) noPool(ctx context.Context, key series, hosts []string) error {
	_, err := b.recordPlain(ctx, key, hosts, shape{1, key.Pods})
	return err
}

// limit tries one shape, and returns the time of its last pod.
func (b *bench) limit(ctx context.Context, driver string, s shape) (time.Duration, error) {
	key := series{scenarioBurst, driver, policyPlain + s.String(), b.opts.largest()}
	return b.recordPlain(ctx, key, b.firstHost(driver), s)
}

func (b *bench) recordPlain(ctx context.Context, key series, hosts []string, s shape) (time.Duration, error) {
	requests := b.meter.watch()
	waits, err := b.plain(ctx, key.Driver, hosts, key.Pods, s)
	if err != nil {
		return 0, err
	}
	b.record(key, burstFigures(waits, len(requests()), 0))
	return slices.Max(waits), nil
}

// kuryr makes whole batches, one at a time. A smaller burst would make the same
// calls and stop sooner, so one trial measures every size.
func (b *bench) kuryr(ctx context.Context, driver string) error {
	batches := func(pods int) int { return (pods + kuryrBatch - 1) / kuryrBatch }
	most := batches(b.opts.largest())
	requests := b.meter.watch()
	waits, err := b.plain(ctx, driver, b.firstHost(driver), most*kuryrBatch, shape{kuryrBatch, 1})
	if err != nil {
		return err
	}
	for _, pods := range b.opts.sizes {
		b.record(series{scenarioBurst, driver, policyKuryr, pods},
			burstFigures(waits[:pods], len(requests())*batches(pods)/most, batches(pods)*kuryrBatch-pods))
	}
	return nil
}

// plain makes ports in the given shape, and returns when each was ready.
func (b *bench) plain(ctx context.Context, driver string, hosts []string, ports int, s shape) ([]time.Duration, error) {
	orders, err := b.orders(ctx, driver, hosts, ports, s.perCall)
	if err != nil {
		return nil, err
	}
	waits := make([]time.Duration, ports)
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(s.atOnce)
	start := time.Now()
	for i, o := range orders {
		calls.Go(func() error {
			err := b.fill(ctx, driver, o)
			waited := time.Since(start)
			for j := range o.count {
				waits[i*s.perCall+j] = waited
			}
			return err
		})
	}
	return waits, calls.Wait()
}

// orders does the baselines' thinking before their clock starts.
func (b *bench) orders(ctx context.Context, driver string, hosts []string, ports, perCall int) ([]order, error) {
	var orders []order
	for left := ports; left > 0; left -= perCall {
		orders = append(orders, order{host: hosts[len(orders)%len(hosts)], count: min(left, perCall)})
	}
	if driver != nested.Name {
		return orders, nil
	}
	free := map[string][]int{}
	for _, host := range hosts {
		var err error
		if free[host], err = b.freeVLANs(ctx, host); err != nil {
			return nil, err
		}
	}
	for i, o := range orders {
		if len(free[o.host]) < o.count {
			return nil, fmt.Errorf("the trunk of %s has too few free VLAN ids", o.host)
		}
		orders[i].vlans, free[o.host] = free[o.host][:o.count], free[o.host][o.count:]
	}
	return orders, nil
}

func (b *bench) freeVLANs(ctx context.Context, vm string) ([]int, error) {
	taken, err := trunks.GetSubports(uncounted(ctx), b.client, b.trunks[vm]).Extract()
	var free []int
	for vlan := 1; vlan <= lastVLAN; vlan++ {
		if !slices.ContainsFunc(taken, func(s trunks.Subport) bool { return s.SegmentationID == vlan }) {
			free = append(free, vlan)
		}
	}
	return free, err
}

func (b *bench) fill(ctx context.Context, driver string, o order) error {
	made, err := b.create(ctx, driver, o)
	if err != nil || driver != nested.Name {
		return err
	}
	subports := make([]trunks.Subport, len(made))
	for i, p := range made {
		subports[i] = trunks.Subport{PortID: p.ID, SegmentationType: "vlan", SegmentationID: o.vlans[i]}
	}
	return trunks.AddSubports(ctx, b.client, b.trunks[o.host], trunks.AddSubportsOpts{Subports: subports}).Err
}

// create sends what the drivers send.
func (b *bench) create(ctx context.Context, driver string, o order) ([]port, error) {
	fields := map[string]any{
		"name":                  pool.IdleName,
		"description":           b.current.ID,
		"project_id":            b.projectID,
		"network_id":            b.networkID,
		"fixed_ips":             []map[string]string{{"subnet_id": b.subnetID}},
		"security_groups":       []string{b.groupID},
		"device_owner":          deviceOwner,
		"port_security_enabled": true,
	}
	if driver != nested.Name {
		fields["binding:host_id"] = o.host
	}
	body := map[string]any{"port": fields}
	if o.count > 1 {
		body = map[string]any{"ports": slices.Repeat([]any{fields}, o.count)}
	}
	var reply struct {
		Port  port   `json:"port"`
		Ports []port `json:"ports"`
	}
	if _, err := b.client.Post(ctx, b.client.ServiceURL("ports"), body, &reply, nil); err != nil { //nolint:bodyclose // gophercloud closes it.
		return nil, err
	}
	if reply.Port.ID != "" {
		reply.Ports = []port{reply.Port}
	}
	if len(reply.Ports) != o.count {
		return nil, errors.New("a create answered with another number of ports")
	}
	if slices.ContainsFunc(reply.Ports, func(p port) bool { return p.VIFType == "binding_failed" }) {
		return nil, fmt.Errorf("ports cannot be bound to the host %q", o.host)
	}
	return reply.Ports, nil
}
