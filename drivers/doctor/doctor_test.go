package doctor_test

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/doctor"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// A row is one set of credentials, named as the lab's users are, and what the bare-metal driver can do with it.
type row struct {
	user   string
	shared bool
	// on21 and on26 are the check that fails or is unsafe, and are empty if none is.
	on21, on26 string
}

var rows = []row{
	{user: "admin"},
	{user: "member", on21: "binding", on26: "binding"},
	{user: "manager", on21: "binding", on26: "binding"},
	{user: "service", on21: "binding"},
	{user: "service-only", on21: "binding", on26: "network"},
	{user: "outsider", on21: "network", on26: "network"},
	{user: "outsider", shared: true, on21: "create", on26: "floating IPs"},
}

func (r row) check(t *testing.T, client *gophercloud.ServiceClient, spec pool.Spec, is26 bool) {
	t.Helper()
	report, err := doctor.Examine(t.Context(), client, doctor.Options{Spec: spec})
	require.NoError(t, err)
	var grave string
	statuses := map[string]doctor.Status{}
	for _, f := range report.Findings {
		if statuses[f.Check] = f.Status; f.Status.Compare(doctor.Slow) > 0 && grave == "" {
			grave = f.Check
			assert.Regexp(t, "role|admin", f.Detail)
		}
	}
	assert.Equal(t, map[bool]string{false: r.on21, true: r.on26}[is26], grave, "%+v", report)
	if r.user == "admin" {
		assert.Equal(t, map[bool]doctor.Status{false: doctor.OK, true: doctor.Limited}[is26], statuses["binding profile"])
	}
	if r.user == "member" {
		spec.Host = ""
		report, err = doctor.Examine(t.Context(), client, doctor.Options{Spec: spec})
		require.NoError(t, err)
		for _, driver := range []string{doctor.Unbound, doctor.Nested, doctor.Macvlan} {
			assert.Negative(t, report.Drivers[driver].Compare(doctor.Unsafe), driver)
		}
	}
}

func TestEachSetOfRolesOnEachRelease(t *testing.T) {
	roles := map[string][]neutronfake.Role{
		"admin": {neutronfake.RoleAdmin}, "member": {neutronfake.RoleMember}, "manager": {neutronfake.RoleManager},
		"service": {neutronfake.RoleService, neutronfake.RoleMember}, "service-only": {neutronfake.RoleService}, "outsider": {neutronfake.RoleService},
	}
	for name, release := range map[string]neutronfake.Release{"21": neutronfake.Release21, "26": neutronfake.Release26} {
		for _, r := range rows {
			t.Run(name+"/"+r.user, func(t *testing.T) {
				fake := neutronfake.Start(t, neutronfake.WithRelease(release))
				fake.AddHost("node-1")
				network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}, Shared: r.shared})
				project := map[bool]string{false: neutronfake.DefaultProjectID, true: "elsewhere"}[r.user == "outsider"]
				r.check(t, fake.ClientAs(project, roles[r.user]...), pool.Spec{Host: "node-1", NetworkID: network.ID}, name == "26")
				assert.Empty(t, fake.Ports())
			})
		}
	}
}

func TestAnOutageIsNoVerdictAndLeavesNoPort(t *testing.T) {
	for _, op := range []neutronfake.Op{neutronfake.OpUpdatePort, neutronfake.OpUpdateTags} {
		synctest.Test(t, func(t *testing.T) {
			fake := neutronfake.Start(t)
			network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
			fake.Inject(op, neutronfake.Always, neutronfake.Fault{Status: http.StatusServiceUnavailable})
			fake.Inject(neutronfake.OpDeletePort, 2, neutronfake.Fault{Status: http.StatusServiceUnavailable})
			_, err := doctor.Examine(t.Context(), fake.Client(), doctor.Options{Spec: pool.Spec{NetworkID: network.ID}})
			require.ErrorContains(t, err, "503")
			assert.Empty(t, fake.Ports())
		})
	}
}

func TestAVMIsTriedWithBothOfItsDrivers(t *testing.T) {
	fake := neutronfake.Start(t)
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	vm := fake.AddVM(neutronfake.VMOpts{})
	report, err := doctor.Examine(t.Context(), fake.MemberClient(neutronfake.DefaultProjectID),
		doctor.Options{Spec: pool.Spec{Host: vm.IP.String(), NetworkID: network.ID}})
	require.NoError(t, err)
	assert.Equal(t, map[string]doctor.Status{doctor.Nested: doctor.Limited, doctor.Macvlan: doctor.Failed}, report.Drivers, "the VM is on another network")
	assert.Empty(t, fake.NetworkPorts(network.ID))
}

func TestTheSubportFirewallIsJudgedOrSaidToBeUnknown(t *testing.T) {
	fake := neutronfake.Start(t)
	spec := pool.Spec{Host: fake.AddVM(neutronfake.VMOpts{}).IP.String(), NetworkID: fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}}).ID}
	for want, client := range map[doctor.Status]*gophercloud.ServiceClient{
		doctor.OK:      fake.Client(),
		doctor.Unknown: fake.MemberClient(neutronfake.DefaultProjectID),
		doctor.Unsafe: drivertest.EditPorts(fake.Client(), func(port map[string]any) {
			port["binding:vif_details"] = map[string]bool{"ovs_hybrid_plug": true}
		}),
	} {
		report, err := doctor.Examine(t.Context(), client, doctor.Options{Spec: spec, WithoutPort: true})
		require.NoError(t, err)
		statuses := map[string]doctor.Status{}
		for _, f := range report.Findings {
			statuses[f.Check] = f.Status
		}
		assert.Equal(t, want, statuses["subport firewall"])
	}
}
