package kuryrconf_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/drivers/kuryrconf"
	"github.com/portpool/portpool/pool"
)

const (
	bareMetal = kuryrconf.NeutronVIF
	vm        = kuryrconf.NestedVLAN
)

type pooled = map[kuryrconf.VIF]bool

func parse(t *testing.T, text string) *kuryrconf.Config {
	t.Helper()
	c, err := kuryrconf.Parse(strings.NewReader(text), "blue")
	require.NoError(t, err)
	return c
}

func TestAFullFileIsRead(t *testing.T) {
	c, err := kuryrconf.Load("testdata/kuryr.conf", "blue")
	require.NoError(t, err)
	want := pool.DefaultConfig("blue")
	want.Min, want.Max, want.Batch, want.CoolDown, want.IdleTTL = 2, 40, 8, 30*time.Second, 0
	want.NamePorts, want.Tags = true, []string{"k8s", "cluster=blue"}
	assert.Equal(t, &kuryrconf.Config{
		Pool: want,
		Spec: pool.Spec{
			ProjectID:        "5c0ffee0a1b24c3d8e9f00112233aabb",
			SubnetIDs:        []string{"0a000000-0000-4000-8000-000000000001"},
			SecurityGroupIDs: []string{"5e000000-0000-4000-8000-000000000001", "5e000000-0000-4000-8000-000000000002"},
		},
		DefaultVIF:    vm,
		Pooled:        pooled{vm: true, bareMetal: true},
		NodeSubnetIDs: []string{"0a000000-0000-4000-8000-000000000002"},
		Credentials: &cloud.Credentials{
			AuthURL: "https://keystone.example/identity", Username: "kuryr", Password: "s3cret", UserDomainName: "Default",
			ProjectName: "service", ProjectDomainName: "Default", Region: "north",
		},
	}, c)
}

func TestAnEmptyFileHasKuryrsDefaults(t *testing.T) {
	want := pool.DefaultConfig("blue")
	want.Min, want.Max, want.Batch, want.CoolDown, want.IdleTTL, want.NoPool = 5, 0, 10, 20*time.Second, 0, true
	assert.Equal(t, &kuryrconf.Config{
		Pool:       want,
		DefaultVIF: bareMetal,
		Pooled:     pooled{bareMetal: false},
		Warnings:   []string{"[kubernetes] vif_pool_driver (not set): as in Kuryr, that means noop, so neutron-vif ports are not pooled"},
	}, parse(t, ""))
}

func TestEveryWayOfWritingAFileReadsTheSame(t *testing.T) {
	data, err := os.ReadFile("testdata/kuryr.conf")
	require.NoError(t, err)
	clean := string(data)
	replace := func(pattern, with string) string {
		return regexp.MustCompile("(?m)"+pattern).ReplaceAllString(clean, with)
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)

	for name, text := range map[string]string{
		"colons":                    replace(" = ", ": "),
		"no spaces":                 replace(" = ", "="),
		"comment lines":             replace(`^(\w)`, "# one = 1\n; two\n  # three\n$1"),
		"comments after values":     replace(`^((?:port|vif|pod|res|region|\[).*)$`, "$1  # why"),
		"a byte-order mark":         "\ufeff" + clean,
		"UTF-16":                    utf16,
		"CRLF":                      replace("\n", "\r\n"),
		"CR":                        replace("\n", "\r"),
		"no last line end":          strings.TrimSpace(clean),
		"double quotes":             replace(` = (.*)`, ` = "$1"`),
		"single quotes":             replace(` = (.*)`, ` = '$1'`),
		"True":                      replace("= true", "= True"),
		"yes":                       replace("= true", "= yes"),
		"on":                        replace("= true", "= on"),
		"spaces in lists and pairs": strings.NewReplacer(",", " , ", ":ne", " : ne").Replace(clean),
		"spaces after commas":       replace(`,`, ", "),
		"continued lists":           replace(`,`, ",\n    "),
		"a comment inside a list":   replace(`,`, ",\n# old,\n\t"),
		"values on the next line":   replace(` = `, " =\n  "),
		"pasted from a ConfigMap":   replace(`^`, "    "),
		"indented options":          replace(`^(\w)`, "\t$1"),
		"capitals":                  replace(`\[vif_pool\]`, "[VIF_POOL]"),
		"a repeated section":        replace("ports_pool_min = 2", "ports_pool_min = 9") + "[vif_pool]\nports_pool_min = 2\n",
		"other people's settings":   clean + "[cni_daemon]\nworker_num = many\nports_pool_min = 7\nformat = %(asctime)s\n",
		"a reference":               replace("debug = false", "zone = north") + "region_name = $zone\n",
		"shared credentials":        replace(`\[neutron\]`, "[neutron]\nauth_section = Login\n[Login]"),
	} {
		t.Run(name, func(t *testing.T) {
			require.NotEqual(t, clean, text)
			assert.Equal(t, parse(t, clean), parse(t, text))
		})
	}
}

