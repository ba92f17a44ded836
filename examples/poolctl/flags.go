package main

import (
	"errors"
	"fmt"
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

// expand replaces each short id, as list prints them, by the one whole id that begins so.
func (s *scope) expand(status pooladmin.Status) error {
	var projects, networks, subnets, groups []string
	for _, p := range status.Pools {
		projects, networks = append(projects, p.ProjectID), append(networks, p.NetworkID)
		subnets, groups = append(subnets, p.SubnetIDs...), append(groups, p.SecurityGroupIDs...)
	}
	problems := []error{expandID(&s.project, projects), expandID(&s.network, networks)}
	for i := range s.subnets {
		problems = append(problems, expandID(&s.subnets[i], subnets))
	}
	for i := range s.groups {
		problems = append(problems, expandID(&s.groups[i], groups))
	}
	return errors.Join(problems...)
}

func expandID(id *string, known []string) error {
	if len(*id) < shortID || slices.Contains(known, *id) {
		return nil
	}
	found := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(known))), func(whole string) bool {
		return !strings.HasPrefix(strings.ToLower(whole), strings.ToLower(*id))
	})
	switch len(found) {
	case 0:
	case 1:
		*id = found[0]
	default:
		return fmt.Errorf("%s is the beginning of several ids: %s", *id, strings.Join(found, ", "))
	}
	return nil
}

// checkMatches fails if the flags, or one of their hosts, match no pool of a narrowed status.
func (s *scope) checkMatches(status pooladmin.Status) error {
	for _, host := range s.hosts {
		if !slices.ContainsFunc(status.Pools, func(p pooladmin.Pool) bool { return p.Host == host }) {
			return fmt.Errorf("no pool of host %q matches", host)
		}
	}
	if narrowed := s.project != "" || s.network != "" || len(s.subnets)+len(s.groups) > 0; narrowed && len(status.Pools) == 0 {
		return errors.New("no pool matches")
	}
	return nil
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
