// Package kuryr takes over a cluster from kuryr-kubernetes.
//
// Every step may be repeated, so an interrupted migration is finished by the next start.
package kuryr

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// Work is what is left of a migration.
type Work struct {
	// Pods and Networks are the records to write.
	Pods     []v1.PodPort
	Networks []v1.NamespaceNetwork
	// Finalizers are to be removed after that.
	Finalizers []Finalizer
	// NetworkIDs are all the networks that Kuryr's objects name.
	NetworkIDs []string

	recorded []v1.PodPort
}

// Finalizer is one of Kuryr's finalizers on one object.
type Finalizer struct {
	Name   string
	Object *metav1.PartialObjectMetadata
}

// Survey reads the cluster, uncached, and changes nothing.
func Survey(ctx context.Context, records store.Store) (*Work, error) {
	var w Work
	var err error
	if w.recorded, err = records.PodPorts(ctx); err != nil {
		return nil, err
	}
	if err := w.surveyPods(ctx, records); err != nil {
		return nil, err
	}
	if err := w.surveyNetworks(ctx, records); err != nil {
		return nil, err
	}
	w.NetworkIDs = sets.List(sets.New(w.NetworkIDs...).Delete(""))
	return &w, nil
}

// Held lists the ports that pods hold once the work is done.
func (w *Work) Held() []pool.Holding {
	return store.Holdings(slices.Concat(w.recorded, w.Pods))
}

func (w *Work) surveyPods(ctx context.Context, records store.Store) error {
	ports, err := listPorts(ctx, records.API)
	if err != nil {
		return err
	}
	var pods corev1.PodList
	if err := records.API.List(ctx, &pods); err != nil {
		return fmt.Errorf("list pods: %w", err)
	}
	running, recorded := sets.New[types.UID](), sets.New[types.UID]()
	for _, pod := range pods.Items {
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			running.Insert(pod.UID)
		}
		w.note(PodFinalizer, metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: pod.ObjectMeta})
	}
	for _, record := range w.recorded {
		recorded.Insert(record.Spec.Pod.UID)
	}
	for _, port := range ports {
		for _, entry := range port.Status.VIFs {
			w.NetworkIDs = append(w.NetworkIDs, entry.VIF.Data.Network.Data.ID)
		}
		// With neither finalizer nor pod, the ports were released and may have a new owner.
		stale := !w.note(PortFinalizer, port.PartialObjectMetadata) && !running.Has(port.Spec.PodUID)
		if stale || recorded.Has(port.Spec.PodUID) || len(port.Status.VIFs) == 0 {
			continue
		}
		spec, err := port.record()
		if err != nil {
			return err
		}
		w.Pods = append(w.Pods, *records.NewPodPort(spec))
	}
	return nil
}

func (w *Work) surveyNetworks(ctx context.Context, records store.Store) error {
	networks, err := listNetworks(ctx, records.API)
	if err != nil {
		return err
	}
	for _, network := range networks {
		w.NetworkIDs = append(w.NetworkIDs, network.Status.NetworkID)
		if !w.note(NetworkFinalizer, network.PartialObjectMetadata) {
			continue
		}
		var namespace corev1.Namespace
		if err := records.API.Get(ctx, client.ObjectKey{Name: network.Namespace}, &namespace); err != nil {
			return fmt.Errorf("read the namespace of a KuryrNetwork: %w", err)
		}
		status := network.Status
		w.Networks = append(w.Networks, v1.NamespaceNetwork{ObjectMeta: records.Meta(namespace.UID), Spec: v1.NamespaceNetworkSpec{
			Namespace: namespace.Name, RouterID: status.RouterID,
			NetworkID: status.NetworkID, SubnetID: status.SubnetID, CIDR: status.CIDR, Prewarmed: true,
		}})
	}
	return nil
}

// note reports whether the object has the finalizer, and if so lists it for removal.
func (w *Work) note(finalizer string, object metav1.PartialObjectMetadata) bool {
	found := slices.Contains(object.Finalizers, finalizer)
	if found {
		w.Finalizers = append(w.Finalizers, Finalizer{finalizer, &object})
	}
	return found
}

// Migrate writes the records and then removes the finalizers. It must succeed
// before the pool starts, which takes any port without a record for free.
func Migrate(ctx context.Context, records store.Store) error {
	w, err := Survey(ctx, records)
	if err != nil {
		return err
	}
	err = each(ctx, w.Pods, func(ctx context.Context, record *v1.PodPort) error {
		_, err := records.Save(ctx, record)
		return err
	})
	if err != nil {
		return fmt.Errorf("save a PodPort: %w", err)
	}
	err = each(ctx, w.Networks, func(ctx context.Context, record *v1.NamespaceNetwork) error {
		return client.IgnoreAlreadyExists(records.Client.Create(ctx, record))
	})
	if err != nil {
		return fmt.Errorf("save a NamespaceNetwork: %w", err)
	}
	err = each(ctx, w.Finalizers, func(ctx context.Context, f *Finalizer) error {
		patch := client.MergeFromWithOptions(f.Object.DeepCopy(), client.MergeFromWithOptimisticLock{})
		f.Object.Finalizers = slices.DeleteFunc(f.Object.Finalizers, func(name string) bool { return name == f.Name })
		return client.IgnoreNotFound(records.Client.Patch(ctx, f.Object, patch))
	})
	if err != nil {
		return fmt.Errorf("remove a finalizer: %w", err)
	}
	log.FromContext(ctx).Info("migrated from Kuryr", "pods", len(w.Pods), "networks", len(w.Networks), "finalizers", len(w.Finalizers))
	return nil
}

// CheckOver fails while a pod has a port that Kuryr made. The pool marks such a port
// only once it is released, so a pool that does not adopt would leak it.
func CheckOver(ctx context.Context, records store.Store) error {
	all, err := records.PodPorts(ctx)
	if err != nil {
		return err
	}
	if left := slices.DeleteFunc(all, func(record v1.PodPort) bool { return !record.Spec.FromKuryr }); len(left) > 0 {
		pod := left[0].Spec.Pod
		return fmt.Errorf("keep --migrate-from-kuryr while pods have Kuryr's ports: %d do, such as %s/%s", len(left), pod.Namespace, pod.Name)
	}
	return nil
}

// each goes on after a failure, so that one busy object does not hold up the rest.
func each[T any](ctx context.Context, items []T, do func(context.Context, *T) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range items {
		group.Go(func() error { return do(ctx, &items[i]) })
	}
	return group.Wait()
}
