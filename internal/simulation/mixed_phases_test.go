package simulation

import (
	"context"
	"fmt"
	"time"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func (c *cluster) run() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.boot()
	for _, phase := range []func(){c.weatherStorm, c.playEpisode, c.comeToRest, c.stayQuiet, c.growAgain, c.clearOut} {
		if !c.failed() {
			phase()
		}
	}
	// Whatever still runs after this is a leak, which synctest reports.
	c.storm = false
	c.abort()
	c.blocking(func() { time.Sleep(callLimit) })
	c.site.Close()
}

// watch lets d pass, or less if done, and audits at each step.
func (c *cluster) watch(d, step time.Duration, done func() bool) {
	for end := time.Now().Add(d); time.Now().Before(end) && !c.failed() && !done(); c.audit() {
		c.sleep(step)
	}
}

func (c *cluster) pass(d time.Duration) {
	c.watch(d, max(d/100, time.Second), func() bool { return false })
}

// finish runs the steps side by side, and waits for them and all other actors.
func (c *cluster) finish(steps ...func(dice)) {
	for _, step := range steps {
		c.spawn(step)
	}
	if c.watch(callLimit, time.Second, func() bool { return c.running == 0 }); c.running == 0 {
		return
	}
	var calls []string
	for call := range c.waiting {
		calls = append(calls, *call)
	}
	c.violate(stuckWaiter, "Neutron has been well for %v: %v\nThe Manager says: %+v", callLimit, calls, c.newest().Snapshot())
}

func (c *cluster) weatherStorm() {
	// One pod runs throughout. A Manager takes no empty answer for evidence, be it the record, a listing or Prune's list.
	c.crowd("resident", 1, c.site.hosts[len(c.site.hosts)-1:])
	c.sleep(c.readLag)
	c.spawn(func(d dice) {
		c.sleep(d.upTo(20 * time.Second))
		c.site.RemoveHost(deadNode)
		for slot := range c.slots {
			c.spawn(func(d dice) { c.runPods(d, slot+1) })
		}
	})
	c.spawn(c.runOperator)
	c.spawn(c.changeNetwork)
	c.spawn(func(d dice) {
		for range c.restarts {
			c.sleep(d.upTo(mixedStorm / time.Duration(c.restarts)))
			c.restart(c.overlap)
			if d.chance(0.3) {
				c.spawn(func(dice) { c.prune(0) }) // as a controller does when it starts
			}
		}
	})
	c.pass(mixedStorm)
	c.storm = false
	c.logf("cloud", "IS WELL FROM NOW ON")
	c.finish()
}

// crowd starts n pods at once, and returns those that got a port. All must, but for what a macvlan VM has no room for.
func (c *cluster) crowd(prefix string, n int, hosts []string) (started []*pod) {
	var steps []func(dice)
	for i := range n {
		steps = append(steps, func(d dice) {
			p := c.newPod(d, fmt.Sprint(prefix, i), pool.Spec{Host: hosts[i%len(hosts)], NetworkID: c.site.flat.ID, SecurityGroupIDs: c.site.groups[:1]})
			if p.start() {
				started = append(started, p)
			} else {
				p.leave(true)
			}
		})
	}
	c.finish(steps...)
	return started
}

func (c *cluster) leaveAll(pods []*pod, release bool) {
	var steps []func(dice)
	for _, p := range pods {
		steps = append(steps, func(dice) { p.leave(release) })
	}
	c.finish(steps...)
}

