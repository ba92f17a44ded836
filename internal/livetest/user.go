package livetest

import (
	"context"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/cloud"
)

// User is a throw-away Keystone user.
type User struct {
	AuthURL, ID, Password string

	c        *Cloud
	roleID   string
	keystone *gophercloud.ServiceClient
}

// User makes a user who has the role in ProjectID, and the further ones.
func (c *Cloud) User(role string, further ...string) *User {
	c.t.Helper()
	ctx := c.t.Context()
	keystone, err := openstack.NewIdentityV3(c.api.ProviderClient, gophercloud.EndpointOpts{})
	require.NoError(c.t, err)
	u := &User{AuthURL: keystone.Endpoint, Password: uuid.NewString(), c: c, keystone: keystone}
	made, err := users.Create(ctx, keystone, users.CreateOpts{Name: "livetest-" + uuid.NewString(), Password: u.Password}).Extract()
	require.NoError(c.t, err)
	u.ID = made.ID
	c.t.Cleanup(func() { require.NoError(c.t, users.Delete(context.WithoutCancel(ctx), keystone, u.ID).Err) })

	for _, name := range append(further, role) {
		page, err := roles.List(keystone, roles.ListOpts{Name: name}).AllPages(ctx)
		require.NoError(c.t, err)
		found, err := roles.ExtractRoles(page)
		require.NoError(c.t, err)
		require.Len(c.t, found, 1, "roles named %q", name)
		u.roleID = found[0].ID
		u.Grant()
	}
	return u
}

// Grant gives the user its first role.
func (u *User) Grant() {
	u.c.t.Helper()
	require.NoError(u.c.t, roles.Assign(u.c.t.Context(), u.keystone, u.roleID, roles.AssignOpts{UserID: u.ID, ProjectID: u.c.ProjectID}).Err)
}

// Revoke undoes Grant.
func (u *User) Revoke() {
	u.c.t.Helper()
	require.NoError(u.c.t, roles.Unassign(u.c.t.Context(), u.keystone, u.roleID, roles.UnassignOpts{UserID: u.ID, ProjectID: u.c.ProjectID}).Err)
}

// ChangePassword sets a new Password, which also revokes the user's tokens.
func (u *User) ChangePassword() {
	u.c.t.Helper()
	u.Password = uuid.NewString()
	require.NoError(u.c.t, users.Update(u.c.t.Context(), u.keystone, u.ID, users.UpdateOpts{Password: u.Password}).Err)
}

// Client logs the user in.
func (u *User) Client() *gophercloud.ServiceClient {
	u.c.t.Helper()
	login := cloud.Credentials{AuthURL: u.AuthURL, UserID: u.ID, Password: u.Password, ProjectID: u.c.ProjectID}
	client, err := login.Connect(u.c.t.Context())
	require.NoError(u.c.t, err)
	u.c.t.Cleanup(client.HTTPClient.CloseIdleConnections)
	return client
}
