package secgroups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/examples/controller/internal/policies"
)

// warnEvery keeps a warning in view: Kubernetes drops an Event after an hour.
const warnEvery = 30 * time.Minute

type warning struct {
	text string
	at   time.Time
}

// Reason returns the reason of the Event for an error that matches [ErrFailed].
func Reason(err error) string {
	switch {
	case errors.Is(err, ErrQuota):
		return "SecurityGroupQuotaExhausted"
	case errors.Is(err, policies.ErrRefused):
		return "PolicyRefused"
	}
	return "PolicyFailed"
}

// trouble returns why a policy's groups cannot be made, if that is so.
func (s *survey) trouble(policy types.NamespacedName) error {
	outcome := s.plan.Policies[policy]
	err := cmp.Or(outcome.Err, s.unfit[policy])
	for _, g := range slices.Concat(outcome.Groups, s.plan.Shared) {
		err = cmp.Or(err, s.failures[g.Name].err)
	}
	if s.lacks {
		err = cmp.Or(err, s.networkFailure.err, s.groupFailure.err)
	}
	return err
}

// warn puts an Event on each policy that is in trouble.
func (e *Enforcer) warn(s *survey) {
	warned := map[types.UID]warning{}
	for i := range s.policies {
		policy := &s.policies[i]
		err := s.trouble(client.ObjectKeyFromObject(policy))
		if err == nil {
			continue
		}
		last := e.warned[policy.UID]
		if last.text != err.Error() || time.Since(last.at) > warnEvery {
			last = warning{err.Error(), time.Now()}
			e.Events.Eventf(policy, nil, corev1.EventTypeWarning, Reason(err), "EnforcePolicy",
				"%.800s. New pods that it selects wait until that is mended", last.text)
		}
		warned[policy.UID] = last
	}
	e.warned = warned
}

// Usage is what the policies take of the project's quotas.
type Usage struct {
	Groups, Rules Amount
	// Failing counts the policies whose groups cannot be made.
	Failing int
}

// Amount is the use of one quota.
type Amount struct {
	// Needed is what all policies take, and Missing the part of it that does not exist yet.
	Needed, Missing int
	// Left is what the quota allowed at the last reading, or -1 if it is unlimited or unknown.
	Left int
}

// String is for people.
func (a Amount) String() string {
	text := fmt.Sprintf("%d, of which %d are still to be made", a.Needed, a.Missing)
	if a.Left < 0 {
		return text
	}
	return fmt.Sprintf("%s; the quota has room for %d", text, a.Left)
}

func (s *survey) usage() *Usage {
	u := &Usage{Groups: Amount{Left: s.cloud.left("security_group")}, Rules: Amount{Left: s.cloud.left("security_group_rule")}}
	for name, g := range s.whole.Groups {
		needed, have := len(g.Rules), 0
		for _, other := range s.cloud.groups {
			if g.StandsFor == "" {
				break
			}
			for _, r := range other.Rules {
				if r.RemoteGroup == g.StandsFor && !other.marked() {
					needed++
				}
			}
		}
		if s.ready[name] != "" {
			have = needed
		} else if w := s.cloud.workFor(g); w.create {
			u.Groups.Missing++
		} else {
			have = needed - len(w.missing) - len(w.awaited)
		}
		u.Groups.Needed, u.Rules.Needed, u.Rules.Missing = u.Groups.Needed+1, u.Rules.Needed+needed, u.Rules.Missing+needed-have
	}
	for policy := range s.plan.Policies {
		if s.trouble(policy) != nil {
			u.Failing++
		}
	}
	return u
}

func (c *cloud) left(resource string) int {
	if q, known := c.quota[resource]; known && q.Limit >= 0 {
		return max(0, q.Limit-q.Used-q.Reserved)
	}
	return -1
}

// Estimate reads Neutron, changes nothing, and returns the policies' usage. It is nil without policies.
func (e *Enforcer) Estimate(ctx context.Context) (*Usage, error) {
	// Each reading shows what the next must ask for: the project, then the groups' members.
	for readings := 0; ; readings++ {
		s, err := e.newSurvey(ctx)
		if err != nil || len(s.policies) == 0 {
			return nil, err
		}
		s.cloud = e.keeper.snapshot()
		if err := e.findPorts(ctx, s); err != nil {
			return nil, err
		}
		if e.compile(ctx, s); readings == 4 {
			s.compare(nil)
			return s.usage(), nil
		}
		if s.project != "" {
			e.keeper.project.Store(&s.project)
		}
		if err := errors.Join(e.keeper.readNetworks(ctx, s.needs, false), e.keeper.readGroups(ctx, s.needs), e.keeper.readQuota(ctx)); err != nil {
			return nil, err
		}
	}
}

var (
	neededDesc  = prometheus.NewDesc("portpool_policy_quota_needed", "Security groups or rules that the NetworkPolicies take.", []string{"resource"}, nil)
	missingDesc = prometheus.NewDesc("portpool_policy_quota_missing", "The part of them that does not exist yet.", []string{"resource"}, nil)
	leftDesc    = prometheus.NewDesc("portpool_policy_quota_left", "How many more the project's quota allows, if it has a limit.", []string{"resource"}, nil)
	failingDesc = prometheus.NewDesc("portpool_policies_failing", "NetworkPolicies whose security groups cannot be made.", nil, nil)
)

// Describe implements [prometheus.Collector].
func (e *Enforcer) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{neededDesc, missingDesc, leftDesc, failingDesc} {
		out <- desc
	}
}

// Collect implements [prometheus.Collector]. Only a leader whose cluster has policies has these metrics.
func (e *Enforcer) Collect(out chan<- prometheus.Metric) {
	u := e.usage.Load()
	if u == nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		if value >= 0 {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
		}
	}
	gauge(failingDesc, u.Failing)
	for resource, amount := range map[string]Amount{"security_group": u.Groups, "security_group_rule": u.Rules} {
		gauge(neededDesc, amount.Needed, resource)
		gauge(missingDesc, amount.Missing, resource)
		gauge(leftDesc, amount.Left, resource)
	}
}