// playEpisode has many pods or ports go at once. Only in a disaster does anyone confirm that.
func (c *cluster) playEpisode() {
	if c.episode == noEpisode {
		return
	}
	c.pass(2 * time.Minute)
	c.count("episodes: " + string(c.episode))
	// The first host is the one that is lost.
	hosts := c.site.hostsOf(pick(c.dice, c.drivers...))
	c.crowd("system", 3, hosts[1:])
	if c.episode == hostLost {
		hosts = hosts[:1]
	}
	many := c.crowd("many", map[bool]int{true: 60, false: 14}[c.episode == scaleDown], hosts)
	c.logf("cloud", "EPISODE: %s", c.episode)
	switch c.episode {
	case scaleDown:
		c.leaveAll(many, true)
		c.pass(pick(c.dice, 0, 5*time.Minute))
		c.restart(0)
	case namespaceDeleted:
		c.leaveAll(many, false)
		c.restart(0)
	case hostLost:
		c.loseHost(hosts[0])
	case rolesLost:
		c.site.Configure(neutronfake.WithLostRoles(neutronfake.RoleAdmin, neutronfake.RoleMember, neutronfake.RoleService))
		c.pass(20 * time.Minute)
		c.site.Configure(neutronfake.WithLostRoles())
	case portsDeleted:
		for _, p := range many {
			p.destroyed = true
			c.must(c.site.DeletePort(p.port.ID))
		}
		c.pass(10 * time.Minute)
		c.finish(func(dice) {
			c.checkError("ConfirmLoss", c.call(c.newest(), "operator", "ConfirmLoss", 0, func(ctx context.Context, m *pool.Manager) error {
				_, err := m.ConfirmLoss(ctx)
				return err
			}))
		})
		c.leaveAll(many, true)
	case noEpisode:
	}
}

// loseHost ends a host for good. Nobody unplugs or releases its pods' ports.
func (c *cluster) loseHost(host string) {
	for _, p := range c.sortedPods() {
		if p.Host == host {
			delete(c.pods, p.Owner)
		}
	}
	if c.site.driverOf[host] == neutron.Name {
		c.site.RemoveHost(host)
	} else {
		c.must(c.site.RemoveVM(c.site.vms[host]))
	}
	c.site.lose(host)
	c.finish(func(dice) { c.drain(pool.Selector{Host: host}, 0) })
}

// settle runs Prune now and then, as the manual asks, until nothing is wrong.
func (c *cluster) settle(find func() (breach, string)) {
	for end := time.Now().Add(restLimit); !c.failed(); {
		c.finish(func(dice) { c.prune(0) })
		c.pass(pruneEvery)
		if kind, wrong := find(); wrong == "" {
			return
		} else if time.Now().After(end) {
			c.violate(kind, "after %v: %s", restLimit, wrong)
		}
	}
}

func (c *cluster) comeToRest() { c.settle(c.findWrong) }

// stayQuiet waits for two reconcile periods without a write. Pools may shrink first.
func (c *cluster) stayQuiet() {
	isQuiet := func() bool { return time.Since(c.lastWrite) > 11*time.Minute }
	if c.watch(2*time.Hour, time.Minute, isQuiet); !isQuiet() {
		c.violate(churn, "no pod has come or gone for two hours, and the Manager still writes")
	}
}

// growAgain asks for more ports than the network had room for at first.
func (c *cluster) growAgain() {
	hosts := append(c.site.hostsOf(neutron.Name), c.site.hostsOf(nested.Name)...)
	switch {
	case len(hosts) == 0:
		c.crowd("late", 2, c.site.hostsOf(macvlan.Name))
	case c.change == subnetAdded:
		c.crowd("late", 32, hosts)
	default:
		c.crowd("late", 2, hosts)
	}
}

// clearOut has all pods go, and a Drain overtake a Prewarm. No port may be left.
func (c *cluster) clearOut() {
	c.leaveAll(c.sortedPods(), true)
	spec := pool.Spec{Host: c.site.hosts[0], NetworkID: c.site.flat.ID, Security: pool.DenyAll}
	c.finish(func(dice) { c.prewarm(spec, 2, 0) }, func(d dice) {
		c.sleep(d.upTo(100 * time.Millisecond))
		c.drain(pool.Selector{All: true}, 0)
	})
	c.pass(2 * time.Minute)
	if stats := c.newest().Stats(); stats.Ports.Idle > 0 {
		c.violate(brokenPromise, "%d ports are idle after Drain: %+v", stats.Ports.Idle, c.site.markedPorts())
	}
	if kind, wrong := c.findWrong(); wrong != "" {
		c.violate(kind, "after Drain: %s", wrong)
	}
}
