//go:build live

package livetests

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/internal/livetest"
)

func TestLiveAPolicyIsolatesSubportsWithAMembersRights(t *testing.T) {
	n := newTenant(t, "10.81.0.0/24", "--os-cloud", os.Getenv("LAB_MEMBER_CLOUD"))
	node := n.VMNode("vm-1", n.VM(n.Host(0)).IP).Name
	n.StartController(n.flags...)
	db, web, stranger := n.plugged(node, "db"), n.plugged(node, "web"), n.plugged(node, "stranger")
	n.awaitReach(stranger, db, true)

	policy := n.setPolicy(admit("app: web"))
	n.awaitReach(stranger, db, false)
	n.awaitReach(web, db, true)
	n.awaitReach(db, stranger, true)
	assert.Equal(t, []string{"db"}, n.Record(db.pod).Spec.Policies)

	require.NoError(t, n.Client.Delete(t.Context(), policy))
	n.awaitReach(stranger, db, true)
	n.awaitOnlySharedGroups()
}

// A subport carries packets all the time, so this one is left plugged: no later plugging can hide a moment of the last pod's reach.
func TestLiveAPodsFirstMomentOnARecycledPortIsIsolated(t *testing.T) {
	n := newTenant(t, "10.82.0.0/24", "--cool-down=3s")
	node := n.VMNode("vm-1", n.VM(n.Host(0)).IP).Name
	n.setPolicy(admit("app: stranger"))
	c := n.StartController(n.flags...)
	earlier, web, stranger := n.plugged(node, "db"), n.plugged(node, "web"), n.plugged(node, "stranger")
	n.awaitReach(stranger, earlier, true)

	stop := n.keepPinging(stranger, earlier)
	time.Sleep(time.Second)
	n.DeletePod(earlier.pod)
	n.Await("the record is gone", func() bool { return n.Record(earlier.pod) == nil })
	n.setPolicy(admit("app: web"))
	n.Await("the port is ready for any pod", func() bool {
		return len(n.Port(earlier.port).SecurityGroups) == 0 && slices.Contains(awaitRest(t, n.Cluster, c, 2), earlier.port)
	})
	db := n.recorded(node, "db")
	require.Equal(t, earlier.port, db.port)
	n.awaitReach(web, db, true)
	time.Sleep(2 * time.Second)
	last, _ := stop()
	require.NotZero(t, last)
	assert.Less(t, last, n.Record(db.pod).CreationTimestamp.Time, "the stranger's last answer came before the second in which the pod was recorded")
}

func TestLiveALeaderKilledInAChangeCutsNothingThatStaysAllowed(t *testing.T) {
	n := newTenant(t, "10.83.0.0/24")
	node := n.Node(n.Host(0)).Name
	policy := n.setPolicy(admit("app: web"))
	leader := n.StartController(n.flags...)
	db, web, stranger := n.plugged(node, "db"), n.plugged(node, "web"), n.plugged(node, "stranger")
	n.awaitReach(web, db, true)
	n.awaitReach(stranger, web, true)
	stopWeb, stopStranger := n.keepPinging(web, db), n.keepPinging(stranger, db)

	// Each selects the same pod, through another peer group.
	interrupted := false
	for i, label := range []string{"role: web", "app: web, role: web"} {
		standby := n.Launch(n.flags...)
		standby.AwaitState("standby")
		groups, servers, clients := n.madeGroups(), n.Port(db.port).SecurityGroups, n.Port(web.port).SecurityGroups
		n.setPolicy(admit(label))
		begun := []func() bool{
			func() bool { return len(n.madeGroups()) > len(groups) },
			func() bool { return len(n.Port(web.port).SecurityGroups) > len(clients) },
		}[i]
		for deadline := time.Now().Add(time.Minute); !begun(); { // without a pause, in which the change could end
			require.True(t, time.Now().Before(deadline), "the change has not begun")
		}
		leader.Kill()
		interrupted = interrupted || slices.Equal(servers, n.Port(db.port).SecurityGroups)
		leader = standby
		n.Await("the change has ended", func() bool {
			now := n.madeGroups()
			return len(now) == len(groups) && !slices.Equal(now, groups)
		})
	}
	last, lost := stopWeb()
	assert.WithinDuration(t, time.Now(), last, 5*time.Second)
	assert.Zero(t, lost)
	last, _ = stopStranger()
	assert.Zero(t, last)
	assert.True(t, interrupted, "a leader died before the server had its new rules")

	require.NoError(t, n.Client.Delete(t.Context(), policy))
	n.awaitReach(stranger, db, true)
	n.awaitNoGroups()
}

func TestLiveGuestsSubportIsIsolated(t *testing.T) {
	livetest.New(t).RequireGuests()
	n := newTenant(t, "10.84.0.0/24")
	vm := n.UnpluggedVM(n.Host(0), "")
	guest := n.Boot(vm.ParentPortID, t.TempDir())
	n.AwaitStatus(vm.ParentPortID, "ACTIVE")
	inVM, metal := n.VMNode("vm-1", vm.IP).Name, n.Node(n.Host(1)).Name
	n.setPolicy(admit("app: web"))
	n.StartController(n.flags...)
	db, web, stranger := n.recorded(inVM, "db"), n.plugged(metal, "web"), n.plugged(metal, "stranger")
	iface := n.Record(db.pod).Spec.Interfaces[0]
	guest.MustRun(fmt.Sprintf("ip link set eth0 up && ip link add link eth0 name pod address %s type vlan id %d && ip addr add %s dev pod && ip link set pod up",
		iface.MAC, iface.VLAN, iface.Addresses[0].CIDR))

	n.awaitReach(web, db, true)
	guest.MustRun("ping -c 1 -w 30 " + stranger.address)
	assert.False(t, n.Ping(stranger.port, db.address))
}

