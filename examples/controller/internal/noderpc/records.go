package noderpc

import (
	"context"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// Records lets requests wait for a pod's record. It hands out only what
// Kubernetes has stored, so a node never plugs a port that a new leader would
// take for free.
type Records struct {
	cache client.Reader

	mu      sync.Mutex
	waiting map[chan<- *v1.PodPort]types.UID
}

// NewRecords returns Records that read an informer's cache. Pass what the informer adds to [Records.Added].
func NewRecords(cache client.Reader) *Records {
	return &Records{cache: cache, waiting: map[chan<- *v1.PodPort]types.UID{}}
}

// Added answers the requests that wait for a record. It does not block.
func (r *Records) Added(record *v1.PodPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for arrived, pod := range r.waiting {
		if pod == record.Spec.Pod.UID {
			arrived <- record
			delete(r.waiting, arrived)
		}
	}
}

func (r *Records) await(ctx context.Context, pod types.UID) (*v1.PodPort, error) {
	// Subscribe before reading, or the record could arrive between the two.
	arrived := make(chan *v1.PodPort, 1)
	r.mu.Lock()
	r.waiting[arrived] = pod
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.waiting, arrived)
	}()

	record := new(v1.PodPort)
	if err := r.cache.Get(ctx, client.ObjectKey{Name: string(pod)}, record); !apierrors.IsNotFound(err) {
		return record, err
	}
	select {
	case record := <-arrived:
		return record, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("the pod has no ports yet: %w", ctx.Err())
	}
}
