package pods

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
)

type fields = map[string]any

const (
	denyIngress = `{podSelector: {}, policyTypes: [Ingress]}`
	// settle is enough for any change, and for the deletion of what it leaves unused.
	settle = 3 * time.Minute
)

// admit is a policy that lets the pods of one app reach port 80 of the app "db".
func admit(app string) string {
	return `{podSelector: {matchLabels: {app: db}}, ingress: [{from: [{podSelector: {matchLabels: {app: ` + app + `}}}], ports: [{port: 80}]}]}`
}

// policyScenario's configured group admits its own members, as a project's default group does.
func policyScenario(t *testing.T, play func(*testing.T, *harness)) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Admit(h.Group, fields{"remote_group_id": h.Group})
		play(t, h)
	})
}

func labelled(pairs ...string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Labels = map[string]string{}
		for pair := range slices.Chunk(pairs, 2) {
			pod.Labels[pair[0]] = pair[1]
		}
	}
}

// app starts a pod of that name and label, and returns its port's id.
func (h *harness) app(name string, edits ...func(*corev1.Pod)) string {
	h.t.Helper()
	return h.await(h.pod(name, append(edits, labelled("app", name))...))
}

func (h *harness) await(pod *corev1.Pod) string {
	h.t.Helper()
	for range 600 {
		if h.interfaces(pod) == nil {
			rig.Pass(moment)
		}
	}
	return h.port(pod).ID
}

func (h *harness) record(pod *corev1.Pod) v1.PodPortSpec {
	var record v1.PodPort
	require.NoError(h.t, h.API.Get(h.t.Context(), client.ObjectKey{Name: string(pod.UID)}, &record))
	return record.Spec
}

// policy creates or replaces a policy, or with no spec deletes it. No time passes.
func (h *harness) policy(name, spec string) {
	h.t.Helper()
	policy := &networkingv1.NetworkPolicy{}
	policy.Namespace, policy.Name = h.Namespace.Name, name
	require.NoError(h.t, client.IgnoreNotFound(h.API.Get(h.t.Context(), client.ObjectKeyFromObject(policy), policy)))
	policy.Spec = networkingv1.NetworkPolicySpec{}
	require.NoError(h.t, yaml.UnmarshalStrict([]byte(spec), &policy.Spec))
	switch {
	case spec == "":
		require.NoError(h.t, h.API.Delete(h.t.Context(), policy))
	case policy.UID == "":
		h.Create(policy)
	default:
		require.NoError(h.t, h.API.Update(h.t.Context(), policy))
	}
	h.enforcer.Poke()
}

// made returns the groups that the controller has made, of one kind or of all.
func (h *harness) made(kind string) []rig.Group {
	return slices.DeleteFunc(h.Groups(), func(g rig.Group) bool { return !strings.HasPrefix(g.Name, "portpool-test-"+kind) })
}

// always checks a condition after every call, on a Neutron as slow as the lab's, until the returned function is called.
func (h *harness) always(what string, holds func() bool) (stop func()) {
	latency := neutronfake.LabLatency()
	latency.Jitter, latency.Workers = 0.9, 8
	h.Neutron.Configure(neutronfake.WithLatency(latency))
	h.Neutron.ResetCalls()
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for checked := -1; ; {
			ended := slices.DeleteFunc(h.Neutron.Calls(), func(call neutronfake.Call) bool { return call.Status == 0 })
			if len(ended) != checked && !assert.True(h.t, holds(), "for a moment it was not so that %s", what) {
				return
			}
			checked = len(ended)
			select {
			case <-done:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
	return func() { close(done); watcher.Wait() }
}

func (h *harness) setQuota(resource string, limit int) {
	h.Write("PUT", "quotas/"+h.Network.ProjectID, "quota", fields{resource: limit})
}

func (h *harness) groupWrites() int {
	return h.Neutron.CallCount(neutronfake.OpCreateSecurityGroup, neutronfake.OpUpdateSecurityGroup, neutronfake.OpDeleteSecurityGroup,
		neutronfake.OpCreateSecurityGroupRule, neutronfake.OpDeleteSecurityGroupRule)
}
