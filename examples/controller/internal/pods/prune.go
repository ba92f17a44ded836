package pods

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/store"
)

// prune releases the leases that have neither a claim nor a pod, such as one whose
// pod and record both vanished while the pool was recovering.
func (r *Reconciler) prune(ctx context.Context) {
	released, err := r.Pool.Prune(ctx, r.liveOwners)
	if err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "cannot prune leases")
	}
	if len(released) > 0 {
		log.FromContext(ctx).Info("released leases that had no pod", "owners", released)
	}
}

func (r *Reconciler) liveOwners(ctx context.Context) ([]string, error) {
	var owners, live []string
	snapshot := r.Pool.Snapshot()
	for _, lease := range snapshot.Leases {
		owners = append(owners, lease.Owner)
	}
	for _, waiter := range snapshot.Waiters {
		owners = append(owners, waiter.Owner)
	}
	podsIn := map[string][]corev1.Pod{}
	for _, owner := range owners {
		// An owner that is no pod is a node, which has a reconciler of its own.
		uid, ofPod := v1.OwnerUID(owner)
		if !ofPod || r.claim(uid) != nil || len(r.keptClaims(owner)) > 0 {
			live = append(live, owner)
			continue
		}
		// A pod whose record was lost has no claim until it is visited.
		namespace, _, _ := strings.Cut(owner, "/")
		pods, read := podsIn[namespace]
		if !read {
			var err error
			if pods, err = r.Store.Pods(ctx, client.InNamespace(namespace)); err != nil {
				return nil, err
			}
			podsIn[namespace] = pods
		}
		if slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			return store.UsesPorts(&pod) && (pod.UID == uid || isOwnerOf(store.NewSpec(&pod).Pod, owner))
		}) {
			live = append(live, owner)
		}
	}
	return live, nil
}
