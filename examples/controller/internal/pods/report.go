package pods

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/secgroups"
	"github.com/portpool/portpool/pool"
)

// reasons has a reason for each cause, the gravest first, because Kubernetes
// folds Events of one reason into the first one's text.
var reasons = []struct {
	cause             error
	eventType, reason string
}{
	{plan.ErrRefused, corev1.EventTypeWarning, "AnnotationRefused"},
	{errOverLimit, corev1.EventTypeWarning, "NamespaceOverLimit"},
	{errKuryrsPod, corev1.EventTypeWarning, "NotMigrated"},
	{errRecordLost, corev1.EventTypeWarning, "RecordLost"},
	{errInDoubt, corev1.EventTypeWarning, "PortsInDoubt"},
	{pool.ErrQuota, corev1.EventTypeWarning, "PortQuotaExhausted"},
	{pool.ErrNoAddresses, corev1.EventTypeWarning, "NoFreeAddress"},
	{pool.ErrAddressInUse, corev1.EventTypeWarning, "AddressInUse"},
	{pool.ErrNoVLANs, corev1.EventTypeWarning, "NoFreeVLAN"},
	{pool.ErrBinding, corev1.EventTypeWarning, "PortBindingFailed"},
	{pool.ErrNotFound, corev1.EventTypeWarning, "NotFoundInNeutron"},
	{pool.ErrForbidden, corev1.EventTypeWarning, "ForbiddenByNeutron"},
	{pool.ErrPortGone, corev1.EventTypeWarning, "PortGone"},
	{plan.ErrNoNetwork, corev1.EventTypeNormal, "WaitingForNetwork"},
	{secgroups.ErrPending, corev1.EventTypeNormal, "WaitingForPolicy"},
	{pool.ErrNotReady, corev1.EventTypeNormal, "WaitingForPort"},
}

func classify(trouble error) (eventType, reason string) {
	if errors.Is(trouble, secgroups.ErrFailed) {
		return corev1.EventTypeWarning, secgroups.Reason(trouble)
	}
	for _, known := range reasons {
		if errors.Is(trouble, known.cause) {
			return known.eventType, known.reason
		}
	}
	return corev1.EventTypeWarning, "PortFailed"
}

// report tells the pod's owner of a new trouble, and says when to look again.
// A pod that is served at once gets no Event, which would double the writes.
func (r *Reconciler) report(ctx context.Context, pod *corev1.Pod, c *claim, trouble error) reconcile.Result {
	if trouble == nil {
		c.reported = ""
		if len(c.inactiveOwners()) == 0 {
			return reconcile.Result{}
		}
		return reconcile.Result{RequeueAfter: max(time.Until(c.watchAt), time.Millisecond)}
	}
	eventType, reason := classify(trouble)
	if text := trouble.Error(); text != c.reported && ctx.Err() == nil {
		c.reported = text
		r.emit(pod, eventType, reason, text)
		if eventType == corev1.EventTypeWarning {
			log.FromContext(ctx).Info("pod in trouble", "namespace", pod.Namespace, "pod", pod.Name, "reason", reason, "cause", text)
		}
	}
	return reconcile.Result{RequeueAfter: c.nextVisit()}
}

func (r *Reconciler) emit(pod *corev1.Pod, eventType, reason, text string) {
	r.Events.Eventf(pod, nil, eventType, reason, "ProvidePort", "%.900s", text) // the API refuses over 1 KiB
}
