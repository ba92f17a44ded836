package main

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// podRef names one pod. Without the UID, a pod and its replacement would look the same.
type podRef struct {
	Key client.ObjectKey
	UID types.UID
}

func refTo(pod client.Object) podRef { return podRef{client.ObjectKeyFromObject(pod), pod.GetUID()} }

// owner is the name under which the pod holds its port.
func (p podRef) owner() string { return p.Key.Namespace + "/" + string(p.UID) }

// needsPort stays true while a pod terminates, since its containers still run.
func needsPort(pod *corev1.Pod) bool {
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return pod.Spec.NodeName != "" && !pod.Spec.HostNetwork && !finished
}
