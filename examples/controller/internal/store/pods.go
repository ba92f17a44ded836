package store

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// Pods reads pods in pages, and keeps of each what [Slim] does.
func (s Store) Pods(ctx context.Context, opts ...client.ListOption) ([]corev1.Pod, error) {
	var pods []corev1.Pod
	for next := ""; ; {
		var page corev1.PodList
		if err := s.API.List(ctx, &page, append(opts, client.Limit(500), client.Continue(next))...); err != nil {
			return nil, fmt.Errorf("list pods: %w", err)
		}
		for i := range page.Items {
			Slim(&page.Items[i])
		}
		if pods, next = append(pods, page.Items...), page.Continue; next == "" {
			return pods, nil
		}
	}
}

// Slim drops what the controller never reads, which is most of a pod.
func Slim(pod *corev1.Pod) {
	pod.ManagedFields = nil
	var containers []corev1.Container
	if ports := Ports(pod); len(ports) > 0 {
		containers = []corev1.Container{{Ports: ports}}
	}
	pod.Spec = corev1.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork, Containers: containers}
	pod.Status = corev1.PodStatus{Phase: pod.Status.Phase, PodIP: pod.Status.PodIP, PodIPs: pod.Status.PodIPs}
}

// Ports returns those of a pod's containers and sidecars.
func Ports(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for i, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if i < len(pod.Spec.Containers) || container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			ports = append(ports, container.Ports...)
		}
	}
	return ports
}

// UsesPorts reports whether a pod is scheduled, is not on the host network, and has not completed.
func UsesPorts(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && !pod.Spec.HostNetwork && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// NewSpec returns a pod's record, without ports.
func NewSpec(pod *corev1.Pod) v1.PodPortSpec {
	reference := v1.PodReference{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	if set := metav1.GetControllerOf(pod); set != nil && set.Kind == "StatefulSet" && set.APIVersion == "apps/v1" && KeepsAddress(pod.Annotations) {
		reference.StatefulSetUID = set.UID
	}
	return v1.PodPortSpec{Pod: reference, NodeName: pod.Spec.NodeName}
}

// AnnotationKeepAddress goes in a StatefulSet's template. Each pod then leaves its ports to the next pod of its name.
const AnnotationKeepAddress = "portpool.portpool.github.io/keep-address"

// KeepsAddress reports whether AnnotationKeepAddress is true.
func KeepsAddress(annotations map[string]string) bool {
	keeps, _ := strconv.ParseBool(strings.TrimSpace(annotations[AnnotationKeepAddress]))
	return keeps
}
