//go:build live

package livetests

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/portpool/portpool/examples/controller/labtest"
	"github.com/portpool/portpool/internal/livetest"
)

// tenant is a namespace whose pods' configured group admits only its own members, as a project's default group does.
type tenant struct {
	*labtest.Cluster
	t         testing.TB
	namespace *corev1.Namespace
	network   livetest.Network
	group     string
	flags     []string
}

func newTenant(t testing.TB, cidrs string, flags ...string) *tenant {
	k := labtest.New(t)
	n := &tenant{Cluster: k, t: t}
	t.Cleanup(func() { // after the network and its ports
		for _, id := range n.madeGroups() {
			k.Delete("security-groups/" + id)
		}
	})
	n.group, n.network, n.namespace = k.ClosedGroup(), k.Network(strings.Split(cidrs, ",")...), k.Namespace()
	k.Add("security-group-rules", "security_group_rule", livetest.Fields{"security_group_id": n.group, "direction": "ingress", "remote_group_id": n.group})
	n.flags = append(onDemand("--subnets", strings.Join(n.network.SubnetIDs, ","), "--security-groups", n.group), flags...)
	return n
}

func (n *tenant) madeGroups() (ids []string) {
	var reply struct {
		Groups []struct{ ID string } `json:"security_groups"`
	}
	n.Get("security-groups?fields=id&description=portpool-policy/v1+id%3D"+n.Name, &reply)
	for _, g := range reply.Groups {
		ids = append(ids, g.ID)
	}
	return ids
}

func (n *tenant) awaitOnlySharedGroups() {
	n.Await("only the egress and the stand-in are left", func() bool { return len(n.madeGroups()) <= 2 })
}

func (n *tenant) awaitNoGroups() {
	n.awaitOnlySharedGroups()
	n.Await("the shared groups are deleted", func() bool { return len(n.madeGroups()) == 0 })
}

// admit is a policy that lets only the pods with a label reach those of the app "db".
func admit(label string) string {
	return `{podSelector: {matchLabels: {app: db}}, ingress: [{from: [{podSelector: {matchLabels: {` + label + `}}}]}]}`
}

// setPolicy creates or replaces the namespace's one policy.
func (n *tenant) setPolicy(spec string) *networkingv1.NetworkPolicy {
	policy := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: n.namespace.Name, Name: "db"}}
	require.NoError(n.t, client.IgnoreNotFound(n.Client.Get(n.t.Context(), client.ObjectKeyFromObject(policy), policy)))
	policy.Spec = networkingv1.NetworkPolicySpec{}
	require.NoError(n.t, yaml.UnmarshalStrict([]byte(spec), &policy.Spec))
	if policy.UID == "" {
		require.NoError(n.t, n.Client.Create(n.t.Context(), policy))
	} else {
		require.NoError(n.t, n.Client.Update(n.t.Context(), policy))
	}
	return policy
}

type endpoint struct {
	pod                  *corev1.Pod
	port, address, netns string
}

func (n *tenant) recorded(node, app string) endpoint {
	pod := n.Pod(n.namespace, node, func(pod *corev1.Pod) { pod.Labels = map[string]string{"app": app, "role": app} })
	iface := n.AwaitRecord(pod).Spec.Interfaces[0]
	address, _, _ := strings.Cut(iface.Addresses[0].CIDR, "/")
	return endpoint{pod: pod, port: iface.PortID, address: address}
}

func (n *tenant) overIPv6(e endpoint) endpoint {
	for _, address := range n.Record(e.pod).Spec.Interfaces[0].Addresses {
		if strings.Contains(address.CIDR, ":") {
			e.address, _, _ = strings.Cut(address.CIDR, "/")
		}
	}
	require.Contains(n.t, e.address, ":")
	return e
}

func (n *tenant) plugged(node, app string) endpoint {
	e := n.recorded(node, app)
	e.netns = n.Plug(e.port)
	return e
}

func (n *tenant) pings(from, to endpoint) bool {
	return exec.CommandContext(n.t.Context(), "ip", "netns", "exec", from.netns, "ping", "-c", "1", "-W", "1", to.address).Run() == nil
}

func (n *tenant) awaitReach(from, to endpoint, want bool) {
	n.t.Helper()
	n.Await(from.pod.Labels["app"]+" reaching "+to.pod.Labels["app"]+" is "+strconv.FormatBool(want), func() bool {
		return inTwoTries(func() bool { return n.pings(from, to) }) == want
	})
}

// inTwoTries keeps one lost packet from counting as isolation.
func inTwoTries(reaches func() bool) bool {
	first := reaches()
	return first || reaches()
}

var pingReply = regexp.MustCompile(`\[([0-9.]+)\] \d+ bytes from .* icmp_seq=(\d+)`)

// keepPinging sends 20 pings a second. stop returns the time of the last answer, and how many were lost before it.
func (n *tenant) keepPinging(from, to endpoint) (stop func() (last time.Time, lost int)) {
	ctx, cancel := context.WithCancel(n.t.Context())
	var output strings.Builder
	ping := exec.CommandContext(ctx, "ip", "netns", "exec", from.netns, "ping", "-D", "-n", "-i", "0.05", to.address)
	ping.Stdout, ping.Stderr, ping.Cancel = &output, os.Stderr, func() error { return ping.Process.Signal(syscall.SIGINT) }
	require.NoError(n.t, ping.Start())
	return func() (last time.Time, lost int) {
		cancel()
		_ = ping.Wait() // it fails if nothing answered
		answered := []int{0}
		for _, reply := range pingReply.FindAllStringSubmatch(output.String(), -1) {
			seconds, _ := strconv.ParseFloat(reply[1], 64)
			number, _ := strconv.Atoi(reply[2])
			last, answered = time.UnixMicro(int64(seconds*1e6)), append(answered, number)
		}
		return last, slices.Max(answered) - (len(answered) - 1)
	}
}
