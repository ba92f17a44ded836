package drivertest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	"github.com/gophercloud/gophercloud/v2"
)

// EditPorts plays a cloud that shows its ports differently from the fake. It changes and returns the client.
func EditPorts(client *gophercloud.ServiceClient, edit func(port map[string]any)) *gophercloud.ServiceClient {
	return editReplies(client, func(body map[string]any) {
		ports, _ := body["ports"].([]any)
		for _, item := range append(ports, body["port"]) {
			if port, ok := item.(map[string]any); ok {
				edit(port)
			}
		}
	})
}

// WithExtensions plays a cloud that lists only these extensions. It changes and returns the client.
func WithExtensions(client *gophercloud.ServiceClient, aliases ...string) *gophercloud.ServiceClient {
	var listed []map[string]string
	for _, alias := range aliases {
		listed = append(listed, map[string]string{"alias": alias})
	}
	return editReplies(client, func(body map[string]any) {
		if body["extensions"] != nil {
			body["extensions"] = listed
		}
	})
}

func editReplies(client *gophercloud.ServiceClient, edit func(body map[string]any)) *gophercloud.ServiceClient {
	client.HTTPClient.Transport = editor{client.HTTPClient.Transport, edit}
	return client
}

type editor struct {
	next http.RoundTripper
	edit func(body map[string]any)
}

func (e editor) RoundTrip(r *http.Request) (*http.Response, error) {
	reply, err := e.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	var body map[string]any
	if json.Unmarshal(text, &body) == nil {
		e.edit(body)
		text, err = json.Marshal(body)
	}
	reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(text)), -1
	return reply, err
}
