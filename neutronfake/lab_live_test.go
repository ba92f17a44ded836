//go:build live

package neutronfake_test

import (
	"context"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/neutronfake"
)

func labRelease(t *testing.T) neutronfake.Release {
	release, err := strconv.Atoi(os.Getenv("LAB_RELEASE"))
	require.NoError(t, err, "the contract suite needs LAB_RELEASE, from `lab env`")
	return neutronfake.Release(release)
}

// labPlayer also returns how to set a fake up like the lab.
func labPlayer(t *testing.T) (*player, site) {
	c := livetest.New(t)
	c.RequireBackend("ovn") // the backend that the fake plays
	like := stockSite(labRelease(t))
	like.Run, like.Hosts, like.Physnets = c.Name, []string{c.Host(0), c.Host(1), c.Host(2)}, strings.Fields(os.Getenv("LAB_PHYSNETS"))

	keystone := &gophercloud.ServiceClient{ProviderClient: c.Admin.ProviderClient, Endpoint: os.Getenv("LAB_KEYSTONE_URL") + "/"}
	other, err := projects.Create(t.Context(), keystone, projects.CreateOpts{Name: c.Name}).Extract()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, projects.Delete(context.Background(), keystone, other.ID).Err) })

	lab := &player{
		admin: c.Admin, values: like.values(c.ProjectID, other.ID, "lab.test."), tokens: map[string]string{},
		logIn: func(projectID string, role neutronfake.Role) string { return newUser(t, keystone, projectID, role) },
		plug: func(id string) {
			c.Plug(id)
			c.AwaitStatus(id, "ACTIVE")
		},
	}
	t.Cleanup(func() { lab.removeCreated(t) })
	lab.play(t, step{method: http.MethodPut, path: "quotas/$other", body: `{"quota":{"port":500}}`})
	if lab.play(t, step{method: http.MethodGet, path: "extensions/" + string(neutronfake.ExtPortForwarding)}).status != http.StatusOK {
		like.Extensions = slices.DeleteFunc(like.Extensions, func(e neutronfake.Extension) bool { return e == neutronfake.ExtPortForwarding })
	}
	return lab, like
}

// newUser returns a token of a user who has one role, and lasts as long as the test.
func newUser(t *testing.T, keystone *gophercloud.ServiceClient, projectID string, role neutronfake.Role) string {
	password := uuid.NewString()
	user, err := users.Create(t.Context(), keystone, users.CreateOpts{Name: "contract-" + uuid.NewString(), Password: password}).Extract()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, users.Delete(context.Background(), keystone, user.ID).Err) })

	pages, err := roles.List(keystone, roles.ListOpts{Name: string(role)}).AllPages(t.Context())
	require.NoError(t, err)
	found, err := roles.ExtractRoles(pages)
	require.NoError(t, err)
	require.Len(t, found, 1, "the role %s", role)
	require.NoError(t, roles.Assign(t.Context(), keystone, found[0].ID, roles.AssignOpts{UserID: user.ID, ProjectID: projectID}).Err)

	token, err := tokens.Create(t.Context(), keystone,
		&tokens.AuthOptions{UserID: user.ID, Password: password, Scope: tokens.Scope{ProjectID: projectID}}).ExtractTokenID()
	require.NoError(t, err)
	return token
}

// ids returns those that a listing holds.
func (p *player) ids(t *testing.T, key, path string) (ids []string) {
	items, _ := child(p.play(t, step{method: http.MethodGet, path: path}).body, key).([]any)
	for _, item := range items {
		id, _ := child(item, "id").(string)
		ids = append(ids, id)
	}
	return ids
}

func (p *player) removeCreated(t *testing.T) {
	for _, id := range p.ids(t, "security_groups", "security-groups?name=default&project_id=$other") {
		p.created = append(p.created, "security-groups/"+id)
	}
	p.created = append(p.created, "quotas/$other")
	for _, collection := range []string{
		"floatingips/", "trunks/", "routers/", "ports/", "networks/", "subnetpools/", "address-scopes/",
		"security-groups/", "address-groups/", "qos/policies/", "quotas/",
	} {
		for _, path := range p.created {
			if id, ok := strings.CutPrefix(path, collection); ok && !strings.Contains(id, "/") {
				p.remove(t, path, id)
			}
		}
	}
}

func (p *player) remove(t *testing.T, path, id string) {
	put := func(path, body string) { p.play(t, step{method: http.MethodPut, path: path, body: body}) }
	a := p.play(t, step{method: http.MethodDelete, path: path})
	switch a.outcome() {
	case "409 TrunkDisabled":
		put(path, `{"trunk":{"admin_state_up":true}}`)
	case "409 RouterInUse":
		put(path, `{"router":{"routes":[]}}`)
		for _, port := range p.ids(t, "ports", "ports?device_owner=network:router_interface&device_id="+id) {
			put(path+"/remove_router_interface", `{"port_id":"`+port+`"}`)
		}
	}
	if a.status == http.StatusConflict {
		a = p.play(t, step{method: http.MethodDelete, path: path})
	}
	assert.Contains(t, []int{http.StatusNoContent, http.StatusNotFound}, a.status, "clean up %s: %v", path, a.body)
}
