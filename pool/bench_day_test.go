package pool_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// A day is four hours of a cluster's work, in simulated time and with the lab's costs. The first is not counted.
const dayWarmUp, dayLength = time.Hour - time.Microsecond, 4 * time.Hour

type workday struct {
	driver string
	hosts  int
	// strangers are other ports on the network, and ownGroups gives each workload a group.
	strangers int
	ownGroups bool
	sizes     func(*pool.Config)
}

func withNoPool(c *pool.Config)       { c.NoPool = true }
func withFollowDemand(c *pool.Config) { c.Min, c.FollowDemand = 0, true }

// withKuryrsSizes is the default Min and Batch, and like Kuryr gives no port back.
func withKuryrsSizes(c *pool.Config) { c.IdleTTL = 0 }

// visit is one pod. It stays to the end of the day if until is 0.
type visit struct {
	workload, host int
	from, until    time.Duration
}

// visits plans the day: 16 Deployments that are rolled out a quarter at a time, three CronJobs, and build jobs.
func (w workday) visits() (all []visit) {
	dice := rand.New(rand.NewPCG(7, uint64(w.hosts)))
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(dice.Int64N(int64(most-least)))
	}
	workload := 0
	add := func(from, until time.Duration) { all = append(all, visit{workload, dice.IntN(w.hosts), from, until}) }
	for rank := 1; rank <= 16; rank, workload = rank+1, workload+1 {
		replicas, old := max(2, 2*w.hosts/rank), -1
		for at := between(0, 30*time.Minute); at < dayLength; at += between(30*time.Minute, 150*time.Minute) {
			first := len(all)
			for i := range replicas {
				from := at + time.Duration(4*i/replicas)*10*time.Second + time.Duration(i)*20*time.Millisecond
				if add(from, 0); old >= 0 {
					all[old+i].until = from + 15*time.Second
				}
			}
			old = first
		}
	}
	for _, job := range []struct {
		every time.Duration
		pods  int
	}{{5 * time.Minute, w.hosts / 20}, {15 * time.Minute, w.hosts / 2}, {time.Hour, w.hosts}} {
		for at := job.every; at < dayLength; at += job.every {
			for i := range job.pods {
				add(at+time.Duration(i)*20*time.Millisecond, at+45*time.Second)
			}
		}
		workload++
	}
	meanGap := 800 * time.Second / time.Duration(w.hosts)
	for at := meanGap; at < dayLength; at += between(0, 2*meanGap) {
		add(at, at+between(5*time.Second, 5*time.Minute))
	}
	return all
}

// dayFigures are for each pod, but idle is for each host. It counts every port that no pod has.
type dayFigures struct {
	noCall, hits, idle float64
	wait, neutronTime  time.Duration
}

