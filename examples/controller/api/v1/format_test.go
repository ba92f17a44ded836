package v1_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

func load(t *testing.T, file string, into runtime.Object) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + file)
	require.NoError(t, err)
	require.NoError(t, yaml.UnmarshalStrict(text, into))
	return string(text)
}

func TestStoredRecordsAreReadAndWrittenBackUnchanged(t *testing.T) {
	for file, record := range map[string]runtime.Object{
		"podport.yaml":            &v1.PodPort{},
		"podport-kept.yaml":       &v1.PodPort{},
		"namespacenetwork.yaml":   &v1.NamespaceNetwork{},
		"nodegateway-linked.yaml": &v1.NodeGateway{},
		"nodegateway.yaml":        &v1.NodeGateway{},
	} {
		stored := load(t, file, record)
		written, err := yaml.Marshal(record.DeepCopyObject())
		require.NoError(t, err)
		assert.YAMLEq(t, stored, string(written), file)
	}
}

func TestChangingACopyLeavesTheOriginal(t *testing.T) {
	var original, want v1.PodPort
	load(t, "podport.yaml", &original)
	load(t, "podport.yaml", &want)

	changed := original.DeepCopy()
	changed.Labels[v1.LabelID] = "other"
	iface := &changed.Spec.Interfaces[0]
	iface.Active, iface.SecurityGroupIDs[0], iface.VIFDetails.Raw[0] = false, "other", ' '
	iface.Addresses[0].DNS[0], iface.Addresses[0].Routes[0].NextHop = "other", "other"

	assert.Equal(t, want, original)
}

func TestOwnerFitsAPortNameAndLeadsBackToThePod(t *testing.T) {
	pod := v1.PodReference{Namespace: strings.Repeat("n", 63), Name: strings.Repeat("p", 253), UID: "7c0e5f0a-52b1-4c59-9d4e-3f6a8b21c001"}
	owner := pod.Owner(strings.Repeat("i", 15))
	assert.LessOrEqual(t, len(owner), 255)

	uid, ok := v1.OwnerUID(owner)
	assert.True(t, ok)
	assert.Equal(t, pod.UID, uid)
	_, ok = v1.OwnerUID("available-port")
	assert.False(t, ok)
}

func TestAKeptPortIsOwnedUnderItsStatefulSetsUID(t *testing.T) {
	var record v1.PodPort
	load(t, "podport-kept.yaml", &record)
	assert.Equal(t, []string{"shop/db-0/3b9d41c6-08aa-4e0f-8a55-6c1d2e7f9003/eth0"}, record.Owners())
}

func TestAnIsolatedPodsRecordNamesItsPoliciesAndConfiguredGroups(t *testing.T) {
	var record v1.PodPort
	load(t, "podport-isolated.yaml", &record)
	assert.Equal(t, []string{"db", "default-deny"}, record.Spec.Policies)
	assert.Equal(t, []string{"c47d0e92-1b35-4a68-9e7f-3d6b2a8c1007"}, record.Spec.Interfaces[0].ConfiguredGroupIDs)
}
