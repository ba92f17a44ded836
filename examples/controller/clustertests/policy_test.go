//go:build live

package clustertests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func TestLiveKubeletAPolicyBarsAStrangerByEveryWayAndLetsProbesIn(t *testing.T) {
	c := deployed(t)
	n := c.namespace()
	only := func(app string) *metav1.LabelSelector { return &metav1.LabelSelector{MatchLabels: n.meta(app).Labels} }
	n.create(&networkingv1.NetworkPolicy{ObjectMeta: n.meta("default-deny"), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: *only("server"), PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
	}})
	// It is Ready only once a probe has passed.
	server := n.server("server", func(pod *corev1.Pod) {
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt(8080)}},
			PeriodSeconds: 2, TimeoutSeconds: 10,
		}
	})
	service := n.balancer(server, ipv4)
	ways, friend := ipv4.waysTo(server, service), n.start("friend", "node-2", "serve")
	c.assertBarred(friend, ways...)

	n.create(&networkingv1.NetworkPolicy{ObjectMeta: n.meta("friends"), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: *only("server"),
		Ingress:     []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{PodSelector: only("friend")}}}},
	}})
	for _, way := range ways {
		assert.Equal(t, friend.Status.PodIP, c.awaitAnswer(friend, way))
	}
	for _, node := range nodes {
		c.assertBarred(n.start("stranger-on-"+node, node, "serve"), ways...)
	}
	for _, node := range ipv4.nodes {
		_, err := c.fromOutside(from(node, service.Spec.Ports[0].NodePort))
		assert.Error(t, err, "an outside client, through %s", node)
	}
	c.assertBarred(server, from(friend.Status.PodIP, 8080))

	assert.True(t, n.exists(server) && ready(server), "the probes still pass")
}
