// Package livetest supports tests against a real Neutron: the lab in
// examples/lab, or any cloud named in clouds.yaml. examples/lab/README.md lists the
// environment variables that describe the cloud.
//
// What a helper makes is removed when the test ends, with any ports left on it.
// A helper fails the test on an error, and skips it if the cloud lacks what it
// needs, so call helpers from the test's own goroutine.
package livetest

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/cloud"
)

// Cloud is one test's view of the cloud. Make a new one in each subtest.
type Cloud struct {
	// Admin is the client of $OS_CLOUD. It is the test's own, so the test may wrap its transport.
	Admin *gophercloud.ServiceClient
	// ProjectID owns what the helpers make: the member's project, or else the admin's.
	ProjectID string
	// Name is unique to this Cloud and names all it makes. It suits pool.Config.ID.
	Name string

	t      testing.TB
	api    *gophercloud.ServiceClient // the helpers' own, so that tests can count their calls on Admin
	member *gophercloud.ServiceClient
	vmNet  *Network
}

// New logs in. It fails if no cloud is named, so that a live run cannot pass by testing nothing.
func New(t testing.TB) *Cloud {
	t.Helper()
	admin := os.Getenv("OS_CLOUD")
	require.NotEmpty(t, admin, `live tests need OS_CLOUD; for the lab, run: eval "$(examples/lab/lab env)"`)
	c := &Cloud{
		Admin: connect(t, admin),
		Name:  "livetest-" + uuid.NewString()[:8],
		t:     t,
		api:   connect(t, admin),
	}
	owner := c.Admin
	if member := os.Getenv("LAB_MEMBER_CLOUD"); member != "" {
		c.member = connect(t, member)
		owner = c.member
	}
	c.ProjectID = projectOf(t, owner)
	return c
}

func connect(t testing.TB, name string) *gophercloud.ServiceClient {
	t.Helper()
	client, err := cloud.Connect(context.Background(), name)
	require.NoError(t, err)
	t.Cleanup(client.HTTPClient.CloseIdleConnections)
	return client
}

func projectOf(t testing.TB, client *gophercloud.ServiceClient) string {
	t.Helper()
	login, ok := client.GetAuthResult().(tokens.CreateResult)
	require.True(t, ok, "live tests need a password or an application credential")
	project, err := login.ExtractProject()
	require.NoError(t, err)
	require.NotNil(t, project, "live tests need a login that is scoped to a project")
	return project.ID
}

// Member returns a client with a plain member's rights in ProjectID.
func (c *Cloud) Member() *gophercloud.ServiceClient {
	c.t.Helper()
	if c.member == nil {
		c.t.Skip("needs a member of the project: set LAB_MEMBER_CLOUD")
	}
	return c.member
}

// Binder returns a client that may write all of a port's binding. Its profile
// takes the service role, except on Neutron 21, where that role cannot bind at all.
func (c *Cloud) Binder() *gophercloud.ServiceClient {
	c.t.Helper()
	service := os.Getenv("LAB_SERVICE_CLOUD")
	if service == "" || os.Getenv("LAB_RELEASE") == "21" {
		return c.Admin
	}
	return connect(c.t, service)
}

// Host returns the i-th host, from 0, on which Neutron can bind ports.
func (c *Cloud) Host(i int) string {
	c.t.Helper()
	hosts := strings.Fields(os.Getenv("LAB_HOSTS"))
	if i >= len(hosts) {
		c.t.Skipf("needs %d hosts in LAB_HOSTS", i+1)
	}
	return hosts[i]
}

// Project returns a Cloud whose helpers work in a throw-away project that may
// hold portQuota ports. Only Neutron knows the project, so it has no member.
func (c *Cloud) Project(portQuota int) *Cloud {
	c.t.Helper()
	p := &Cloud{
		Admin:     c.Admin,
		ProjectID: strings.ReplaceAll(uuid.NewString(), "-", ""),
		Name:      c.Name,
		t:         c.t,
		api:       c.api,
	}
	c.cleanup("project "+p.ProjectID, p.removeProject)
	p.SetPortQuota(portQuota)
	return p
}

// SetPortQuota changes the quota of a Cloud that Project returned. Never call it on another.
func (c *Cloud) SetPortQuota(ports int) {
	c.t.Helper()
	c.Put("quotas/"+c.ProjectID, Fields{"quota": Fields{"port": ports}})
}
