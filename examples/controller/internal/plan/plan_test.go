package plan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/pool"
)

const (
	web   = "aaaaaaaa-0000-4000-8000-000000000001"
	db    = "bbbbbbbb-0000-4000-8000-000000000002"
	admin = "cccccccc-0000-4000-8000-000000000003"
)

func TestPodsChooseOnlyAmongTheGroupsTheirNamespaceAllows(t *testing.T) {
	r := rig.New(t)
	r.Namespace.Annotations = map[string]string{plan.AnnotationGroups: web, plan.AnnotationAllowedGroups: strings.ToUpper(db) + ", "}
	for _, tc := range []struct {
		annotation, refusal string
		want                pool.Filter
	}{
		{annotation: "", want: pool.Filter{SecurityGroupIDs: []string{web}}},
		{annotation: " " + db + ",\n" + strings.ToUpper(web) + ",", want: pool.Filter{SecurityGroupIDs: []string{db, web}}},
		{annotation: "None", want: pool.Filter{Security: pool.DenyAll}},
		{annotation: db + "," + admin, refusal: "the group " + admin + " is not in"},
		{annotation: "default", refusal: `"default" is not a security group's id`},
		{annotation: "none," + db, refusal: `"none" is not`},
		{annotation: ",", refusal: "it has 0 groups"},
		{annotation: strings.Repeat(db+",", 101), refusal: "it has 101 groups"},
	} {
		pod := r.NewPod("web")
		pod.Annotations[plan.AnnotationGroups] = tc.annotation
		pod.Annotations[plan.AnnotationAllowedGroups] = admin // means nothing on a pod
		groups, err := r.Planner.Groups(r.Namespace, pod)
		if tc.refusal != "" {
			assert.ErrorIs(t, err, plan.ErrRefused)
			assert.ErrorContains(t, err, tc.refusal)
			tc.want.SecurityGroupIDs = []string{web}
		} else {
			assert.NoError(t, err)
		}
		assert.Equal(t, tc.want, groups.Filter, tc.annotation)
	}
}

func TestGroupAnnotationsAreRefusedUntilTheOperatorAllowsThem(t *testing.T) {
	r := rig.New(t)
	r.Planner.GroupAnnotations = false
	r.Namespace.Annotations = map[string]string{plan.AnnotationGroups: web}
	groups, err := r.Planner.Groups(r.Namespace, nil)
	assert.ErrorContains(t, err, "--security-group-annotations")
	assert.Nil(t, groups)
}

