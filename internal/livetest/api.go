package livetest

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/require"
)

const callTimeout = 3 * time.Minute

// Fields is a JSON object in a request.
type Fields map[string]any

// Get decodes the reply for a path below /v2.0/ into reply. Like all helpers, it acts as admin.
func (c *Cloud) Get(path string, reply any) {
	c.t.Helper()
	require.NoError(c.t, c.call(http.MethodGet, path, nil, reply))
}

// Put sends body to a path below /v2.0/.
func (c *Cloud) Put(path string, body Fields) {
	c.t.Helper()
	require.NoError(c.t, c.call(http.MethodPut, path, body, nil))
}

// Delete deletes a path below /v2.0/, if it still exists.
func (c *Cloud) Delete(path string) {
	c.t.Helper()
	require.NoError(c.t, c.remove(path))
}

// call does not use the test's context, which has ended by the time of clean-up.
func (c *Cloud) call(method, path string, body Fields, reply any) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	opts := &gophercloud.RequestOpts{
		JSONResponse: reply,
		OkCodes:      []int{http.StatusOK, http.StatusCreated, http.StatusNoContent},
	}
	if body != nil {
		opts.JSONBody = body
	}
	_, err := c.api.Request(ctx, method, c.api.ServiceURL(path), opts) //nolint:bodyclose // gophercloud closes it.
	return err
}

func (c *Cloud) remove(path string) error {
	err := c.call(http.MethodDelete, path, nil, nil)
	if gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		return nil
	}
	return err
}

// post makes a resource in the project and returns its id.
func (c *Cloud) post(collection, kind string, fields Fields) (string, error) {
	all := Fields{"project_id": c.ProjectID}
	maps.Copy(all, fields)
	var reply map[string]struct{ ID string }
	err := c.call(http.MethodPost, collection, Fields{kind: all}, &reply)
	return reply[kind].ID, err
}

// create makes a resource, such as a "security_group", and leaves its removal to the caller.
func (c *Cloud) create(kind string, fields Fields) string {
	c.t.Helper()
	id, err := c.post(strings.ReplaceAll(kind, "_", "-")+"s", kind, fields)
	require.NoError(c.t, err)
	return id
}

// Add makes a resource that no other helper makes, such as the "policy" of "qos/policies", and returns its id.
func (c *Cloud) Add(collection, kind string, fields Fields) string {
	c.t.Helper()
	id, err := c.post(collection, kind, fields)
	require.NoError(c.t, err)
	path := collection + "/" + id
	c.cleanup(path, func() error { return c.remove(path) })
	return id
}

func query(collection, key, value string) string {
	if value == "" {
		panic("livetest: an empty " + key + " would match every one of the cloud's " + collection)
	}
	return collection + "?" + url.Values{key: {value}}.Encode()
}
