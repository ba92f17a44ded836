package kuryr

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// Kuryr's finalizers, which only Kuryr would remove.
const (
	PodFinalizer     = "kuryr.openstack.org/pod-finalizer"
	PortFinalizer    = "kuryr.openstack.org/kuryrport-finalizer"
	NetworkFinalizer = "kuryrnetwork.finalizers.kuryr.openstack.org"
)

var (
	portKind    = schema.GroupVersionKind{Group: "openstack.org", Version: "v1", Kind: "KuryrPort"}
	networkKind = portKind.GroupVersion().WithKind("KuryrNetwork")
)

type kuryrPort struct {
	metav1.PartialObjectMetadata `json:",inline"`

	Spec struct {
		PodUID   types.UID `json:"podUid"`
		NodeName string    `json:"podNodeName"`
	} `json:"spec"`
	Status struct {
		VIFs map[string]struct {
			VIF versioned[vif] `json:"vif"`
		} `json:"vifs"`
	} `json:"status"`
}

// versioned is the wrapping of an os-vif object.
type versioned[T any] struct {
	Name string `json:"versioned_object.name"`
	Data T      `json:"versioned_object.data"`
}

type vif struct {
	PortID  string `json:"id"`
	Network versioned[struct {
		ID string `json:"id"`
	}] `json:"network"`
}

type kuryrNetwork struct {
	metav1.PartialObjectMetadata `json:",inline"`

	Status struct {
		NetworkID string `json:"netId"`
		SubnetID  string `json:"subnetId"`
		CIDR      string `json:"subnetCIDR"`
		RouterID  string `json:"routerId"`
	} `json:"status"`
}

// record names the ports and no more: the pods' reconciler fills in the rest from Neutron.
func (k *kuryrPort) record() (v1.PodPortSpec, error) {
	spec := v1.PodPortSpec{
		Pod:      v1.PodReference{Namespace: k.Namespace, Name: k.Name, UID: k.Spec.PodUID},
		NodeName: k.Spec.NodeName, FromKuryr: true, KeepSecurityGroups: true,
	}
	for _, name := range slices.Sorted(maps.Keys(k.Status.VIFs)) {
		vif := k.Status.VIFs[name].VIF
		switch {
		case vif.Data.PortID == "" || k.Spec.PodUID == "":
			return spec, fmt.Errorf("KuryrPort %s/%s lacks its pod's UID or the port id of %s", k.Namespace, k.Name, name)
		case vif.Name == "VIFMacvlanNested" || vif.Name == "VIFDPDKNested" || vif.Name == "VIFSriov":
			return spec, fmt.Errorf("KuryrPort %s/%s: %s is a %s, which is not supported", k.Namespace, k.Name, name, vif.Name)
		}
		at := len(spec.Interfaces)
		if name == v1.MainInterface {
			at = 0
		}
		spec.Interfaces = slices.Insert(spec.Interfaces, at, v1.Interface{Name: name, PortID: vif.Data.PortID})
	}
	return spec, nil
}

// list reads all objects of a kind. Its error matches [meta.IsNoMatchError] if the kind is not installed.
func list[T any](ctx context.Context, api client.Reader, kind schema.GroupVersionKind) ([]T, error) {
	var found unstructured.UnstructuredList
	found.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := api.List(ctx, &found); err != nil {
		return nil, fmt.Errorf("list %ss: %w", kind.Kind, err)
	}
	objects := make([]T, len(found.Items))
	for i, item := range found.Items {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &objects[i]); err != nil {
			return nil, fmt.Errorf("read %s %s/%s: %w", kind.Kind, item.GetNamespace(), item.GetName(), err)
		}
	}
	return objects, nil
}

func listPorts(ctx context.Context, api client.Reader) ([]kuryrPort, error) {
	ports, err := list[kuryrPort](ctx, api, portKind)
	if meta.IsNoMatchError(err) {
		// Going on would take the ports of an older Kuryr's pods for free ones.
		return nil, fmt.Errorf("the cluster has no KuryrPort type, and migration needs Kuryr 3.0 or later: %w", err)
	}
	return ports, err
}

func listNetworks(ctx context.Context, api client.Reader) ([]kuryrNetwork, error) {
	networks, err := list[kuryrNetwork](ctx, api, networkKind)
	if meta.IsNoMatchError(err) {
		return nil, nil
	}
	return networks, err
}
