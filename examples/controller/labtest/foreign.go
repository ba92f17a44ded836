//go:build live

package labtest

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

//go:embed foreign-crds.yaml
var foreignTypes string

// Attachment makes a network attachment definition for a subnet.
func (k *Cluster) Attachment(namespace *corev1.Namespace, name, subnetID string) {
	k.t.Helper()
	k.CreateForeign(fmt.Sprintf(`
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {namespace: %s, name: %s, annotations: {openstack.org/kuryr-config: '{"subnetId": "%s"}'}}
`, namespace.Name, name, subnetID))
}

// CreateForeign creates one of Kuryr's or Multus' objects from YAML, installing their types first.
func (k *Cluster) CreateForeign(text string) client.Object {
	k.t.Helper()
	for document := range strings.SplitSeq(foreignTypes, "---\n") {
		require.NoError(k.t, client.IgnoreAlreadyExists(k.Client.Create(k.ctx, k.parse(document))))
	}
	object := k.parse(text)
	var err error
	k.Await(object.GetKind()+" is served", func() bool {
		err = k.Client.Create(k.ctx, object)
		return !meta.IsNoMatchError(err)
	})
	require.NoError(k.t, err)
	k.RemoveAtEnd(object)
	return object
}

func (k *Cluster) parse(text string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	require.NoError(k.t, yaml.Unmarshal([]byte(text), object))
	return object
}

// RemoveAtEnd deletes an object when the test ends, whatever finalizers it has.
func (k *Cluster) RemoveAtEnd(object client.Object) {
	k.t.Cleanup(func() {
		unblock := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
		require.NoError(k.t, client.IgnoreNotFound(k.Client.Patch(k.ctx, object, unblock)))
		require.NoError(k.t, client.IgnoreNotFound(k.Client.Delete(k.ctx, object, client.GracePeriodSeconds(0))))
	})
}
