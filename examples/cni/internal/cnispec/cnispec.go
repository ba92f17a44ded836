// Package cnispec reads what the CNI specification and its conventions let a runtime ask of both plugins.
package cnispec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
)

// ValidAttachments returns the list that GC must spare. It refuses a call without one, which would free everything.
func ValidAttachments(conf []byte) ([]types.GCAttachment, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(conf, &fields); err != nil {
		return nil, types.NewError(types.ErrDecodingFailure, "cannot read the network configuration", err.Error())
	}
	// The first text of CNI 1.1 had the second key.
	for _, key := range []string{"cni.dev/valid-attachments", "cni.dev/attachments"} {
		if text, ok := fields[key]; ok {
			var valid []types.GCAttachment
			if err := json.Unmarshal(text, &valid); err != nil {
				return nil, types.NewError(types.ErrDecodingFailure, "cannot read "+key, err.Error())
			}
			return valid, nil
		}
	}
	return nil, types.NewError(types.ErrInvalidNetworkConfig, "GC needs cni.dev/valid-attachments", "")
}

// Wishes are the addresses and the MAC that a runtime asks for.
type Wishes struct {
	IPs []netip.Addr
	MAC string
}

// WishesOf looks in runtimeConfig, args and CNI_ARGS.
func WishesOf(conf []byte, cniArgs string) (w Wishes, _ error) {
	type asked struct {
		IPs []string `json:"ips"`
		MAC string   `json:"mac"`
	}
	var fields struct {
		RuntimeConfig asked `json:"runtimeConfig"`
		Args          struct {
			CNI asked `json:"cni"`
		} `json:"args"`
	}
	if err := json.Unmarshal(conf, &fields); err != nil {
		return w, types.NewError(types.ErrDecodingFailure, "cannot read runtimeConfig or args", err.Error())
	}
	env := struct {
		types.CommonArgs
		IP, MAC types.UnmarshallableString
	}{CommonArgs: types.CommonArgs{IgnoreUnknown: true}}
	if err := types.LoadArgs(cniArgs, &env); err != nil {
		return w, types.NewError(types.ErrInvalidEnvironmentVariables, "cannot read CNI_ARGS", err.Error())
	}
	w.MAC = cmp.Or(fields.RuntimeConfig.MAC, fields.Args.CNI.MAC, string(env.MAC))
	for _, text := range slices.Concat(fields.RuntimeConfig.IPs, fields.Args.CNI.IPs, strings.Fields(strings.ReplaceAll(string(env.IP), ",", " "))) {
		bare, _, _ := strings.Cut(text, "/")
		address, err := netip.ParseAddr(bare)
		if err != nil {
			return w, types.NewError(types.ErrInvalidNetworkConfig, fmt.Sprintf("ips has %q, which is not an address", text), "")
		}
		if !slices.Contains(w.IPs, address) {
			w.IPs = append(w.IPs, address)
		}
	}
	return w, nil
}
