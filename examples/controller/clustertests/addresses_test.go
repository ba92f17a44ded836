//go:build live

package clustertests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
)

func TestLiveKubeletAStatefulSetsPodMovesAndAnswersAtTheSameAddress(t *testing.T) {
	n := deployed(t).namespace()
	meta := n.meta("db")
	n.create(&appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels, Annotations: map[string]string{store.AnnotationKeepAddress: "true"}},
			Spec:       podSpec("node-1", "serve"),
		},
	}})
	pod := &corev1.Pod{ObjectMeta: n.meta("db-0")}
	awaitOn := func(node string) {
		n.await("the pod is Ready on "+node, func() bool { return n.exists(pod) && pod.Spec.NodeName == node && ready(pod) })
	}
	awaitOn("node-1")
	address, port, client := pod.Status.PodIP, n.portOf(pod), n.start("client", "node-1", "serve")
	assert.Equal(t, "db-0", n.awaitAnswer(client, "http://"+address+":8080"))

	n.kubectl(n.flag, "patch", "statefulset/db", "--patch", `{"spec": {"template": {"spec": {"nodeName": "node-2"}}}}`)
	awaitOn("node-2")
	assert.Equal(t, address, pod.Status.PodIP)
	assert.Equal(t, "node-2", n.Port(port).Host)
	assert.Equal(t, "db-0", n.awaitAnswer(client, "http://"+address+":8080"))

	n.kubectl(n.flag, "scale", "statefulset/db", "--replicas=0")
	n.await("the port is released", func() bool { return n.portsByPod()["db-0"] == "" })
}

func TestLiveKubeletAVIPMovesBetweenTwoPods(t *testing.T) {
	const vip = "10.10.255.250"
	n := deployed(t, "--address-pair-ranges="+vip+"/32").namespace()
	n.privilege(n.name)
	client := n.start("client", "node-1", "serve")
	// Each does what keepalived would: it takes the address, and announces it.
	holder := func(name, node string) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: n.meta(name), Spec: podSpec(node, "serve")}
		pod.Annotations = map[string]string{plan.AnnotationPairs: vip}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
			Name: "vip", Image: "localhost/busybox:lab", Command: []string{"sleep", "3600"},
			SecurityContext: &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN", "NET_RAW"}}},
		})
		n.create(pod)
		n.await(name+" is Ready", func() bool { return n.exists(pod) && ready(pod) })
		return pod
	}
	run := func(pod *corev1.Pod, script string) {
		n.kubectl(n.flag, "exec", pod.Name, "--container=vip", "--", "sh", "-ec", script)
	}
	for _, pod := range []*corev1.Pod{holder("first", "node-1"), holder("second", "node-2")} {
		run(pod, "ip addr add "+vip+"/32 dev eth0; arping -U -c 2 -I eth0 "+vip+" || true")
		require.Equal(t, pod.Name, n.awaitAnswer(client, "http://"+vip+":8080"))
		run(pod, "ip addr del "+vip+"/32 dev eth0")
	}
}
