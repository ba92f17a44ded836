package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portpool/portpool/drivers/kuryrconf"
	"github.com/portpool/portpool/examples/controller/manifests"
)

func TestFlagsWinOverTheConfigFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "kuryr.conf")
	require.NoError(t, os.WriteFile(file, []byte(`
[kubernetes]
pod_vif_driver = nested-vlan
vif_pool_driver = nested
pod_subnets_driver = namespace
[vif_pool]
ports_pool_min = 2
ports_pool_batch = 4
[neutron_defaults]
pod_security_groups = from-file
[namespace_subnet]
pod_subnet_pool = prefixes
`), 0o600))

	o, err := parseOptions([]string{"--pool-batch=7", "--config-file", file, "--security-groups", "A, b,"})
	require.NoError(t, err)
	assert.Equal(t, 7, o.conf.Pool.Batch)
	assert.Equal(t, []string{"a", "b"}, o.conf.Spec.SecurityGroupIDs)
	assert.Equal(t, 2, o.prewarm)
	assert.Equal(t, kuryrconf.NestedVLAN, o.conf.DefaultVIF)
	assert.True(t, o.policy.NetworkPerNamespace)
}

func TestPoolsFollowDemandUnlessAMinimumIsChosen(t *testing.T) {
	file := filepath.Join(t.TempDir(), "kuryr.conf")
	require.NoError(t, os.WriteFile(file, []byte("[vif_pool]\nports_pool_min = 2\n"), 0o600))
	type sizing struct {
		min, prewarm int
		follow       bool
	}
	for args, want := range map[string]sizing{
		"":                             {0, 5, true},
		"--pool-max=3":                 {0, 3, true},
		"--namespace-subnet-pool=x":    {0, 0, true},
		"--follow-demand=false":        {5, 5, false},
		"--pool-min=4":                 {4, 4, false},
		"--pool-min=4 --follow-demand": {4, 4, true},
		"--config-file=" + file:        {2, 2, false},
	} {
		o, err := parseOptions(strings.Fields("--subnets=x " + args))
		require.NoError(t, err)
		assert.Equal(t, want, sizing{o.conf.Pool.Min, o.prewarm, o.conf.Pool.FollowDemand}, args)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"":                                  "pods need a network",
		"--subnets=s kuryr.conf":            `unexpected argument "kuryr.conf"`,
		"--config-file=/no/such/file":       "/no/such/file",
		"--fake --id=My_Cluster":            "--id",
		"--fake --pod-vif=sriov":            "--pod-vif",
		"--fake --namespace-selector=a=b=c": "--namespace-selector",
		"--fake --migrate-from-kuryr":       "--fake works with neither",
		"--subnets=s --namespace-router=r":  "needs --namespace-subnet-pool",
		"--fake --pool-max=10 --prewarm=11": "--prewarm",
		"--fake --lease-duration=0s":        "--lease-duration",
		"--fake --service-cidrs=10.96.0.1":  "--service-cidrs",
		"--fake --service-cidrs=0.0.0.0/0":  "not the default route",
		"--fake --node-cidrs=10.0.0.0/24":   "need --services",
	} {
		_, err := parseOptions(strings.Fields(args))
		assert.ErrorContains(t, err, want)
	}
}

func TestShippedDeploymentHasValidArguments(t *testing.T) {
	objects, err := manifests.Objects("deployment.yaml")
	require.NoError(t, err)
	var deployment appsv1.Deployment
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(objects[0].Object, &deployment, true))
	container := deployment.Spec.Template.Spec.Containers[0]
	settings := strings.NewReplacer("$(CLOUD)", "openstack", "$(POD_VIF)", "nested-vlan", "$(SUBNETS)", "pods", "$(SECURITY_GROUPS)", "", "$(SERVICE_CIDRS)", "10.96.0.0/12")

	o, err := parseOptions(strings.Fields(settings.Replace(strings.Join(container.Args, " "))))
	require.NoError(t, err)
	probe := container.ReadinessProbe.HTTPGet
	assert.Equal(t, o.healthAddress, probe.Host+":"+probe.Port.String())
}