func TestNetworksAnnotationAddsInterfaces(t *testing.T) {
	r := rig.New(t)
	r.Planner.SharedNamespaces = []string{"common"}
	r.Definition("shop", "storage", `{"subnetId": "storage"}`)
	r.Definition("common", "backup", `{"subnetId": "backup"}`)
	r.Definition("bank", "vault", `{"subnetId": "vault"}`)
	r.Definition("shop", "macvlan", "")
	r.Definition("default", "mesh", "")
	r.Definition("shop", "sriov", `{"subnetId": "x", "driverType": "sriov"}`)
	r.Definition("shop", "broken", `{"subnetId"`)
	r.DefinitionWithCNI("shop", "multus", `{"subnetId": "multus"}`, `{"type": "portpool"}`)
	r.DefinitionWithCNI("shop", "chain", `{"subnetId": "chain"}`, `{"plugins": [{"type": "portpool"}, {"type": "tuning"}]}`)

	plans := func(annotation string) (string, error) {
		pod := r.NewPod("web")
		pod.Annotations[plan.AnnotationNetworks] = annotation
		interfaces, err := r.Planner.Interfaces(t.Context(), pod)
		var extra []string
		for _, iface := range interfaces {
			assert.Equal(t, []string{r.Group}, iface.Spec.SecurityGroupIDs)
			if iface.Name != v1.MainInterface {
				extra = append(extra, iface.Name+"="+iface.Spec.SubnetIDs[0])
			}
		}
		return strings.Join(extra, " "), err
	}
	for annotation, want := range map[string]string{
		"storage, common/backup\n":     "eth1=storage eth2=backup",
		"default/mesh, default/absent": "",
		"storage, common/backup@eth1":  "eth2=storage eth1=backup",
		"storage, macvlan@eth1":        "eth2=storage",
		`[{"name": "macvlan", "default-route": ["10.0.0.1"]}, {"name": "storage", "cni-args": null}]`: "eth1=storage",
		"macvlan,storage@san0":                "san0=storage",
		"macvlan, multus, chain, multus@san0": "_net2=multus _net3=chain _san0=multus",
		"\n" + `[{"name": "backup", "namespace": "common", "interface": "b0"}, {"name": "storage"}]`: "b0=backup eth2=storage",
	} {
		got, err := plans(annotation)
		assert.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for annotation, want := range map[string]string{
		"bank/vault":             `"bank" is not in --shared-network-namespaces`,
		"shop/../bank/vault":     "is not a network's name",
		"storage@eth0":           `"eth0" is invalid or taken`,
		"multus, storage@net1":   `"net1" is invalid or taken`,
		"multus@fifteen-letters": "may have 14 characters",
		"storage@a/b":            `"a/b" is invalid`,
		"storage@a, macvlan@a":   `"a" is invalid or taken`,
		`[{"name": "storage", "default-route": [], "cni-args": {"a": 1}}]`: `["cni-args" "default-route"] cannot be honoured`,
		"missing":                      "shop/missing",
		"sriov":                        "no driverType",
		"broken":                       "unexpected end of JSON",
		`[{"name": "storage"`:          "unexpected end of JSON",
		strings.Repeat("storage,", 33): "the limit is 32",
		`[{"name": "storage", "ips": ["10.0.0.9"]}]`: "without --address-annotations",
	} {
		_, err := plans(annotation)
		assert.ErrorContains(t, err, want)
	}
}

func TestPodsWaitForTheirNamespacesOwnNetwork(t *testing.T) {
	r := rig.New(t)
	r.Planner.NetworkPerNamespace = true
	_, err := r.Planner.Interfaces(t.Context(), r.NewPod("web"))
	require.ErrorIs(t, err, plan.ErrNoNetwork)

	r.Create(&v1.NamespaceNetwork{ObjectMeta: r.Store.Meta(r.Namespace.UID), Spec: v1.NamespaceNetworkSpec{NetworkID: "net", SubnetID: "own"}})
	interfaces, err := r.Planner.Interfaces(t.Context(), r.NewPod("web"))
	require.NoError(t, err)
	assert.Equal(t, []string{"own"}, interfaces[0].Spec.SubnetIDs)
}

func TestHostFollowsTheLabelAndThenTheAnnotation(t *testing.T) {
	r := rig.New(t)
	host := func(label, annotation string, addresses ...corev1.NodeAddress) (string, error) {
		return r.Planner.Host(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{plan.PodVIF: label}, Annotations: map[string]string{plan.PodVIF: annotation}},
			Status:     corev1.NodeStatus{Addresses: addresses},
		})
	}
	addresses := []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: "192.0.2.1"}, {Type: corev1.NodeInternalIP, Address: "10.1.0.1"}}
	for _, tc := range [][3]string{{"", "", "n"}, {"nested-vlan", "", "10.1.0.1"}, {"", "nested-vlan", "10.1.0.1"}, {"neutron-vif", "nested-vlan", "n"}} {
		got, err := host(tc[0], tc[1], addresses...)
		assert.NoError(t, err)
		assert.Equal(t, tc[2], got)
	}
	_, err := host("nested-vlan", "")
	assert.ErrorContains(t, err, "no InternalIP")
	_, err = host("sriov", "")
	assert.ErrorContains(t, err, "sriov")
}
