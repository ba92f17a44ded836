package main

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"k8s.io/client-go/util/cert"

	"github.com/portpool/portpool/examples/controller/nodeapi"
)

// config is the plugin's entry in a CNI configuration list. docs/cni.md explains each field.
type config struct {
	types.PluginConf

	Kubeconfig     string             `json:"kubeconfig"`
	Controller     *controllerConfig  `json:"controller"`
	Wait           nodeapi.WaitPolicy `json:"wait"`
	TimeoutSeconds int                `json:"timeoutSeconds"`
	StateDir       string             `json:"stateDir"`
	OVSDB          string             `json:"ovsdb"`
	Bridge         string             `json:"bridge"`
	TrunkInterface string             `json:"trunkInterface"`
	LocalStatus    bool               `json:"localStatus"`
	NodeName       string             `json:"nodeName"`
	Gateway        bool               `json:"gateway"`
}

type controllerConfig struct {
	URLs []string `json:"urls"`
	CA   string   `json:"ca"`
	Cert string   `json:"cert"`
	Key  string   `json:"key"`
	// TimeoutSeconds bounds what a controller that hangs can cost. A wait that
	// is merely long loses little by going on through the API.
	TimeoutSeconds int `json:"timeoutSeconds"`
}

func parseConfig(data []byte) (*config, error) {
	c := &config{Wait: nodeapi.WaitAll, TimeoutSeconds: 90, StateDir: "/var/lib/cni/portpool", Bridge: "br-int"}
	if err := json.Unmarshal(data, c); err != nil {
		return nil, types.NewError(types.ErrDecodingFailure, "cannot read the network configuration", err.Error())
	}
	if err := c.validate(); err != nil {
		return nil, types.NewError(types.ErrInvalidNetworkConfig, "invalid network configuration", err.Error())
	}
	return c, nil
}

func (c *config) validate() error {
	problems := []error{c.Wait.Validate()}
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	require(c.Kubeconfig != "", "kubeconfig is required")
	require(c.TimeoutSeconds >= 1 && c.TimeoutSeconds <= 3600, "timeoutSeconds is %d, but must be from 1 to 3600", c.TimeoutSeconds)
	require(c.StateDir != "" && c.Bridge != "", "stateDir and bridge may be left out, but not be empty")
	if rpc := c.Controller; rpc != nil {
		require(len(rpc.URLs) > 0 && rpc.CA != "" && rpc.Cert != "", "controller needs urls, ca and cert")
		require(rpc.TimeoutSeconds >= 0, "controller.timeoutSeconds is negative")
		for _, text := range rpc.URLs {
			u, err := url.Parse(text)
			require(err == nil && u.Scheme == "https" && u.Host != "", "controller.urls has %q, which is not an https URL", text)
		}
	}
	return errors.Join(problems...)
}

func (c *config) timeout() time.Duration { return time.Duration(c.TimeoutSeconds) * time.Second }

func (c *controllerConfig) timeout() time.Duration {
	return time.Duration(cmp.Or(c.TimeoutSeconds, 5)) * time.Second
}

func (c *controllerConfig) client() (*nodeapi.Client, error) {
	// A kubelet keeps its certificate and key in one file.
	identity, err := tls.LoadX509KeyPair(c.Cert, cmp.Or(c.Key, c.Cert))
	if err != nil {
		return nil, fmt.Errorf("controller.cert: %w", err)
	}
	roots, err := cert.NewPool(c.CA)
	if err != nil {
		return nil, fmt.Errorf("controller.ca: %w", err)
	}
	return nodeapi.NewClient(c.URLs, &tls.Config{
		MinVersion: tls.VersionTLS13, RootCAs: roots, Certificates: []tls.Certificate{identity},
	}), nil
}
