package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/containernetworking/cni/pkg/types"
)

// config is the part of a network's configuration that concerns this plugin.
type config struct {
	CNIVersion string `json:"cniVersion"`
	Name       string `json:"name"`
	IPAM       ipam   `json:"ipam"`
}

type ipam struct {
	Type    string         `json:"type"`
	ID      string         `json:"id"`
	Cloud   string         `json:"cloud"`
	Subnets []string       `json:"subnets"`
	LockDir string         `json:"lockDir"`
	Routes  []*types.Route `json:"routes"`
}

func parseConfig(text []byte) (*config, error) {
	conf := &config{IPAM: ipam{LockDir: "/run/portpool"}}
	if err := json.Unmarshal(text, conf); err != nil {
		return nil, err
	}
	if conf.IPAM.ID == "" || len(conf.IPAM.Subnets) == 0 {
		return nil, errors.New("ipam needs an id and subnets")
	}
	return conf, nil
}

// refuseUnknownFields is for ADD alone, so that what an earlier version has given can still be released.
func refuseUnknownFields(text []byte) error {
	var conf struct {
		IPAM json.RawMessage `json:"ipam"`
	}
	err := json.Unmarshal(text, &conf)
	strict := json.NewDecoder(bytes.NewReader(conf.IPAM))
	strict.DisallowUnknownFields()
	if err := errors.Join(err, strict.Decode(new(ipam))); err != nil {
		return fmt.Errorf("%w: ipam: %w", errRefused, err)
	}
	return nil
}
