//go:build live

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/internal/livetest"
)

func TestLiveGuestsSubportsCallServicesUnderTheirOwnAddresses(t *testing.T) {
	callServicesFromGuest(t, "nested-vlan")
}

func TestLiveMacvlanGuestsPodsCallServicesUnderTheirOwnAddresses(t *testing.T) {
	livetest.New(t).RequireBackend("ovs")
	callServicesFromGuest(t, "nested-macvlan")
}

// callServicesFromGuest runs the agent and the real kube-proxy in a VM whose kernel checks sources strictly.
func callServicesFromGuest(t *testing.T, driver string) {
	livetest.New(t).RequireGuests()
	l := newLab(t, nil)
	vm, outside := l.UnpluggedVM(l.Host(0), ""), l.VM(l.Host(1))
	for _, id := range []string{vm.ParentPortID, outside.ParentPortID} {
		l.UpdatePort(id, livetest.Fields{"security_groups": []string{l.open}})
	}
	if driver == "nested-macvlan" {
		l.subnet = vm.SubnetID
	}
	workload := filepath.Join(l.path, "workload")
	l.build("build", "-C", "../controller", "-tags=live", "-o", workload, "./clustertests/workload")
	remote := l.serveOnPort(workload)

	g := l.boot(vm, workload, filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kube-proxy"))
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: g.name}}
	require.NoError(t, l.Client.Patch(t.Context(), node, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"pod_vif": "`+driver+`"}}}`))))
	l.startController("--services", "--pod-vif", driver)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(g.Run("tail -n 20 /*.log; ip address; ip route; nft list table inet portpool"))
		}
	})
	g.MustRun("echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter; ip address add " + vm.IP + "/24 dev eth0")
	g.MustRun("/kube-proxy --kubeconfig /kube-proxy.conf --proxy-mode nftables --hostname-override " + g.name + " >/kube-proxy.log 2>&1 &")
	g.MustRun("/portpool agent --config /list.json --node-name " + g.name + " >/agent.log 2>&1 &")
	l.Await("the agent has set the node up", func() bool { _, err := g.Run("wget -q http://127.0.0.1:8083/readyz -O -"); return err == nil })
	g.MustRun(`sed -i 's/^{/{"gateway": true, /' /cni.json`)

	labelled := func(pod *corev1.Pod) { pod.Labels = map[string]string{"app": "local"} }
	caller, server := l.Pod(l.namespace, g.name), l.Pod(l.namespace, g.name, labelled)
	for _, pod := range []*corev1.Pod{caller, server} {
		g.MustRun("ip netns add " + pod.Name)
		g.cni("ADD", pod)
	}
	g.MustRun("ip netns exec " + server.Name + " /workload serve >/server.log 2>&1 &")
	addressOf := func(pod *corev1.Pod) string { return l.Port(l.portOf(pod)).FixedIPs[0].Address }
	far, near := l.service("remote", remote, ""), l.service("local", addressOf(server), g.name)

	seenAs := func(want string, run func(line string) (string, error), address string, port int32) {
		var answer string
		l.Await(fmt.Sprint(address, ":", port, " answers"), func() (ok bool) {
			var err error
			answer, err = run(fmt.Sprintf("get http://%s:%d/from", address, port))
			return err == nil
		})
		assert.Equal(t, want, strings.TrimSpace(answer), "at %s:%d", address, port)
	}
	inPod := func(line string) (string, error) { return g.Run("ip netns exec " + caller.Name + " /workload " + line) }
	for _, service := range []*corev1.Service{far, near} {
		seenAs(addressOf(caller), inPod, service.Spec.ClusterIP, 80)
		seenAs(addressOf(caller), inPod, vm.IP, service.Spec.Ports[0].NodePort)
	}
	g.MustRun("/workload get http://" + addressOf(server) + ":8080")

	const limit = 400_000 // bytes a second
	for _, direction := range []string{"ingress", "egress"} {
		limited := l.Pod(l.namespace, g.name)
		g.MustRun(fmt.Sprintf(`cp /cni.json /plain; sed -i 's/^{/{"runtimeConfig": {"bandwidth": {"%sRate": %d, "%[1]sBurst": 4294967295}}, /' /cni.json`, direction, 8*limit))
		g.MustRun("ip netns add " + limited.Name)
		g.cni("ADD", limited)
		g.MustRun("mv /plain /cni.json; ip netns exec " + limited.Name + " /workload serve >/limited.log 2>&1 &")
		seenAs(addressOf(caller), inPod, addressOf(limited), 8080)
		from, target := limited, addressOf(server)
		if direction == "egress" {
			from, target = caller, addressOf(limited)
		}
		rate, err := strconv.ParseFloat(strings.TrimSpace(g.MustRun("ip netns exec "+from.Name+" /workload pull http://"+target+":8080/bulk")), 64)
		require.NoError(t, err)
		assert.Less(t, rate, 1.5*limit, direction)
		t.Logf("%s: %.0f bytes a second", direction, rate)
	}

	l.Await("the node has its inlet", func() bool {
		_, err := g.Run("grep -q ppin /var/lib/cni/portpool/pods/gateway/table")
		return err == nil
	})
	seenAs(outside.IP, func(line string) (string, error) {
		return l.Exec(outside.ParentPortID, append([]string{workload}, strings.Fields(line)...)...)
	}, vm.IP, near.Spec.Ports[0].NodePort)
}

// serveOnPort runs a server on the pods' subnet, on the second host, and returns its address.
func (l *lab) serveOnPort(workload string) string {
	var reply struct {
		Subnet struct {
			NetworkID string `json:"network_id"`
		}
	}
	l.Get("subnets/"+l.subnet, &reply)
	port := l.CreatePort(reply.Subnet.NetworkID, livetest.Fields{"binding:host_id": l.Host(1), "security_groups": []string{l.open}})
	server := exec.Command("ip", "netns", "exec", l.Plug(port.ID), workload, "serve")
	require.NoError(l.t, server.Start())
	l.t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	return port.FixedIPs[0].Address
}

// service has one endpoint, which is written here since the lab runs no controller manager.
// One whose endpoint is on a node has the policy Local.
func (l *lab) service(name, address, node string) *corev1.Service {
	meta := metav1.ObjectMeta{Namespace: l.namespace.Name, Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}}
	service := &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, Selector: map[string]string{"app": name},
		Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(8080)}},
	}}
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{address}}}, Ports: []discoveryv1.EndpointPort{{Name: new(""), Port: new(int32(8080))}},
	}
	if node != "" {
		service.Spec.ExternalTrafficPolicy, slice.Endpoints[0].NodeName = corev1.ServiceExternalTrafficPolicyLocal, &node
	}
	for _, object := range []client.Object{service, slice} {
		require.NoError(l.t, l.Client.Create(l.t.Context(), object))
		l.RemoveAtEnd(object)
	}
	return service
}
