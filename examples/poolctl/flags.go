package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/portpool/portpool/pool/pooladmin"
)

// scope is the flags that say which pools a command is about.
type scope struct {
	hosts, subnets, groups []string
	project, network       string
}

var flagAliases = map[string]string{"trunk": "host", "trunks": "host"}

func (s *scope) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&s.hosts, "host", nil, "node names, or addresses of trunks' parent ports; also --trunk, --trunks")
	flags.StringVarP(&s.project, "project-id", "p", "", "project id")
	flags.StringVar(&s.network, "network", "", "network id")
	flags.StringSliceVar(&s.subnets, "subnet", nil, "subnet ids")
	flags.StringSliceVar(&s.groups, "sg", nil, "security group ids")
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if alias, ok := flagAliases[name]; ok {
			name = alias
		}
		return pflag.NormalizedName(name)
	})
	// An unset shell variable must not turn "free this host" into "free everything".
	cmd.PreRunE = func(*cobra.Command, []string) error {
		var problems []error
		flags.Visit(func(flag *pflag.Flag) {
			values := []string{flag.Value.String()}
			if list, ok := flag.Value.(pflag.SliceValue); ok {
				values = list.GetSlice()
			}
			if len(values) == 0 || slices.Contains(values, "") {
				problems = append(problems, errors.New("--"+flag.Name+" has an empty value"))
			}
		})
		return errors.Join(problems...)
	}
}

// repeatListFlags accepts Kuryr's form of a list, "--trunks A B", by rewriting
// it to "--trunks A --trunks B".
func repeatListFlags(args []string) []string {
	var rewritten []string
	list := ""
	for i, arg := range args {
		switch {
		case slices.Contains([]string{"--host", "--trunk", "--trunks", "--subnet", "--sg"}, arg):
			list = arg
		case strings.HasPrefix(arg, "-"):
			list = ""
		case list != "" && args[i-1] != list:
			rewritten = append(rewritten, list)
		}
		rewritten = append(rewritten, arg)
	}
	return rewritten
}

func (s *scope) matches(spec pooladmin.Spec) bool {
	hasAll := func(have, want []string) bool {
		return !slices.ContainsFunc(want, func(id string) bool { return !slices.Contains(have, id) })
	}
	return (len(s.hosts) == 0 || slices.Contains(s.hosts, spec.Host)) &&
		(s.project == "" || s.project == spec.ProjectID) && (s.network == "" || s.network == spec.NetworkID) &&
		hasAll(spec.SubnetIDs, s.subnets) && hasAll(spec.SecurityGroupIDs, s.groups)
}

// narrow drops from status what is outside the scope.
func (s *scope) narrow(status pooladmin.Status) pooladmin.Status {
	status.Pools = slices.DeleteFunc(status.Pools, func(p pooladmin.Pool) bool { return !s.matches(p.Spec) })
	status.Leases = slices.DeleteFunc(status.Leases, func(l pooladmin.Lease) bool { return !s.matches(l.Spec) })
	status.Waiters = slices.DeleteFunc(status.Waiters, func(w pooladmin.Waiter) bool { return !s.matches(w.Spec) })
	return status
}

// selectors returns a Selector for each host, or one for all hosts.
func (s *scope) selectors() ([]pooladmin.Selector, error) {
	if len(s.subnets) > 1 || len(s.groups) > 1 {
		return nil, errors.New("free takes one --subnet and one --sg at most")
	}
	selector := pooladmin.Selector{
		ProjectID: s.project, NetworkID: s.network, All: true,
		SubnetID: strings.Join(s.subnets, ""), SecurityGroupID: strings.Join(s.groups, ""),
	}
	if len(s.hosts) == 0 {
		return []pooladmin.Selector{selector}, nil
	}
	selectors := make([]pooladmin.Selector, len(s.hosts))
	for i, host := range s.hosts {
		selectors[i] = selector
		selectors[i].Host = host
	}
	return selectors, nil
}
