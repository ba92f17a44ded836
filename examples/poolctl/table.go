package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooladmin"
)

// print writes a result as JSON for scripts, or has draw lay it out for people.
func (t *tool) print(result any, draw func(*table)) error {
	if t.json {
		encoder := json.NewEncoder(t.stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	out := &table{writer: tabwriter.NewWriter(t.stdout, 0, 0, 2, ' ', 0)}
	draw(out)
	return out.writer.Flush()
}

type table struct {
	writer  *tabwriter.Writer
	started bool
}

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(printable(fmt.Sprint(cell)), "-")
	}
	fmt.Fprintln(t.writer, strings.Join(texts, "\t"))
	t.started = true
}

// section starts a block with columns of its own.
func (t *table) section(cells ...any) {
	if t.started {
		fmt.Fprintln(t.writer)
	}
	t.row(cells...)
}

// printable keeps Neutron's messages from breaking a row or steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// shortID is how many characters of an id a table shows.
const shortID = 8

// short abbreviates ids as git does; "show" and --json give them in full.
func short(ids ...string) string {
	heads := make([]string, len(ids))
	for i, id := range ids {
		heads[i] = fmt.Sprintf("%.*s", shortID, id)
	}
	return strings.Join(heads, ",")
}

func (t *table) pools(pools []pooladmin.Pool) {
	if len(pools) == 0 {
		t.row("No pools.")
		return
	}
	t.section("HOST", "DRIVER", "NETWORK", "SUBNETS", "GROUPS", "IDLE", "LEASED", "COMING", "RETURNED", "DELETING", "WAITERS", "NOTE")
	for _, p := range pools {
		n := p.Ports
		t.row(p.Host, p.Driver, short(p.NetworkID), short(p.SubnetIDs...), cmp.Or(short(p.SecurityGroupIDs...), p.Security),
			n.Idle, n.Leased, n.Creating+n.Activating, n.Cooling+n.Cleaning, n.Deleting, p.Waiters, note(p))
	}
}

func note(p pooladmin.Pool) string {
	var notes []string
	if p.Retired {
		notes = append(notes, "retired")
	}
	if p.Ports.SetAside > 0 {
		notes = append(notes, fmt.Sprintf("%d set aside", p.Ports.SetAside))
	}
	if p.Error != "" {
		notes = append(notes, p.Error)
	}
	return strings.Join(notes, "; ")
}

func (t *table) poolDetails(p pooladmin.Pool) {
	n := p.Ports
	t.section("Host:", p.Host)
	t.row("Driver:", p.Driver)
	t.row("Project:", p.ProjectID)
	t.row("Network:", p.NetworkID)
	t.row("Subnets:", strings.Join(p.SubnetIDs, ", "))
	t.row("Groups:", cmp.Or(strings.Join(p.SecurityGroupIDs, ", "), p.Security))
	t.row("Size:", fmt.Sprintf("min %d, max %d", p.Min, p.Max))
	t.row("Ports:", fmt.Sprintf("%d idle, %d leased, %d creating, %d activating, %d cooling, %d cleaning, %d deleting",
		n.Idle, n.Leased, n.Creating, n.Activating, n.Cooling, n.Cleaning, n.Deleting))
	if text := note(p); text != "" {
		t.row("Note:", text)
	}
	label := "Idle:"
	for _, id := range p.IdlePortIDs {
		t.row(label, id)
		label = " "
	}
}

func (t *table) leases(leases []pooladmin.Lease) {
	if len(leases) == 0 {
		return
	}
	t.section("OWNER", "HOST", "PORT", "ADDRESSES", "STATUS")
	for _, l := range leases {
		status := "not seen ACTIVE"
		if l.Active {
			status = "ACTIVE"
		}
		t.row(l.Owner, l.Host, l.PortID, strings.Trim(fmt.Sprint(l.Addresses), "[]"), cmp.Or(l.Error, status))
	}
}

var waitReasons = map[pool.WaitReason]string{
	pool.WaitRecovery:   "the pool has not recovered yet",
	pool.WaitResolving:  "its network, groups or trunk are being looked up",
	pool.WaitCreating:   "its port is being created",
	pool.WaitActivating: "its subport is not ACTIVE yet",
	pool.WaitBackOff:    "a create failed",
	pool.WaitRoom:       "the quota, subnet or trunk is full until other ports come free",
	pool.WaitWriting:    "its port is being updated",
}

func (t *table) waiters(waiters []pooladmin.Waiter) {
	if len(waiters) == 0 {
		return
	}
	t.section("WAITER", "HOST", "WAITED", "AHEAD", "WHY")
	for _, w := range waiters {
		why := cmp.Or(waitReasons[w.Reason], string(w.Reason))
		if !w.NextRetry.IsZero() {
			why += fmt.Sprintf("; next try in %s", max(0, time.Until(w.NextRetry)).Round(100*time.Millisecond))
		}
		if w.Behind != "" {
			why += "; queued behind " + w.Behind
		}
		if w.Error != "" {
			why += "; last error: " + w.Error
		}
		t.row(w.Owner, w.Host, time.Since(w.Since).Round(time.Second), w.Position, why)
	}
}

func (t *table) report(r pooladmin.Report) {
	if len(r.Findings) > 0 {
		t.section("ACTION", "PORT", "HOST", "OWNER", "DETAIL")
	}
	for _, f := range r.Findings {
		t.row(f.Action, f.PortID, f.Host, f.Owner, f.Detail)
	}
	summary := fmt.Sprintf("Ports compared: %d. Differences: %d.", r.Listed, len(r.Findings))
	if r.DryRun {
		summary += " This was a dry run: nothing was changed."
	}
	t.section(summary)
}
