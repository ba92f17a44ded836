//go:build live

package clustertests

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

const (
	workloadImage   = "localhost/workload:lab"
	workloadProgram = "/usr/local/bin/workload"
)

// namespace goes, with its pods and their records, when the test ends.
type namespace struct {
	*cluster
	name, flag string
}

func (c *cluster) namespace() namespace {
	c.t.Helper()
	object := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "livetest-"}}
	c.create(object)
	n := namespace{cluster: c, name: object.Name, flag: "--namespace=" + object.Name}
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.t.Log(c.tryLab("kubectl", n.flag, "get", "pods,events", "--output=wide"))
		}
		n.delete()
	})
	c.await("the namespace has its service account", func() bool { return c.exists(&corev1.ServiceAccount{ObjectMeta: n.meta("default")}) })
	return n
}

// privilege lifts the lab's Pod Security level, baseline, from a namespace.
func (c *cluster) privilege(namespace string) {
	c.t.Helper()
	c.kubectl("label", "--overwrite", "namespace", namespace, "pod-security.kubernetes.io/enforce=privileged")
}

func (n namespace) delete() {
	n.t.Helper()
	n.kubectl("delete", "namespace", n.name, "--ignore-not-found", "--timeout", patience.String())
}

func (n namespace) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: n.name, Name: name, Labels: map[string]string{"app": name}}
}

func podSpec(node string, args ...string) corev1.PodSpec {
	return corev1.PodSpec{
		NodeName: node, TerminationGracePeriodSeconds: new(int64(1)),
		Containers: []corev1.Container{{
			Name: "main", Image: workloadImage, Args: args,
			Env: []corev1.EnvVar{{Name: "SSL_CERT_FILE", Value: "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"}},
		}},
	}
}

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// start returns a pod of the workload once it is Ready.
func (n namespace) start(name, node string, args ...string) *corev1.Pod {
	n.t.Helper()
	return n.launch(&corev1.Pod{ObjectMeta: n.meta(name), Spec: podSpec(node, args...)})
}

func (n namespace) launch(pod *corev1.Pod) *corev1.Pod {
	n.t.Helper()
	n.create(pod)
	n.await(pod.Name+" is Ready", func() bool { return n.exists(pod) && ready(pod) })
	return pod
}

// web makes the Deployment and the Service "web", for HTTP and UDP on port 80.
// It returns once a readiness probe has reached every replica.
func (n namespace) web(node string, replicas int32) {
	n.t.Helper()
	meta, spec := n.meta("web"), podSpec(node, "serve")
	spec.TerminationGracePeriodSeconds = new(int64(60))
	spec.Containers[0].ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt(8080)}},
		PeriodSeconds: 2, TimeoutSeconds: 10,
	}
	n.create(&corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, Selector: meta.Labels,
		Ports: []corev1.ServicePort{
			{Name: "tcp", Port: 80, TargetPort: intstr.FromInt(8080)},
			{Name: "udp", Port: 80, TargetPort: intstr.FromInt(8080), Protocol: corev1.ProtocolUDP},
		},
	}})
	n.create(&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: spec},
	}})
	n.awaitRollout(n.flag, "deployment/web")
}

func (n namespace) pods(app string) []corev1.Pod {
	var list corev1.PodList
	require.NoError(n.t, n.api.List(n.ctx, &list, client.InNamespace(n.name), client.MatchingLabels{"app": app}))
	return list.Items
}

// get asks a target once, from a pod.
func (c *cluster) get(from *corev1.Pod, target string) (string, error) {
	return c.tryLab("kubectl", "--namespace", from.Namespace, "exec", from.Name, "--", workloadProgram, "get", target)
}

// awaitAnswer allows for the time that kube-proxy and the DNS take to learn of a change.
func (c *cluster) awaitAnswer(from *corev1.Pod, target string) (answer string) {
	c.t.Helper()
	c.await(from.Name+" reaches "+target, func() bool {
		var err error
		if answer, err = c.get(from, target); err != nil {
			c.t.Log(err)
		}
		return err == nil
	})
	return answer
}

// portOf returns the id of a pod's main port, or "" if it has no record.
func (c *cluster) portOf(pod *corev1.Pod) string {
	record := v1.PodPort{ObjectMeta: metav1.ObjectMeta{Name: string(pod.UID)}}
	if !c.exists(&record) {
		return ""
	}
	return record.Spec.Interfaces[0].PortID
}

// caller is a pod that keeps calling a target.
type caller struct {
	namespace
	pod *corev1.Pod
	// checked counts the lines of its log that have been looked at.
	checked int
}

// caller starts a pod, and forgives what it loses before its first answer.
func (n namespace) caller(name, node, target string) *caller {
	n.bypassFlowCaches()
	return n.follow(n.start(name, node, "call", target))
}

// bypassFlowCaches keeps the lab's own switches from losing packets until the test ends. On any
// change of a link, the userspace switch empties its routes and reads them again. A cached
// tunnel flow that is checked in that moment turns into a drop.
func (c *cluster) bypassFlowCaches() {
	for _, node := range nodes {
		c.on(node, "ovs-vsctl set Open_vSwitch . other_config:flow-limit=0")
		c.t.Cleanup(func() { c.on(node, "ovs-vsctl remove Open_vSwitch . other_config flow-limit") })
	}
}

// holder is a caller that keeps one connection.
func (n namespace) holder(name, node, target string) *caller {
	return n.follow(n.start(name, node, "hold", target))
}

func (n namespace) follow(pod *corev1.Pod) *caller {
	n.t.Helper()
	c := &caller{namespace: n, pod: pod}
	n.await(pod.Name+" has an answer", func() bool {
		c.checked = slices.IndexFunc(c.results(), func(line string) bool { return strings.HasPrefix(line, "answer") })
		return c.checked >= 0
	})
	return c
}

func (c *caller) results() []string {
	return strings.Split(c.kubectl(c.flag, "logs", c.pod.Name), "\n")
}

// lostNothing checks the calls since the last check, and a few more, so that none is still under way.
func (c *caller) lostNothing(during string) {
	c.t.Helper()
	results := c.results()
	enough := len(results) + 5
	c.await(c.pod.Name+" calls again", func() bool {
		results = c.results()
		return len(results) >= enough
	})
	fresh := results[c.checked:]
	c.checked = len(results)
	lost := slices.DeleteFunc(slices.Clone(fresh), func(line string) bool { return strings.HasPrefix(line, "answer") })
	assert.Empty(c.t, lost, "%s, during %s", c.pod.Name, during)
	c.t.Logf("%s lost %d of %d calls during %s", c.pod.Name, len(lost), len(fresh), during)
}
