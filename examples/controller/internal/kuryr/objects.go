package kuryr

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// Kuryr's finalizers, which only Kuryr would remove.
const (
	PodFinalizer     = "kuryr.openstack.org/pod-finalizer"
	PortFinalizer    = "kuryr.openstack.org/kuryrport-finalizer"
	PolicyFinalizer  = "kuryr.openstack.org/networkpolicy-finalizer"
	NetworkFinalizer = "kuryrnetwork.finalizers.kuryr.openstack.org"
)

// annotationVIF was a pod's only record before Kuryr 3.0, which converts it for pending pods alone.
const annotationVIF = "openstack.org/kuryr-vif"

type kuryrPort struct {
	Spec struct {
		PodUID types.UID `json:"podUid"`
		// VIFs were here in previews of Kuryr 3.0.
		VIFs map[string]vifEntry `json:"vifs"`
	} `json:"spec"`
	Status struct {
		VIFs map[string]vifEntry `json:"vifs"`
	} `json:"status"`
}

type vifEntry struct {
	VIF vif `json:"vif"`
}

// vif is an os-vif object: an interface or, in the annotation, a PodState that holds several.
type vif struct {
	Kind string `json:"versioned_object.name"`
	Data struct {
		PortID  string `json:"id"`
		Network struct {
			Data struct {
				ID string `json:"id"`
			} `json:"versioned_object.data"`
		} `json:"network"`
		Default    *vif           `json:"default_vif"`
		Additional map[string]vif `json:"additional_vifs"`
	} `json:"versioned_object.data"`
}

// vifs are a pod's interfaces by name.
type vifs map[string]vif

type kuryrNetwork struct {
	Status struct {
		NetworkID string `json:"netId"`
		SubnetID  string `json:"subnetId"`
		CIDR      string `json:"subnetCIDR"`
		RouterID  string `json:"routerId"`
	} `json:"status"`
}

func (k kuryrPort) vifs() vifs {
	all := vifs{}
	for _, entries := range []map[string]vifEntry{k.Spec.VIFs, k.Status.VIFs} {
		for name, entry := range entries {
			all[name] = entry.VIF
		}
	}
	return all
}

func parseAnnotation(text string) (vifs, error) {
	var state vif
	err := json.Unmarshal([]byte(text), &state)
	if state.Data.Default == nil {
		return vifs{v1.MainInterface: state}, err
	}
	all := vifs{v1.MainInterface: *state.Data.Default}
	maps.Copy(all, state.Data.Additional)
	return all, err
}

// interfaces names the ports and no more: the pods' reconciler fills in the rest from Neutron.
func (v vifs) interfaces() ([]v1.Interface, error) {
	var interfaces []v1.Interface
	for _, name := range slices.Sorted(maps.Keys(v)) {
		id := v[name].Data.PortID
		if !isID(id) {
			return nil, fmt.Errorf("it has no port id for %.20q", name)
		}
		at := len(interfaces)
		if name == v1.MainInterface {
			at = 0
		}
		interfaces = slices.Insert(interfaces, at, v1.Interface{Name: name, PortID: id})
	}
	if _, ok := v[v1.MainInterface]; !ok {
		return nil, errors.New("it names no port for " + v1.MainInterface)
	}
	return interfaces, nil
}

// unsupported returns the kind of an interface that the controller cannot take over, or "".
func (v vifs) unsupported() string {
	for _, vif := range v {
		if slices.Contains([]string{"VIFMacvlanNested", "VIFDPDKNested", "VIFSriov"}, vif.Kind) {
			return vif.Kind
		}
	}
	return ""
}

func isID(text string) bool { return uuid.Validate(text) == nil }

// object is one of Kuryr's. If it is damaged, content has what could be read.
type object[T any] struct {
	metav1.PartialObjectMetadata
	content T
	damage  error
}

// list finds nothing of a kind that is not installed, as with an older Kuryr.
func list[T any](ctx context.Context, api client.Reader, kind string) ([]object[T], error) {
	var found unstructured.UnstructuredList
	found.SetGroupVersionKind(schema.GroupVersionKind{Group: "openstack.org", Version: "v1", Kind: kind + "List"})
	if err := api.List(ctx, &found); err != nil && !meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("list %ss: %w", kind, err)
	}
	objects := make([]object[T], len(found.Items))
	for i, item := range found.Items {
		text, err := item.MarshalJSON()
		objects[i].damage = errors.Join(err, json.Unmarshal(text, &objects[i].PartialObjectMetadata), json.Unmarshal(text, &objects[i].content))
	}
	return objects, nil
}
