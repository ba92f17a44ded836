// Package config reads the plugin's configuration, for the plugin and for the agent that installs it.
package config

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
	"k8s.io/client-go/util/cert"

	"github.com/portpool/portpool/examples/cni/internal/wiring"
	"github.com/portpool/portpool/examples/controller/nodeapi"
)

// Versions are those of the CNI that the plugin speaks.
var Versions = version.PluginSupports("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")

// Config is the plugin's entry in a CNI configuration list. docs/cni.md explains each field.
type Config struct {
	types.PluginConf

	IPMasq         bool               `json:"ipMasq"`
	Kubeconfig     string             `json:"kubeconfig"`
	Controller     *Controller        `json:"controller"`
	Wait           nodeapi.WaitPolicy `json:"wait"`
	TimeoutSeconds int                `json:"timeoutSeconds"`
	StateDir       string             `json:"stateDir"`
	OVSDB          string             `json:"ovsdb"`
	Bridge         string             `json:"bridge"`
	TrunkInterface string             `json:"trunkInterface"`
	LocalStatus    bool               `json:"localStatus"`
	NodeName       string             `json:"nodeName"`
	Gateway        bool               `json:"gateway"`

	RuntimeConfig struct {
		Bandwidth wiring.Bandwidth `json:"bandwidth"`
	} `json:"runtimeConfig"`
}

// Controller says how to reach the controller directly.
type Controller struct {
	URLs []string `json:"urls"`
	CA   string   `json:"ca"`
	Cert string   `json:"cert"`
	Key  string   `json:"key"`
	// TimeoutSeconds bounds what a controller that hangs can cost. A wait that
	// is merely long loses little by going on through the API.
	TimeoutSeconds int `json:"timeoutSeconds"`
}

// Parse fills in the defaults. Its errors have a CNI code.
func Parse(data []byte) (*Config, error) {
	c := defaults()
	if err := json.Unmarshal(data, c); err != nil {
		return nil, types.NewError(types.ErrDecodingFailure, "cannot read the network configuration", err.Error())
	}
	if err := c.validate(); err != nil {
		return nil, types.NewError(types.ErrInvalidNetworkConfig, "invalid network configuration", err.Error())
	}
	return c, nil
}

// ParseLeniently takes what it can. It is for DEL, which a runtime repeats until it
// succeeds, with the very configuration for which ADD may have been refused.
func ParseLeniently(data []byte) *Config {
	c := defaults()
	_ = json.Unmarshal(data, c)
	c.StateDir = cmp.Or(c.StateDir, defaults().StateDir)
	if c.TimeoutSeconds < 1 {
		c.TimeoutSeconds = defaults().TimeoutSeconds
	}
	return c
}

func defaults() *Config {
	return &Config{Wait: nodeapi.WaitAll, TimeoutSeconds: 90, StateDir: "/var/lib/cni/portpool", Bridge: "br-int"}
}

func (c *Config) validate() error {
	problems := []error{c.Wait.Validate()}
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	require(c.Kubeconfig != "", "kubeconfig is required")
	require(c.TimeoutSeconds >= 1 && c.TimeoutSeconds <= 3600, "timeoutSeconds is %d, but must be from 1 to 3600", c.TimeoutSeconds)
	require(c.StateDir != "" && c.Bridge != "", "stateDir and bridge may be left out, but not be empty")
	require(c.IPAM.IsEmpty(), "ipam is not supported: the addresses are those of the Neutron port")
	require(!c.IPMasq, "ipMasq is not supported: the subnet's router translates")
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

// Node is the wiring that the configuration describes.
func (c *Config) Node() wiring.Node {
	return wiring.Node{OVS: wiring.OpenVSwitch{Database: c.OVSDB, DefaultBridge: c.Bridge}, TrunkInterface: c.TrunkInterface}
}

// Pods are the runtime's sandboxes.
func (c *Config) Pods() wiring.Sandboxes {
	return wiring.Sandboxes{Wiring: c.Node(), Store: wiring.Store{Dir: filepath.Join(c.StateDir, c.Name)}}
}

// Gateways are the node's own ports. They have their own store, so that the runtime's GC never sees them.
func (c *Config) Gateways() wiring.Sandboxes {
	return wiring.Sandboxes{Wiring: c.Node(), Store: wiring.Store{Dir: filepath.Join(c.StateDir, c.Name, "gateway")}}
}

// Timeout bounds one operation.
func (c *Config) Timeout() time.Duration { return time.Duration(c.TimeoutSeconds) * time.Second }

// Timeout bounds one request.
func (c *Controller) Timeout() time.Duration {
	return time.Duration(cmp.Or(c.TimeoutSeconds, 5)) * time.Second
}

// Client reads the certificates, but does not connect yet.
func (c *Controller) Client() (*nodeapi.Client, error) {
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
