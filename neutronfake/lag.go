package neutronfake

import (
	"slices"
	"time"
)

// WithReadLag makes reads and listings of ports show them as they were d ago,
// as a database replica that has fallen behind does. Writes, other resources and
// [Server.DirectClient] see the present. While it is on, every call takes work
// in proportion to the number of ports.
func WithReadLag(d time.Duration) Option { return func(s *settings) { s.readLag = d } }

// A portVersion is a copy of a port, as it has been since a time.
type portVersion struct {
	since time.Time
	*port
}

// recordPorts notes what has changed since it last ran, which happened at st.now.
func (st *state) recordPorts() {
	if st.readLag <= 0 {
		st.portHistory = nil
		return
	}
	since := st.now
	if st.portHistory == nil { // what is there when the lag begins has been replicated
		st.portHistory, since = map[*port][]portVersion{}, time.Time{}
	}
	for _, p := range st.ports.rows {
		if st.portHistory[p] == nil {
			st.portHistory[p] = []portVersion{{since, new(*p)}}
		}
	}
	for p, versions := range st.portHistory {
		if last := versions[len(versions)-1]; last.revision != p.revision || last.deleted != p.deleted {
			versions = append(versions, portVersion{since, new(*p)})
		}
		if st.portHistory[p] = versions[max(st.replicated(versions), 0):]; st.portHistory[p][0].deleted {
			delete(st.portHistory, p)
		}
	}
}

// replicated returns the index of the latest version that reads can see, or -1.
func (st *state) replicated(versions []portVersion) int {
	horizon := st.now.Add(-st.readLag)
	if i := slices.IndexFunc(versions, func(v portVersion) bool { return v.since.After(horizon) }); i >= 0 {
		return i - 1
	}
	return len(versions) - 1
}

// portReplica returns the table that r reads ports from.
func (st *state) portReplica(r *request) *table[*port] {
	if st.readLag <= 0 || r.direct {
		return &st.ports
	}
	replica := &table[*port]{schema: st.ports.schema}
	for _, versions := range st.portHistory {
		if i := st.replicated(versions); i >= 0 && !versions[i].deleted {
			replica.insert(versions[i].port)
		}
	}
	return replica
}
