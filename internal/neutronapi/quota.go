package neutronapi

import (
	"context"
	"net/http"
)

// Quota is a project's use of one kind of resource. A negative Limit is none.
type Quota struct{ Limit, Used, Reserved int }

// Quotas returns a project's, by resource, such as "security_group".
func (c *Client) Quotas(ctx context.Context, projectID string) (map[string]Quota, error) {
	var reply struct{ Quota map[string]Quota }
	err := c.do(ctx, call{
		op: "read the quotas", method: http.MethodGet, path: []string{"quotas", projectID, "details"},
		read: into(&reply, func() bool { return reply.Quota != nil }),
	})
	return reply.Quota, err
}