func TestPasswordsReadAsInKuryr(t *testing.T) {
	for written, meant := range map[string]string{
		`a #b;c`: `a #b;c`, `ends\`: `ends\`, `" a "`: ` a `, `pa$$word`: `pa$word`, `pa$word`: `pa$word`,
		`%(username)s`: `%(username)s`, `a=b:c`: `a=b:c`, "\"`a\"": "`a",
	} {
		c := parse(t, "[neutron]\npassword = "+written+"\nusername = u\nauth_url = https://keystone.example\n")
		assert.Equal(t, meant, c.Credentials.Password)
	}
}

const plainLogin = "[neutron]\nauth_url = https://keystone.example\nusername = u\npassword = p\n"

func TestNamesAndTagsMayHoldAHash(t *testing.T) {
	c := parse(t, plainLogin+"project_name = Team #2\nregion_name = Hall #1 # why\n[neutron_defaults]\nresource_tags = a #1,b ; why")
	assert.Equal(t, "Team #2", c.Credentials.ProjectName)
	assert.Equal(t, "Hall #1", c.Credentials.Region)
	assert.Equal(t, []string{"a #1", "b"}, c.Pool.Tags)
	assert.Contains(t, c.Warnings[0], `project_name = "Team #2": as in Kuryr, all of this is the name`)
}

func TestReferencesNestAndACycleEnds(t *testing.T) {
	c := parse(t, "[DEFAULT]\nzone = ${site.hall}-1\n[site]\nhall = north\n"+plainLogin+"region_name = $zone\nproject_name = $site.hall\nuser_id = $user_id")
	assert.Equal(t, []string{"north-1", "north", "$user_id"}, []string{c.Credentials.Region, c.Credentials.ProjectName, c.Credentials.UserID})
}

func TestAuthSectionSuppliesTheLoginAndNeutronTheConnection(t *testing.T) {
	c := parse(t, `[neutron]
auth_section = shared
project_id = stale
region_name = north
valid_interfaces = internal,public
[shared]
auth_url = https://keystone.example
project_name = service
region_name = south
insecure = true`)
	assert.Equal(t, &cloud.Credentials{
		AuthURL: "https://keystone.example", ProjectName: "service", Region: "north", Interface: "internal,public",
	}, c.Credentials)
	assert.Contains(t, c.Warnings, `[shared] insecure = "true": ignored, as in Kuryr; set it in [neutron]`)
}