const kuryrPolicy = `
apiVersion: openstack.org/v1
kind: KuryrNetworkPolicy
metadata: {namespace: %s, name: db, finalizers: [kuryr.openstack.org/networkpolicy-finalizer]}
status: {securityGroupId: %q}
`

func TestLiveMigrationFromKuryrKeepsAPodIsolated(t *testing.T) {
	n := newTenant(t, "10.85.0.0/24", "--migrate-from-kuryr")
	grantMigration(t, n.Cluster)
	node, kuryrs := n.Node(n.Host(0)).Name, n.ClosedGroup()
	n.Put("security-groups/"+kuryrs, livetest.Fields{"security_group": livetest.Fields{"name": "sg/" + n.namespace.Name + "-db"}})
	seed := func(app, group string) endpoint {
		pod := n.Pod(n.namespace, node, func(pod *corev1.Pod) { pod.Labels = map[string]string{"app": app} })
		port := n.CreatePort(n.network.ID, livetest.Fields{"device_owner": "compute:kuryr", "binding:host_id": node, "security_groups": []string{group}})
		n.CreateForeign(fmt.Sprintf(kuryrPort, pod.Namespace, pod.Name, pod.UID, node, "VIFOpenVSwitch", port.ID, n.network.ID))
		return endpoint{pod, port.ID, port.FixedIPs[0].Address, n.Plug(port.ID)}
	}
	db, web, stranger := seed("db", kuryrs), seed("web", n.group), seed("stranger", n.group)
	n.Add("security-group-rules", "security_group_rule", livetest.Fields{"security_group_id": kuryrs, "direction": "ingress", "remote_ip_prefix": web.address + "/32"})
	policy := n.setPolicy(admit("app: web"))
	policy.Finalizers = []string{kuryr.PolicyFinalizer}
	require.NoError(t, n.Client.Update(t.Context(), policy))
	n.RemoveAtEnd(policy)
	record := n.CreateForeign(fmt.Sprintf(kuryrPolicy, n.namespace.Name, kuryrs))
	output, err := n.Command(append(n.flags, "--dry-run")...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Regexp(t, "(?s)replace +security group "+kuryrs+".*security groups: 4, of which 4 are still to be made; the quota has room", string(output))
	n.awaitReach(web, db, true)
	n.awaitReach(stranger, web, true)

	stopWeb, stopStranger := n.keepPinging(web, db), n.keepPinging(stranger, db)
	n.StartController(n.flags...)
	for _, object := range []client.Object{policy, record} {
		n.Await("Kuryr's finalizer is gone", func() bool {
			object.SetFinalizers(nil) // decoding leaves absent fields as they are
			require.NoError(t, n.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object))
			return len(object.GetFinalizers()) == 0
		})
	}
	last, lost := stopWeb()
	assert.WithinDuration(t, time.Now(), last, 5*time.Second)
	assert.Zero(t, lost)
	last, _ = stopStranger()
	assert.Zero(t, last)
	var left struct {
		Groups []struct{} `json:"security_groups"`
	}
	n.Get("security-groups?id="+kuryrs, &left)
	assert.Empty(t, left.Groups)
}

// BenchmarkPolicyEffect times a new policy, from the API server's answer until the last of
// the pods that it selects has stopped answering a stranger. All its groups must first be made.
// It also reports that time in updates of one port's groups, as timed in the same run.
//
//	go test -tags live -run '^$' -bench PolicyEffect -benchtime 3x -timeout 1h ./livetests
func BenchmarkPolicyEffect(b *testing.B) {
	for _, pods := range []int{1, 20} {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) {
			n := newTenant(b, "10.86.0.0/24")
			node := n.Node(n.Host(0)).Name
			n.StartController(n.flags...)
			stranger, spare := n.plugged(node, "stranger"), n.CreatePort(n.network.ID, livetest.Fields{"binding:host_id": node})
			n.plugged(node, "web")
			var servers []endpoint
			for range pods {
				servers = append(servers, n.plugged(node, "db"))
			}
			var effects, updates []float64
			for b.Loop() {
				n.UpdatePort(spare.ID, livetest.Fields{"security_groups": []string{}})
				began := time.Now()
				n.UpdatePort(spare.ID, livetest.Fields{"security_groups": []string{n.group}})
				updates = append(updates, time.Since(began).Seconds())
				var stops []func() (time.Time, int)
				for _, server := range servers {
					n.awaitReach(stranger, server, true)
					stops = append(stops, n.keepPinging(stranger, server))
				}
				policy := n.setPolicy(admit("app: web"))
				began = time.Now()
				for _, server := range servers {
					n.Await("the pod has its groups", func() bool { return len(n.Record(server.pod).Spec.Policies) > 0 })
				}
				n.awaitReach(stranger, servers[pods-1], false)
				var effect time.Duration
				for _, stop := range stops {
					last, _ := stop()
					effect = max(effect, last.Sub(began))
				}
				effects = append(effects, effect.Seconds())
				require.NoError(b, n.Client.Delete(b.Context(), policy))
				n.awaitNoGroups()
			}
			b.Logf("effects %.1f s, updates %.2f s", effects, updates)
			slices.Sort(effects)
			slices.Sort(updates)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(effects[len(effects)/2], "s")
			b.ReportMetric(effects[len(effects)/2]/updates[len(updates)/2], "updates")
		})
	}
}
