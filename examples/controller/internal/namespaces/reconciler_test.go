package namespaces_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/namespaces"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// subnetPool adds to the fake, which has none, a subnet pool with one prefix.
// Routers are left to the live test.
type subnetPool struct{ http.RoundTripper }

func (s subnetPool) RoundTrip(request *http.Request) (*http.Response, error) {
	switch request.Method + " " + request.URL.Path {
	case "GET /v2.0/subnetpools/prefixes":
		reply := httptest.NewRecorder()
		fmt.Fprint(reply, `{"subnetpool": {"id": "prefixes", "ip_version": 4, "default_prefixlen": 24, "min_prefixlen": 8, "max_prefixlen": 32}}`)
		return reply.Result(), nil
	case "POST /v2.0/subnets":
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return nil, err
		}
		body = bytes.Replace(body, []byte(`"subnetpool_id":"prefixes"`), []byte(`"cidr":"10.9.0.0/24"`), 1)
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	return s.RoundTripper.RoundTrip(request)
}

type harness struct {
	*rig.Rig
	*namespaces.Reconciler
	t   *testing.T
	key namespaces.Key
}

func scenario(t *testing.T, play func(*testing.T, *rig.Rig, *harness)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.New(t)
		r.Planner.NetworkPerNamespace = true
		r.StartPool()
		neutron := r.Neutron.Client()
		neutron.HTTPClient.Transport = subnetPool{neutron.HTTPClient.Transport}
		play(t, r, &harness{t: t, Rig: r, key: namespaces.Key{Name: r.Namespace.Name, UID: r.Namespace.UID}, Reconciler: &namespaces.Reconciler{
			Cache: r.API, Store: r.Store, Pool: r.Pool, Planner: r.Planner, Events: r.Events, Prewarm: 2,
			Networks: namespaces.Networks{Client: neutron, SubnetPoolID: "prefixes"},
		}})
	})
}

func (h *harness) step() error {
	_, err := h.Reconcile(h.t.Context(), h.key)
	if err == nil {
		_, err = h.Warm(h.t.Context(), h.key)
	}
	return err
}

func (h *harness) record() (record v1.NamespaceNetwork) {
	require.NoError(h.t, client.IgnoreNotFound(h.API.Get(h.t.Context(), client.ObjectKey{Name: string(h.key.UID)}, &record)))
	return record
}

func TestNetworkIsPrewarmedOnEveryNodeAndGoesAfterItsLastPod(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig.Rig, h *harness) {
		r.VMNode("vm-1")
		require.NoError(t, h.step())
		spec := h.record().Spec
		assert.Equal(t, "10.9.0.0/24", spec.CIDR)
		assert.True(t, spec.Prewarmed)
		assert.Len(t, r.Neutron.NetworkPorts(spec.NetworkID), 4)
		_, err := r.Pool.Acquire(t.Context(), pool.Request{Owner: "web", Spec: pool.Spec{Host: "node-1", SubnetIDs: []string{spec.SubnetID}, SecurityGroupIDs: []string{r.Group}}})
		require.NoError(t, err)

		require.NoError(t, r.API.Delete(t.Context(), r.Namespace))
		result, err := h.Reconcile(t.Context(), h.key)
		require.NoError(t, err)
		assert.Positive(t, result.RequeueAfter)
		assert.Len(t, r.Neutron.NetworkPorts(spec.NetworkID), 1)

		require.NoError(t, r.Pool.Release(t.Context(), "web"))
		rig.Pass(time.Minute)
		require.NoError(t, h.step())
		_, exists := r.Neutron.Network(spec.NetworkID)
		assert.False(t, exists)
		assert.Empty(t, h.record().Name)
	})
}

func TestLostRepliesMakeNoSecondNetworkOrSubnet(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig.Rig, h *harness) {
		lost := neutronfake.Fault{Effect: neutronfake.Applied, Reply: neutronfake.DropConnection}
		r.Neutron.Inject(neutronfake.OpCreateNetwork, 1, lost)
		r.Neutron.Inject(neutronfake.OpCreateSubnet, 1, lost)
		require.Error(t, h.step())
		require.Error(t, h.step())
		require.NoError(t, h.step())
		assert.NotEmpty(t, h.record().Spec.SubnetID)
		assert.Equal(t, 2, r.Neutron.CallCount(neutronfake.OpCreateNetwork, neutronfake.OpCreateSubnet))
		assert.Contains(t, r.Events.String(), "NetworkFailed: create the network")
	})
}

func TestHalfMadeNetworkGoesWithANamespaceWhoseNameIsReused(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig.Rig, h *harness) {
		r.Neutron.Inject(neutronfake.OpCreateSubnet, 1, neutronfake.Fault{})
		require.Error(t, h.step())
		require.NoError(t, r.API.Delete(t.Context(), r.Namespace))
		r.Namespace.ResourceVersion = ""
		r.Create(r.Namespace)

		require.NoError(t, h.step())
		assert.Equal(t, 1, r.Neutron.CallCount(neutronfake.OpDeleteNetwork))
		assert.Empty(t, h.record().Name)
	})
}

func TestSomeoneElsesPortKeepsTheNetworkAndItsRecord(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig.Rig, h *harness) {
		require.NoError(t, h.step())
		networkID := h.record().Spec.NetworkID
		vip := r.Neutron.AddPort(neutronfake.PortOpts{NetworkID: networkID})
		require.NoError(t, r.API.Delete(t.Context(), r.Namespace))

		require.ErrorContains(t, h.step(), "NetworkInUse")
		assert.Equal(t, []neutronfake.Port{vip}, r.Neutron.NetworkPorts(networkID))
		assert.Equal(t, networkID, h.record().Spec.NetworkID)
	})
}

func TestNetworkGetsTheConfiguredMTU(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig.Rig, h *harness) {
		h.Networks.MTU = 1380
		require.NoError(t, h.step())
		network, _ := r.Neutron.Network(h.record().Spec.NetworkID)
		assert.Equal(t, 1380, network.MTU)
	})
}
