package doctor

import "slices"

// Status says how well something works.
type Status string

// The statuses, from the best to the worst.
const (
	// Unknown means that Neutron does not tell these credentials. It lowers no driver's status.
	Unknown Status = "unknown"
	OK      Status = "ok"
	// Limited means that an optional feature is missing.
	Limited Status = "limited"
	Slow    Status = "slow"
	Unsafe  Status = "unsafe"
	// Failed means that no pod would get a port.
	Failed Status = "failed"
)

var severity = []Status{Unknown, OK, Limited, Slow, Unsafe, Failed}

// Compare is negative if s is better than other.
func (s Status) Compare(other Status) int {
	return slices.Index(severity, s) - slices.Index(severity, other)
}

// The ways to use the pool that a Report judges.
const (
	Neutron = "neutron"
	// Unbound is the neutron driver with its option WithoutBinding.
	Unbound = "unbound"
	Nested  = "nested"
	Macvlan = "macvlan"
)

// Drivers returns them all, in the order of a report.
func Drivers() []string { return []string{Neutron, Unbound, Nested, Macvlan} }

// Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	// Drivers are those that it concerns.
	Drivers []string `json:"drivers"`
	// Detail says what works, or else what is missing and what follows from that.
	Detail string `json:"detail"`
	// Cause is the error behind it, if there is one.
	Cause string `json:"cause,omitempty"`
}

// Report is the outcome of an examination. Its JSON is poolctl's output, so fields may only be added.
type Report struct {
	// Drivers has the worst status among each driver's findings.
	Drivers  map[string]Status `json:"drivers"`
	Findings []Finding         `json:"findings"`
}

func newReport(drivers []string) Report {
	r := Report{Drivers: map[string]Status{}, Findings: []Finding{}}
	for _, driver := range drivers {
		r.Drivers[driver] = OK
	}
	return r
}

// add drops a finding that concerns none of the report's drivers.
func (r *Report) add(f Finding) {
	f.Drivers = slices.DeleteFunc(slices.Clone(f.Drivers), func(driver string) bool { return r.Drivers[driver] == "" })
	for _, driver := range f.Drivers {
		if f.Status.Compare(r.Drivers[driver]) > 0 {
			r.Drivers[driver] = f.Status
		}
	}
	if len(f.Drivers) > 0 {
		r.Findings = append(r.Findings, f)
	}
}

// Best is the status of the driver that works best.
func (r *Report) Best() Status {
	best := Failed
	for _, status := range r.Drivers {
		if status.Compare(best) < 0 {
			best = status
		}
	}
	return best
}
