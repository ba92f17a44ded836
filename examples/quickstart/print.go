package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
)

const barWidth = 36

type printer struct {
	out io.Writer
	// fullBar is the longest wait so far, so that later bars compare with earlier ones.
	fullBar time.Duration
}

func (p *printer) say(format string, args ...any) { fmt.Fprintf(p.out, format+"\n", args...) }

func (p *printer) heading(format string, args ...any) { p.say("\n"+format, args...) }

func (p *printer) table(rows [][]string) {
	p.say("")
	w := tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, "   "+strings.Join(row, "\t"))
	}
	_ = w.Flush() // A closed output must not stop the clean-up.
}

func (p *printer) waits(pods []pod, simulated bool) {
	pods = slices.SortedStableFunc(slices.Values(pods), func(a, b pod) int { return cmp.Compare(a.waited, b.waited) })
	slowest := pods[len(pods)-1].waited
	p.fullBar = max(p.fullBar, slowest, time.Millisecond)
	var rows [][]string
	for _, pod := range pods {
		bar := cmp.Or(strings.Repeat("█", int(barWidth*pod.waited/p.fullBar)), "▏")
		rows = append(rows, []string{pod.lease.Owner, fmt.Sprintf("%-15s", pod.address()), fmt.Sprintf("%8s", short(pod.waited)), bar})
	}
	p.table(rows)
	note := ""
	if simulated {
		note = " (simulated)"
	}
	p.say("\n   The last pod had its port after %s%s.", short(slowest), note)
}

func (p *printer) portTable(all []ports.Port) {
	rows := [][]string{{"ID", "Name", "MAC Address", "Fixed IP Addresses", "Status"}}
	for _, port := range all {
		var addresses []string
		for _, ip := range port.FixedIPs {
			addresses = append(addresses, ip.IPAddress)
		}
		rows = append(rows, []string{fmt.Sprintf("%.8s…", port.ID), port.Name, port.MACAddress, strings.Join(addresses, ", "), port.Status})
	}
	p.table(rows)
}

func (p *printer) reuse(first, second []pod) {
	lastOwner := map[string]string{}
	for _, pod := range first {
		lastOwner[pod.lease.Port.ID] = "reused from " + pod.lease.Owner
	}
	var rows [][]string
	for _, pod := range second {
		rows = append(rows, []string{pod.lease.Owner, pod.address(), cmp.Or(lastOwner[pod.lease.Port.ID], "a spare port")})
	}
	p.table(rows)
}

func (p pod) address() string {
	if len(p.lease.Port.Addresses) == 0 {
		return "no address yet"
	}
	return p.lease.Port.Addresses[0].Prefix.Addr().String()
}

func short(d time.Duration) string {
	if d >= 100*time.Millisecond {
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	return fmt.Sprintf("%.2f ms", float64(d)/float64(time.Millisecond))
}
