//go:build live

package livetests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/examples/controller/labtest"
	"github.com/portpool/portpool/examples/controller/manifests"
)

func TestLiveTheControllersAccountIsNoAdmin(t *testing.T) {
	k := labtest.New(t)
	config, err := clientcmd.BuildConfigFromFlags("", k.ServiceAccountKubeconfig("portpool-controller"))
	require.NoError(t, err)
	api, err := client.New(config, client.Options{})
	require.NoError(t, err)
	var self authenticationv1.SelfSubjectReview
	require.NoError(t, api.Create(t.Context(), &self))
	assert.Equal(t, "system:serviceaccount:portpool-system:portpool-controller", self.Status.UserInfo.Username)

	for right, want := range map[string]bool{
		"create podports.portpool.portpool.github.io": true, "list pods": true,
		"patch pods": false, "delete pods": false, "patch nodes": false, "patch namespaces": false, "get secrets": false,
		"update leases.coordination.k8s.io": false, "create customresourcedefinitions.apiextensions.k8s.io": false,
	} {
		verb, resource, _ := strings.Cut(right, " ")
		resource, group, _ := strings.Cut(resource, ".")
		review := authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource},
		}}
		require.NoError(t, api.Create(t.Context(), &review))
		assert.Equal(t, want, review.Status.Allowed, right)
	}
}

func TestLiveTheAPIServerAcceptsTheShippedDeployment(t *testing.T) {
	k := labtest.New(t)
	objects, err := manifests.Objects("deployment.yaml")
	require.NoError(t, err)
	assert.NoError(t, k.Client.Create(t.Context(), objects[0], client.DryRunAll, client.FieldValidation("Strict")))
}

func TestLiveFakeNeutronServesPodsAcrossARestart(t *testing.T) {
	k := labtest.New(t)
	pod := k.Pod(k.Namespace(), k.Node("any-node").Name)
	c := k.StartController("--fake")
	first := k.AwaitRecord(pod).Spec.Interfaces[0]
	assert.Regexp(t, `^10\.244\.`, first.Addresses[0].CIDR)

	c.Stop()
	k.StartController("--fake")
	k.Await("the vanished port is replaced", func() bool { return portsOf(k, pod)[0] != first.PortID })
}