func TestADirectoryIsReadInOrderAndTheEnvironmentLast(t *testing.T) {
	dir := t.TempDir()
	_, err := kuryrconf.Load(dir, "blue")
	assert.ErrorContains(t, err, "no *.conf file")

	for name, text := range map[string]string{
		"10-kuryr.conf": plainLogin + "[vif_pool]\nports_pool_min = 1\nports_pool_max = 30",
		"20-site.conf":  "[vif_pool]\nports_pool_min = 2",
		"30-old.conf~":  "[vif_pool]\nports_pool_min = 3",
		".hidden.conf":  "[vif_pool]\nports_pool_batch = 4",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	t.Setenv("OS_NEUTRON__PASSWORD", "'new' #1")
	c, err := kuryrconf.Load(dir, "blue")
	require.NoError(t, err)
	assert.Equal(t, []int{2, 30, 10}, []int{c.Pool.Min, c.Pool.Max, c.Pool.Batch})
	assert.Equal(t, "'new' #1", c.Credentials.Password)

	require.NoError(t, os.WriteFile(filepath.Join(dir, "40-bad.conf"), []byte("[neutron"), 0o600))
	_, err = kuryrconf.Load(dir, "blue")
	assert.ErrorContains(t, err, "40-bad.conf")
}

func TestDriversArePairedAsInKuryr(t *testing.T) {
	for text, want := range map[string]struct {
		fallback kuryrconf.VIF
		pooled   pooled
	}{
		"[kubernetes]\nvif_pool_driver=neutron":                                                {bareMetal, pooled{bareMetal: true}},
		"[kubernetes]\nvif_pool_driver=generic\npod_vif_driver=generic":                        {bareMetal, pooled{bareMetal: true}},
		"[kubernetes]\nvif_pool_driver=nested\npod_vif_driver=nested-vlan":                     {vm, pooled{vm: true}},
		"[kubernetes]\npod_vif_driver=nested-vlan":                                             {vm, pooled{vm: false}},
		"[vif_pool]\nvif_pool_mapping=nested-vlan:nested,neutron-vif:noop":                     {bareMetal, pooled{vm: true, bareMetal: false}},
		"[vif_pool]\npools_vif_drivers=nested:nested-vlan,noop:neutron-vif":                    {bareMetal, pooled{vm: true, bareMetal: false}},
		"[vif_pool]\nvif_pool_mapping=nested-vlan:nested":                                      {vm, pooled{vm: true}},
		"[vif_pool]\nvif_pool_mapping=neutron-vif:noop\npools_vif_drivers=nested:nested-vlan":  {bareMetal, pooled{bareMetal: false}},
		"[vif_pool]\nvif_pool_mapping=neutron-vif:neutron\n[kubernetes]\nvif_pool_driver=noop": {bareMetal, pooled{bareMetal: true}},
	} {
		c := parse(t, text)
		assert.Equal(t, want.fallback, c.DefaultVIF, text)
		assert.Equal(t, want.pooled, c.Pooled, text)
	}
}

func TestDeprecatedNamesForTheNodeSubnetWorkWithAWarning(t *testing.T) {
	for _, section := range []string{"[pod_vif_nested]", "[neutron_defaults]"} {
		c := parse(t, "[kubernetes]\nvif_pool_driver=nested\npod_vif_driver=nested-vlan\n"+section+"\nworker_nodes_subnet=s1")
		assert.Equal(t, []string{"s1"}, c.NodeSubnetIDs)
		assert.Equal(t, []string{section + ` worker_nodes_subnet = "s1": deprecated; use [pod_vif_nested] worker_nodes_subnets`}, c.Warnings)
	}
}

func TestContradictingSizesAreAdjustedWithAWarning(t *testing.T) {
	for text, want := range map[string]struct {
		min, batch int
		warning    string
	}{
		"ports_pool_max=8\nports_pool_batch=20": {5, 8, `[vif_pool] ports_pool_batch = "20": above ports_pool_max; using 8`},
		"ports_pool_max=12\nports_pool_min=30":  {12, 10, `[vif_pool] ports_pool_min = "30": above ports_pool_max; using 12`},
		"ports_pool_batch=0":                    {5, 5, `[vif_pool] ports_pool_batch = "0": a refill needs at least one port; using 5`},
		"ports_pool_batch=900":                  {5, 500, `[vif_pool] ports_pool_batch = "900": too many for one call; using 500`},
		"port_pool_min=1":                       {5, 10, `[vif_pool] port_pool_min = "1": not an option of this section; ignored`},
	} {
		c := parse(t, "[kubernetes]\nvif_pool_driver=neutron\n[vif_pool]\n"+text)
		assert.Equal(t, want.min, c.Pool.Min, text)
		assert.Equal(t, want.batch, c.Pool.Batch, text)
		assert.Equal(t, []string{want.warning}, c.Warnings)
	}
}

func TestDriversThatChooseAPodsNetworkAreReportedAsIgnored(t *testing.T) {
	c := parse(t, "[kubernetes]\nvif_pool_driver=noop\npod_subnets_driver=namespace\npod_project_driver=default")
	require.Len(t, c.Warnings, 1)
	assert.Contains(t, c.Warnings[0], `pod_subnets_driver = "namespace": ignored`)
}

func TestNamespaceSubnetsAreReadOnlyWithTheirDriver(t *testing.T) {
	const rest = "\n[namespace_subnet]\npod_subnet_pool=sp\npod_router=r\n[pool_manager]\nsock_file=/run/kuryr/manage.sock"
	c := parse(t, "[neutron_defaults]\nnetwork_device_mtu=1380\n[kubernetes]\nvif_pool_driver=noop\npod_subnets_driver=namespace"+rest)
	assert.Equal(t, 1380, c.NamespaceMTU)
	assert.Equal(t, []string{"sp", "r", "/run/kuryr/manage.sock"}, []string{c.NamespaceSubnetPoolID, c.NamespaceRouterID, c.SocketPath})
	assert.Empty(t, c.Warnings)

	c = parse(t, rest)
	assert.Empty(t, c.NamespaceSubnetPoolID+c.NamespaceRouterID)
}

func TestAFaultNamesSectionOptionAndValue(t *testing.T) {
	for text, want := range map[string]string{
		"[vif_pool]\nports_pool_min=five":                                  `[vif_pool] ports_pool_min = "five": want a whole number`,
		"[vif_pool]\nports_pool_max=-1":                                    `[vif_pool] ports_pool_max = "-1": want a whole number`,
		"[kubernetes]\nport_debug=maybe":                                   `[kubernetes] port_debug = "maybe": want true or false`,
		"[kubernetes]\npod_vif_driver=nested-dpdk":                         `[kubernetes] pod_vif_driver = "nested-dpdk": the VIF driver`,
		"[kubernetes]\nvif_pool_driver=multi_pool":                         `[kubernetes] vif_pool_driver = "multi_pool": the pool driver`,
		"[kubernetes]\nvif_pool_driver=nested":                             `"nested": the pool driver nested needs the VIF driver nested-vlan, not neutron-vif`,
		"[vif_pool]\nvif_pool_mapping=nested-vlan:neutron":                 `[vif_pool] vif_pool_mapping = "nested-vlan:neutron": the pool driver neutron needs`,
		"[vif_pool]\nvif_pool_mapping=nested-vlan":                         "joined by a colon",
		"[vif_pool]\nvif_pool_mapping=nested-vlan:noop,nested-vlan:nested": "nested-vlan is mapped twice",
		"[neutron_defaults]\nproject=p\n  pod_subnet=s":                    "continues the line above",
		"[neutron_defaults]\npod_security_groups=a b":                      "separated by commas",
		"[neutron]\nauth_type=v3kerberos":                                  `[neutron] auth_type "v3kerberos" is not supported`,
		"[neutron]\nauth_section=login":                                    "no such section",
		"[neutron]\nauth_url=https://k.example\nsystem_scope=all":          "[neutron] system_scope without a project",
		"[DEFAULT]\nconfig_dir=/etc/kuryr/more":                            "config_dir",
		"[Global]\nauth-url=https://k.example":                             "is a cloud.conf",
		"[neutron]\npassword=s3cret":                                       "[neutron] auth_url (not set)",
		"[neutron]\n\npassword s3cret":                                     "line 3 is not",
		"[neutron]\n= s3cret":                                              "line 2 is not",
		"# top\n[neutron":                                                  "line 2 is not",
		"[neutron]\npassword = `s3cret\nusername = u":                      "a quote is not closed",
		strings.Repeat("#", 5<<20):                                         "larger than 4 MiB",
	} {
		_, err := kuryrconf.Parse(strings.NewReader(text), "blue")
		require.ErrorIs(t, err, pool.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestAllFaultsAreReportedAtOnce(t *testing.T) {
	_, err := kuryrconf.Parse(strings.NewReader("[vif_pool]\nports_pool_min=a\n[kubernetes]\npod_vif_driver=sriov"), "blue")
	assert.ErrorContains(t, err, "ports_pool_min")
	assert.ErrorContains(t, err, "sriov")
}

func TestOpenShiftsNodesAreLookedForOnEverySubnet(t *testing.T) {
	c := parse(t, "[kubernetes]\npod_vif_driver=nested-vlan\nvif_pool_driver=nested\nnodes_subnets_driver=openshift\n[pod_vif_nested]\nworker_nodes_subnets=s1")
	assert.Empty(t, c.NodeSubnetIDs)
	assert.Len(t, c.Warnings, 1)
}

func TestMacvlanIsPooledByTheNestedPoolDriver(t *testing.T) {
	for poolDriver, pooled := range map[string]bool{"noop": false, "nested": true} {
		c := parse(t, "[kubernetes]\npod_vif_driver=nested-macvlan\nvif_pool_driver="+poolDriver)
		assert.Equal(t, map[kuryrconf.VIF]bool{kuryrconf.NestedMacvlan: pooled}, c.Pooled)
		assert.Equal(t, !pooled, c.Pool.NoPool)
	}
}
