package main

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/cenkalti/backoff/v5"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/trunks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"golang.org/x/sync/errgroup"
)

const (
	sweepCalls = 3
	// detachBatch is small so that one batch is deleted while the next is detached.
	detachBatch = 10
	sweepTries  = 5
)

// sweep deletes every port on the bench's network. It does not rely on the pool,
// so it also works after the pool has failed.
func (s *site) sweep(ctx context.Context) error {
	if err := await(ctx, s.meter.quiet); err != nil {
		return err
	}
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, s.sweepOnce(uncounted(ctx)) }, backoff.WithMaxTries(sweepTries))
	return err
}

func (s *site) sweepOnce(ctx context.Context) error {
	all, err := s.listPorts(ctx, url.Values{"network_id": {s.networkID}})
	if err != nil {
		return err
	}
	loose := map[string]bool{}
	for _, p := range all {
		if !strings.HasPrefix(p.DeviceOwner, "network:") {
			loose[p.ID] = true
		}
	}
	attached := map[string][]trunks.RemoveSubport{}
	for _, trunkID := range s.trunks {
		subports, err := trunks.GetSubports(ctx, s.client, trunkID).Extract()
		if err != nil {
			return err
		}
		for _, sub := range subports {
			if loose[sub.PortID] {
				delete(loose, sub.PortID)
				attached[trunkID] = append(attached[trunkID], trunks.RemoveSubport{PortID: sub.PortID})
			}
		}
	}

	var deletes, detaches errgroup.Group
	deletes.SetLimit(sweepCalls)
	for trunkID, subports := range attached {
		// Writes to one trunk that overlap make Neutron repeat them, many times over.
		detaches.Go(func() error {
			for batch := range slices.Chunk(subports, detachBatch) {
				if err := trunks.RemoveSubports(ctx, s.client, trunkID, trunks.RemoveSubportsOpts{Subports: batch}).Err; err != nil {
					return err
				}
				detaches.Go(func() error {
					for _, sub := range batch {
						deletes.Go(func() error { return s.deletePort(ctx, sub.PortID) })
					}
					return nil
				})
			}
			return nil
		})
	}
	for id := range loose {
		deletes.Go(func() error { return s.deletePort(ctx, id) })
	}
	return errors.Join(detaches.Wait(), deletes.Wait())
}

func (s *site) deletePort(ctx context.Context, id string) error {
	err := ports.Delete(ctx, s.client, id).Err
	if gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		return nil
	}
	return err
}
