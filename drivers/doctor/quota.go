package doctor

import (
	"context"
	"fmt"
	"math"
)

// What a NetworkPolicy with a peer and a few ports takes in the example controller.
const groupsPerPolicy, rulesPerPolicy = 2, 5

// fewPolicies is the room below which a quota is likely to be met.
const fewPolicies = 10

func (e *exam) checkGroupQuota(ctx context.Context) error {
	c := check{name: "group quota", status: Unknown, fails: "The quotas of security groups and rules, which NetworkPolicies use up, cannot be read."}
	quotas, err := e.api.Quotas(ctx, e.spec.ProjectID)
	if err != nil {
		return e.judge(c, err)
	}
	room := math.MaxInt
	left := func(resource string, perPolicy int) string {
		q, known := quotas[resource]
		if !known || q.Limit < 0 {
			return "any number of"
		}
		free := max(0, q.Limit-q.Used-q.Reserved)
		room = min(room, free/perPolicy)
		return fmt.Sprintf("%d of %d", free, q.Limit)
	}
	c.works = fmt.Sprintf("The project has %s security groups and %s rules left. A NetworkPolicy needs about %d and %d; "+
		"the controller's --dry-run counts what a cluster's need.",
		left("security_group", groupsPerPolicy), left("security_group_rule", rulesPerPolicy), groupsPerPolicy, rulesPerPolicy)
	c.status, c.fails = Limited, fmt.Sprintf("%s That is room for about %d more policies, and pods under further ones wait. "+
		"Raise the quotas security_group and security_group_rule.", c.works, room)
	e.record(c, room >= fewPolicies, nil)
	return nil
}
