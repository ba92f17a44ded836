// Package manifests holds the files that deploy the controller, and installs its record types.
package manifests

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// Namespace holds the controller and its leader's Lease, also when it runs outside the cluster.
const Namespace = "portpool-system"

//go:embed *.yaml
var files embed.FS

// Objects returns the objects of a file in this directory, such as "rbac.yaml".
func Objects(file string) ([]*unstructured.Unstructured, error) {
	text, err := files.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); ; {
		object := &unstructured.Unstructured{}
		switch err := decoder.Decode(object); {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		objects = append(objects, object)
	}
}

// EnsureCRDs creates the objects of crds.yaml unless the record types are served
// already, and blocks until they are. It never changes an existing object.
// The types are those that every controller needs, and those of more.
func EnsureCRDs(ctx context.Context, api client.Client, more ...client.ObjectList) error {
	served := func(ctx context.Context) (bool, error) {
		for _, list := range append([]client.ObjectList{&v1.PodPortList{}, &v1.NamespaceNetworkList{}}, more...) {
			switch err := api.List(ctx, list, client.Limit(1)); {
			case meta.IsNoMatchError(err), apierrors.IsNotFound(err):
				return false, nil
			case err != nil:
				return false, fmt.Errorf("read the records: %w", err)
			}
		}
		return true, nil
	}
	if ok, err := served(ctx); ok || err != nil {
		return err
	}
	objects, err := Objects("crds.yaml")
	if err != nil {
		return err
	}
	for _, object := range objects {
		if err := api.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("the record types are not installed; apply manifests/crds.yaml: %w", err)
		}
	}
	return wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, served)
}
