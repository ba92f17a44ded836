package livetest

import (
	"context"
	"errors"
	"net/http"

	"github.com/cenkalti/backoff/v5"
	"github.com/gophercloud/gophercloud/v2"
	"golang.org/x/sync/errgroup"
)

// cleanup retries, because a create that the test abandoned can still land, and
// Neutron may be coming back from a restart.
func (c *Cloud) cleanup(what string, remove func() error) {
	c.t.Cleanup(func() {
		_, err := backoff.Retry(context.Background(),
			func() (struct{}, error) { return struct{}{}, remove() }, backoff.WithMaxTries(8))
		if err != nil {
			c.t.Errorf("clean up %s: %v", what, err)
		}
	})
}

func (c *Cloud) cleanupNetwork(id string) {
	c.cleanup("network "+id, func() error { return c.removeWithPorts("networks/"+id, "network_id", id) })
}

// removeWithPorts deletes the ports that match a filter, and then the resource that they held.
func (c *Cloud) removeWithPorts(path, filter, value string) error {
	ports, err := c.listPorts(filter, value)
	if err != nil {
		return err
	}
	if err := c.freeFromTrunks(ports); err != nil {
		return err
	}
	var deletes errgroup.Group
	deletes.SetLimit(2)
	for _, p := range ports {
		deletes.Go(func() error { return c.removePort(p) })
	}
	if err := deletes.Wait(); err != nil {
		return err
	}
	return c.remove(path)
}

func (c *Cloud) removePort(p Port) error {
	err := c.remove("ports/" + p.ID)
	if gophercloud.ResponseCodeIs(err, http.StatusConflict) {
		// Neutron protects a port that a test disguised as a router's. The next try deletes it.
		return errors.Join(err, c.call(http.MethodPut, "ports/"+p.ID, Fields{"port": Fields{"device_owner": ""}}, nil))
	}
	return err
}

// freeFromTrunks makes ports deletable: neither a subport nor a trunk's parent is.
func (c *Cloud) freeFromTrunks(ports []Port) error {
	if len(ports) == 0 {
		return nil
	}
	doomed := map[string]bool{}
	for _, p := range ports {
		doomed[p.ID] = true
	}
	var reply struct{ Trunks []trunk }
	err := c.call(http.MethodGet, "trunks", nil, &reply)
	if gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		return nil // This cloud has no trunks.
	}
	for _, t := range reply.Trunks {
		if doomed[t.PortID] {
			err = errors.Join(err, c.removeTrunk(t))
		} else {
			err = errors.Join(err, c.detach(t, doomed))
		}
	}
	return err
}

func (c *Cloud) detach(t trunk, doomed map[string]bool) error {
	var subports []Fields
	for _, s := range t.Subports {
		if doomed[s.PortID] {
			subports = append(subports, Fields{"port_id": s.PortID})
		}
	}
	if len(subports) == 0 {
		return nil
	}
	return c.call(http.MethodPut, "trunks/"+t.ID+"/remove_subports", Fields{"sub_ports": subports}, nil)
}

func (c *Cloud) removeTrunk(t trunk) error {
	if err := c.remove("trunks/" + t.ID); !gophercloud.ResponseCodeIs(err, http.StatusConflict) {
		return err
	}
	// Some backends keep a trunk while its parent is bound.
	if err := c.call(http.MethodPut, "ports/"+t.PortID, Fields{"port": Fields{"binding:host_id": ""}}, nil); err != nil {
		return err
	}
	return c.remove("trunks/" + t.ID)
}

// removeProject deletes what Neutron keeps for a project: its default group and its quota.
func (c *Cloud) removeProject() error {
	var reply struct {
		Groups []struct{ ID string } `json:"security_groups"`
	}
	if err := c.call(http.MethodGet, query("security-groups", "project_id", c.ProjectID), nil, &reply); err != nil {
		return err
	}
	for _, g := range reply.Groups {
		if err := c.removeWithPorts("security-groups/"+g.ID, "security_groups", g.ID); err != nil {
			return err
		}
	}
	return c.remove("quotas/" + c.ProjectID)
}
