package pooladmin

import (
	"net/netip"

	"github.com/portpool/portpool/pool"
)

// newStatus leaves no list nil, so that scripts can iterate over each.
func newStatus(snapshot pool.Snapshot, selector pool.Selector) Status {
	status := Status{
		Phase: snapshot.Phase, RecoveryError: text(snapshot.RecoveryErr),
		BrakeError: text(snapshot.BrakeErr), Concurrency: Concurrency(snapshot.Concurrency),
		Pools: []Pool{}, Leases: []Lease{}, Waiters: []Waiter{},
	}
	for _, p := range snapshot.Pools {
		if spec := p.Key.Spec(); selector.Matches(spec) {
			status.Pools = append(status.Pools, Pool{
				Driver: p.Key.Driver(), Spec: newSpec(spec), Min: p.Size.Min, Max: p.Size.Max,
				Ports: Counts(p.Ports), IdlePortIDs: append([]string{}, p.IdlePortIDs...),
				Waiters: p.Waiters, Retired: p.Retired, Error: text(p.Err),
			})
		}
	}
	for _, l := range snapshot.Leases {
		if selector.Matches(l.Spec) {
			status.Leases = append(status.Leases, newLease(l))
		}
	}
	for _, w := range snapshot.Waiters {
		if selector.Matches(w.Spec) {
			status.Waiters = append(status.Waiters, Waiter{
				Owner: w.Owner, Spec: newSpec(w.Spec), Since: w.Since, Position: w.Position,
				Reason: w.Reason, Error: text(w.Err), NextRetry: w.NextRetry, Behind: w.Behind,
			})
		}
	}
	return status
}

func newSpec(s pool.Spec) Spec {
	return Spec{
		Host: s.Host, ProjectID: s.ProjectID, NetworkID: s.NetworkID, SubnetIDs: s.SubnetIDs,
		SecurityGroupIDs: s.SecurityGroupIDs, Security: s.Security.String(), VNICType: s.VNICType,
	}
}

func newLease(l pool.LeaseStatus) Lease {
	addresses := make([]netip.Prefix, len(l.Port.Addresses))
	for i, address := range l.Port.Addresses {
		addresses[i] = address.Prefix
	}
	return Lease{
		Owner: l.Owner, Spec: newSpec(l.Spec), PortID: l.Port.ID, Addresses: addresses,
		VLAN: l.Port.VLAN, Active: l.Port.Active, Borrowed: l.Borrowed, Error: text(l.Err),
	}
}

func newReport(r pool.Report, dryRun bool) Report {
	findings := make([]Finding, len(r.Findings))
	for i, finding := range r.Findings {
		findings[i] = Finding(finding)
	}
	return Report{DryRun: dryRun, Listed: r.Listed, Findings: findings}
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
