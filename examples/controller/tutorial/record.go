package main

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/pool"
)

const annotation = "tutorial.example.com/port"

// record says which port a pod has. A CNI plugin would read it too.
type record struct {
	Owner   string `json:"owner"`
	PortID  string `json:"portID"`
	Address string `json:"address"`
}

// recordOf ignores an annotation that was copied from another pod.
func recordOf(pod *corev1.Pod) (r record, found bool) {
	err := json.Unmarshal([]byte(pod.Annotations[annotation]), &r)
	return r, err == nil && r.Owner == refTo(pod).owner()
}

func save(ctx context.Context, kube client.Client, pod *corev1.Pod, lease pool.Lease) error {
	text, err := json.Marshal(record{lease.Owner, lease.Port.ID, lease.Port.Addresses[0].Prefix.String()})
	if err != nil {
		return err
	}
	// The lock keeps the record off a newer pod with the same name.
	patch := client.MergeFromWithOptions(pod.DeepCopy(), client.MergeFromWithOptimisticLock{})
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotation, string(text))
	return kube.Patch(ctx, pod, patch)
}

// store answers the pool's questions. Its reader must be uncached.
type store struct{ client.Reader }

// held lists who holds which port.
func (s store) held(ctx context.Context) (holdings []pool.Holding, err error) {
	var pods corev1.PodList
	err = s.List(ctx, &pods)
	for _, pod := range pods.Items {
		if r, found := recordOf(&pod); found && needsPort(&pod) {
			holdings = append(holdings, pool.Holding{Owner: r.Owner, PortID: r.PortID})
		}
	}
	return holdings, err
}

// live lists the owners that still need a port.
func (s store) live(ctx context.Context) (owners []string, err error) {
	var pods corev1.PodList
	err = s.List(ctx, &pods)
	for _, pod := range pods.Items {
		if needsPort(&pod) {
			owners = append(owners, refTo(&pod).owner())
		}
	}
	return owners, err
}
