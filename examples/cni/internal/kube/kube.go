// Package kube reads the Kubernetes API with bare REST clients. The plugin starts
// afresh for every pod, and a full clientset takes long to load.
package kube

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// Records returns a client for the controller's records.
func Records(kubeconfig string) (*rest.RESTClient, error) {
	return Client(kubeconfig, v1.GroupVersion, v1.AddToScheme)
}

// Client returns a client for one API group.
func Client(kubeconfig string, group schema.GroupVersion, addTypes func(*runtime.Scheme) error) (*rest.RESTClient, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := addTypes(scheme); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/apis", &group
	if group.Group == "" {
		config.APIPath = "/api"
	}
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return rest.RESTClientFor(config)
}
