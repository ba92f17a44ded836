// Package store reads and writes one deployment's records, never through a cache.
package store

import (
	"bytes"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/pool"
)

// Store is safe for concurrent use.
type Store struct {
	// ID is the deployment's id.
	ID     string
	Client client.Client
	// API must be uncached.
	API client.Reader
}

// Meta returns the metadata of a new record about the object with this UID.
func (s Store) Meta(uid types.UID) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: string(uid), Labels: map[string]string{v1.LabelID: s.ID}}
}

// NewPodPort returns a record that is not saved yet.
func (s Store) NewPodPort(spec v1.PodPortSpec) *v1.PodPort {
	return &v1.PodPort{ObjectMeta: s.Meta(spec.Pod.UID), Spec: spec}
}

// PodPorts returns all of the deployment's records, or none and an error.
func (s Store) PodPorts(ctx context.Context) ([]v1.PodPort, error) {
	var list v1.PodPortList
	if err := s.API.List(ctx, &list, client.MatchingLabels{v1.LabelID: s.ID}); err != nil {
		return nil, fmt.Errorf("list PodPorts: %w", err)
	}
	return list.Items, nil
}

// Holdings lists a record's ports with their owners.
func Holdings(spec v1.PodPortSpec) []pool.Holding {
	var held []pool.Holding
	for _, iface := range spec.Interfaces {
		held = append(held, pool.Holding{Owner: spec.Owner(iface.Name), PortID: iface.PortID})
	}
	for _, id := range spec.InDoubt {
		held = append(held, pool.Holding{Owner: spec.Owner(v1.InDoubt), PortID: id})
	}
	return held
}

// PortIDs returns all the ports that a record names.
func PortIDs(spec v1.PodPortSpec) sets.Set[string] {
	ids := sets.New(spec.InDoubt...)
	for _, iface := range spec.Interfaces {
		ids.Insert(iface.PortID)
	}
	return ids
}

// Save creates or replaces a record, and returns it as stored. It takes one
// request if the record's metadata is current, and may be repeated.
func (s Store) Save(ctx context.Context, record *v1.PodPort) (*v1.PodPort, error) {
	saved := record.DeepCopy()
	err := s.Write(ctx, saved)
	if !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return saved, err
	}
	saved = &v1.PodPort{}
	switch err := s.API.Get(ctx, client.ObjectKeyFromObject(record), saved); {
	case apierrors.IsNotFound(err):
		saved.ObjectMeta = s.Meta(record.Spec.Pod.UID)
	case err != nil:
		return nil, err
	case saved.Labels[v1.LabelID] != s.ID:
		return nil, fmt.Errorf("it belongs to the deployment %q, and this is %q", saved.Labels[v1.LabelID], s.ID)
	}
	saved.Spec = record.DeepCopy().Spec
	return saved, s.Write(ctx, saved)
}

// Write creates a record that has no resource version, and updates any other.
func (s Store) Write(ctx context.Context, record client.Object) error {
	// An older crds.yaml would drop newer fields without a word.
	strict := client.FieldValidation(metav1.FieldValidationStrict)
	if record.GetResourceVersion() == "" {
		return s.Client.Create(ctx, record, strict)
	}
	return s.Client.Update(ctx, record, strict)
}

// Interface turns a lease into its stored form.
func Interface(name string, lease pool.Lease) v1.Interface {
	port := lease.Port
	iface := v1.Interface{
		Name: name, PortID: port.ID, MAC: port.MAC.String(), NetworkID: lease.Spec.NetworkID, MTU: port.MTU,
		TrunkID: port.TrunkID, VLAN: port.VLAN, VIFType: port.VIFType,
		SecurityGroupIDs: lease.Spec.SecurityGroupIDs, Active: port.Active,
	}
	if bytes.HasPrefix(port.VIFDetails, []byte("{")) {
		iface.VIFDetails = &runtime.RawExtension{Raw: port.VIFDetails}
	}
	for _, from := range port.Addresses {
		address := v1.Address{SubnetID: from.SubnetID, CIDR: from.Prefix.String(), DNS: Texts(from.DNS)}
		if from.Gateway.IsValid() {
			address.Gateway = from.Gateway.String()
		}
		for _, route := range from.Routes {
			address.Routes = append(address.Routes, v1.Route{Destination: route.Destination.String(), NextHop: route.NextHop.String()})
		}
		iface.Addresses = append(iface.Addresses, address)
	}
	return iface
}

// Texts returns the stored form of addresses or ranges.
func Texts[T fmt.Stringer](values []T) (texts []string) {
	for _, value := range values {
		texts = append(texts, value.String())
	}
	return texts
}

// Scheme knows Kubernetes' own types and the records.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1.AddToScheme(scheme))
	return scheme
}

// IndexUID names the index of pods by [UID], which leads from a record to its pod.
const IndexUID = "uid"

// UID is an index function.
func UID(object client.Object) []string { return []string{string(object.GetUID())} }

// IndexNode names the index of PodPorts by [NodeOf].
const IndexNode = "node"

// NodeOf is an index function.
func NodeOf(record client.Object) []string { return []string{record.(*v1.PodPort).Spec.NodeName} }
