package kuryr_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

const tag = "cluster=blue"

type fields = map[string]any

// cluster is what Kuryr has left, on the node "vm".
type cluster struct {
	*rig.Rig
	t         *testing.T
	migration kuryr.Migration
	vm        neutronfake.VM
	vlan      int
}

func scenario(t *testing.T, play func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{Rig: rig.New(t), t: t}
		_, c.vm = c.VMNode("vm")
		c.Planner.Conf.Pool.Tags = []string{tag}
		c.migration = kuryr.Migration{Store: c.Store, Planner: c.Planner, PodNetworkIDs: []string{c.Network.ID}}
		play(t, c)
	})
}

func (c *cluster) subport(edits ...func(*neutronfake.PortOpts)) neutronfake.Port {
	c.vlan++
	opts := neutronfake.PortOpts{NetworkID: c.Network.ID, DeviceOwner: "compute:kuryr", Tags: []string{tag}, TrunkID: c.vm.TrunkID, VLAN: c.vlan}
	for _, edit := range edits {
		edit(&opts)
	}
	return c.Neutron.AddPort(opts)
}

func untagged(opts *neutronfake.PortOpts) { opts.Tags = nil }
func detached(opts *neutronfake.PortOpts) { opts.TrunkID, opts.VLAN = "", 0 }

// pod adds one that runs with a port, or with none has not started.
func (c *cluster) pod(name, annotation string, port ...neutronfake.Port) *corev1.Pod {
	pod := c.NewPod(name)
	pod.Spec.NodeName, pod.Finalizers = "vm", []string{"example.com/other", kuryr.PodFinalizer}
	pod.Annotations["openstack.org/kuryr-vif"] = annotation
	if len(port) > 0 {
		pod.Status.PodIP = port[0].FixedIPs[0].Address.String()
	}
	c.Create(pod)
	return pod
}

func wrap(kind string, data fields) fields {
	return fields{"versioned_object.name": kind, "versioned_object.data": data}
}

func vif(port neutronfake.Port) fields {
	return wrap("VIFVlanNested", fields{"id": port.ID, "network": wrap("Network", fields{"id": port.NetworkID})})
}

func text(object fields) string {
	encoded, _ := json.Marshal(object)
	return string(encoded)
}

func (c *cluster) foreign(kind, namespace, name, finalizer string, spec, status fields) {
	c.Create(&unstructured.Unstructured{Object: fields{
		"apiVersion": "openstack.org/v1", "kind": kind, "spec": spec, "status": status,
		"metadata": fields{"namespace": namespace, "name": name, "finalizers": []any{finalizer}},
	}})
}

func (c *cluster) kuryrPort(name string, pod types.UID, vifs ...fields) {
	entries := fields{}
	for i, vif := range vifs {
		entries[fmt.Sprint("eth", i)] = fields{"vif": vif}
	}
	c.foreign("KuryrPort", "shop", name, kuryr.PortFinalizer, fields{"podUid": string(pod)}, fields{"vifs": entries})
}

func (c *cluster) kuryrNetwork(namespace, id string) {
	c.foreign("KuryrNetwork", namespace, namespace, kuryr.NetworkFinalizer, fields{}, fields{"netId": id})
}

// plan has a line for each step.
func (c *cluster) plan() string {
	work, err := c.migration.Survey(c.t.Context())
	require.NoError(c.t, err)
	var lines strings.Builder
	for _, step := range work.Steps {
		fmt.Fprintf(&lines, "%s %s: %s\n", step.Action, step.Object, step.Why)
	}
	return lines.String()
}

// migrate starts the pool too, and returns its idle ports.
func (c *cluster) migrate() []string {
	work, err := c.migration.Survey(c.t.Context())
	require.NoError(c.t, err)
	require.NoError(c.t, c.migration.Run(c.t.Context()))
	c.Planner.Conf.Pool.Adopt = &pool.Adoption{NetworkIDs: work.NetworkIDs, Tags: []string{tag}, Hosts: c.Planner.Hosts}
	c.StartPool()
	return c.idle()
}

func (c *cluster) idle() (ids []string) {
	rig.Pass(10 * time.Minute)
	for _, status := range c.Pool.Snapshot().Pools {
		ids = append(ids, status.IdlePortIDs...)
	}
	return ids
}

func (c *cluster) recorded(pod *corev1.Pod) (ids []string) {
	var record v1.PodPort
	require.NoError(c.t, client.IgnoreNotFound(c.API.Get(c.t.Context(), client.ObjectKey{Name: string(pod.UID)}, &record)))
	for _, iface := range record.Spec.Interfaces {
		ids = append(ids, iface.PortID)
	}
	return ids
}

func (c *cluster) finalizers(pod *corev1.Pod) []string {
	var current corev1.Pod
	require.NoError(c.t, c.API.Get(c.t.Context(), client.ObjectKeyFromObject(pod), &current))
	return current.Finalizers
}
