package neutronapi

import (
	"context"
	"slices"
	"strings"
)

// A trunk refuses a port that has a device_id. While a subport moves, its
// device_id waits in a tag with this prefix, where it outlasts a crash.
const parkedDeviceID = "portpool-device-id="

func isParkedDeviceID(tag string) bool { return strings.HasPrefix(tag, parkedDeviceID) }

// ParkDeviceID moves a port's device_id, if it has one, to a tag. It keeps port up to date.
func (c *Client) ParkDeviceID(ctx context.Context, port *Port) error {
	if port.DeviceID == "" {
		return nil
	}
	tags := append(slices.DeleteFunc(slices.Clone(port.Tags), isParkedDeviceID), parkedDeviceID+port.DeviceID)
	if err := c.putTags(ctx, port.ID, tags); err != nil {
		return err
	}
	port.Tags = tags
	if _, err := c.put(ctx, "update port", port.ID, map[string]string{"device_id": ""}); err != nil {
		return err
	}
	port.DeviceID = ""
	return nil
}

// RestoreDeviceID undoes ParkDeviceID, also one that another process began.
func (c *Client) RestoreDeviceID(ctx context.Context, port *Port) error {
	i := slices.IndexFunc(port.Tags, isParkedDeviceID)
	if i < 0 {
		return nil
	}
	if port.DeviceID == "" {
		deviceID := strings.TrimPrefix(port.Tags[i], parkedDeviceID)
		if _, err := c.put(ctx, "update port", port.ID, map[string]string{"device_id": deviceID}); err != nil {
			return err
		}
	}
	return c.putTags(ctx, port.ID, slices.DeleteFunc(slices.Clone(port.Tags), isParkedDeviceID))
}