func (w workday) run(t *testing.T) (figures dayFigures) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, w.driver)
		latency := neutronfake.LabLatency()
		latency.Workers = 8
		r.fake.Configure(neutronfake.WithLatency(latency), neutronfake.WithCallLogLimit(1))
		r.network = r.addNetwork("10.8.0.0/16")
		for range w.strangers {
			r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID})
		}
		hosts, groups := make([]string, w.hosts), map[int]string{}
		for i := range hosts {
			hosts[i] = r.addHost()
		}
		var busy atomic.Int64
		next := r.client.HTTPClient.Transport
		r.client.HTTPClient.Transport = roundTripFunc(func(req *http.Request) (*http.Response, error) {
			defer func(began time.Time) { busy.Add(int64(time.Since(began))) }(time.Now())
			return next.RoundTrip(req)
		})
		r.useStore()
		r.cfg.Logger, r.cfg.OnEvent = slog.New(slog.DiscardHandler), nil
		w.sizes(&r.cfg)
		r.start()

		var pods sync.WaitGroup
		var counted, noCall, waited atomic.Int64
		dawn := time.Now()
		for i, v := range w.visits() {
			spec := pool.Spec{Host: hosts[v.host], NetworkID: r.network.ID, SecurityGroupIDs: []string{r.group}}
			if w.ownGroups {
				if groups[v.workload] == "" {
					groups[v.workload] = r.addGroup()
				}
				spec.SecurityGroupIDs = []string{groups[v.workload]}
			}
			pods.Go(func() {
				time.Sleep(v.from)
				lease, err := r.Acquire(t.Context(), pool.Request{Owner: fmt.Sprint("pod-", i), Spec: spec})
				assert.NoError(t, err)
				r.save(pool.Holding{Owner: lease.Owner, PortID: lease.Port.ID})
				if wait := time.Since(dawn) - v.from; v.from >= dayWarmUp {
					counted.Add(1)
					if waited.Add(int64(wait)); wait == 0 {
						noCall.Add(1)
					}
				}
				if v.until > 0 {
					time.Sleep(time.Until(dawn.Add(v.until)))
					r.release(lease.Owner)
				}
			})
		}
		time.Sleep(dayWarmUp)
		before, busyBefore := r.Stats(), busy.Load()
		const samples = 180
		for range samples {
			time.Sleep((dayLength - dayWarmUp) / samples)
			ports := r.Stats().Ports
			figures.idle += float64(ports.Creating+ports.Activating+ports.Idle+ports.Cooling+ports.Cleaning+ports.Deleting) / float64(samples*w.hosts)
		}
		after, n := r.Stats(), counted.Load()
		figures.neutronTime, figures.wait = time.Duration((busy.Load()-busyBefore)/n), time.Duration(waited.Load()/n)
		figures.noCall, figures.hits = float64(noCall.Load())/float64(n), float64(after.Hits-before.Hits)/float64(n)
		pods.Wait()
	})
	return figures
}

// TestLoadDay is a benchmark on a simulated clock, so its figures do not depend on the machine.
func TestLoadDay(t *testing.T) {
	if !*fullSize {
		t.Skip("takes minutes; ask for it with -full")
	}
	const hosts = 40
	for _, driver := range []string{nested.Name, neutron.Name} {
		noPool := workday{driver: driver, hosts: hosts, sizes: withNoPool}.run(t)
		for _, c := range []struct {
			name string
			workday
			// share is the most of no pool's time that Neutron may take, or 0 for a day that is only shown.
			share float64
		}{
			{"FollowDemand", workday{sizes: withFollowDemand}, 0.25},
			{"FollowDemand, a group for each workload", workday{sizes: withFollowDemand, ownGroups: true}, 0.65},
			{"FollowDemand, ten times the ports", workday{sizes: withFollowDemand, strangers: 9 * 11 * hosts}, 0.35},
			{"Kuryr's sizes, a group for each workload", workday{sizes: withKuryrsSizes, ownGroups: true}, 0},
			{"Kuryr's sizes", workday{sizes: withKuryrsSizes}, 0},
		} {
			t.Run(driver+"/"+c.name, func(t *testing.T) {
				c.driver, c.hosts = driver, hosts
				day := c.run(t)
				share := day.neutronTime.Seconds() / noPool.neutronTime.Seconds()
				t.Logf("simulated: %.1f%% of pods wait for no call, %.1f%% find a port idle; %.1f idle ports a host; of no pool's wait %.2f, and of its %v of Neutron's time %.2f",
					100*day.noCall, 100*day.hits, day.idle, day.wait.Seconds()/noPool.wait.Seconds(), noPool.neutronTime.Round(time.Millisecond), share)
				// With no pool, bare metal costs Neutron a third less than a subport, so only the large network has a bound there.
				if c.share > 0 && (driver == nested.Name || c.strangers > 0) {
					assert.LessOrEqual(t, share, c.share)
				}
				if c.share > 0 {
					assert.GreaterOrEqual(t, day.hits, map[bool]float64{false: 0.99, true: 0.98}[c.ownGroups])
				}
				if c.share > 0 && c.strangers == 0 {
					assert.LessOrEqual(t, day.idle, 4.5)
				}
			})
		}
	}
}
