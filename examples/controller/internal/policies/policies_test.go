package policies

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/metadata/fake"

	"github.com/portpool/portpool/examples/controller/internal/rig"
)

func TestPoliciesOfServedNamespacesAreWarnedOfUntilTheyGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.New(t)
		r.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other", Labels: map[string]string{"other-cni": ""}}})
		r.Planner.Namespaces, _ = labels.Parse("!other-cni")
		policy := func(namespace string) *metav1.PartialObjectMetadata {
			return &metav1.PartialObjectMetadata{
				TypeMeta:   metav1.TypeMeta{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"},
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "deny-all"},
			}
		}
		scheme := fake.NewTestScheme()
		require.NoError(t, metav1.AddMetaToScheme(scheme))
		api, registry := fake.NewSimpleMetadataClient(scheme, policy("shop"), policy("other")), prometheus.NewRegistry()
		go func() { assert.NoError(t, Warner{r.Planner, r.Events}.run(t.Context(), api, registry)) }()
		expect := func(events int, gauge float64) {
			t.Helper()
			assert.Equal(t, events, strings.Count(r.Events.String(), "NotEnforced"))
			families, err := registry.Gather()
			require.NoError(t, err)
			assert.InDelta(t, gauge, families[0].GetMetric()[0].GetGauge().GetValue(), 0)
		}

		rig.Pass(time.Second)
		expect(1, 1)
		rig.Pass(repeatEvery)
		expect(2, 1)
		policies := api.Resource(networkingv1.SchemeGroupVersion.WithResource("networkpolicies"))
		require.NoError(t, policies.Namespace("shop").Delete(t.Context(), "deny-all", metav1.DeleteOptions{}))
		rig.Pass(repeatEvery)
		expect(2, 0)
	})
}
