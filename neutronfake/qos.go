package neutronfake

import (
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
)

const attrQoS = "qos_policy_id"

type qosPolicy struct {
	record
	isDefault bool
	rules     []*qosRule
}

var qosPolicySchema = &schema[*qosPolicy]{
	title: "QosPolicy", one: "policy", path: "qos/policies", missingMsg: "QoS policy %s could not be found.",
	needs: withQoS, writer: manager,
	attributes: withStandard([]attribute[*qosPolicy]{
		{"name", writable | searchable, text, nameOf[*qosPolicy]},
		{"description", writable | filterable, text, descriptionOf[*qosPolicy]},
		{"shared", writable | filterable, boolean, sharedOf[*qosPolicy]},
		{"is_default", writable | filterable, boolean, func(p *qosPolicy) any { return p.isDefault }},
		{"rules", 0, nil, func(p *qosPolicy) any { return each(p.rules, (*qosRule).inPolicy) }},
	}),
}

var qosPolicies = plain(qosPolicySchema, func(st *state) *table[*qosPolicy] { return &st.qosPolicies },
	qosPolicy{}, (*state).setQoSPolicy, (*state).releaseQoSPolicy)

func (st *state) setQoSPolicy(_ caller, p *qosPolicy, f fields) error {
	if st.unshares(&st.qosPolicies.stored(p).record, f) {
		return st.checkUnused(p)
	}
	if other := st.defaultQoS(p.project); assign(f, "is_default", &p.isDefault) && p.isDefault && other != "" && other != p.id {
		return conflict("QoSPolicyDefaultAlreadyExists", "A default QoS policy exists for project %s.", p.project)
	}
	return nil
}

// defaultQoS returns the id of the policy that a project's new networks get, if any.
func (st *state) defaultQoS(project string) string {
	return first(each(st.qosPolicies.filter(func(p *qosPolicy) bool { return p.isDefault && p.project == project }), idOf))
}

type qosUser struct {
	*record
	kind string
}

func (st *state) qosUsers(id string) []qosUser {
	return slices.Concat(usersOf(&st.networks, id), usersOf(&st.ports, id), usersOf(&st.floatingIPs, id))
}

func usersOf[T row](t *table[T], policyID string) []qosUser {
	return each(t.filter(func(r T) bool { return r.meta().qosID == policyID }), func(r T) qosUser { return qosUser{r.meta(), t.one} })
}

func (st *state) checkUnused(p *qosPolicy) error {
	if users := st.qosUsers(p.id); len(users) > 0 {
		return conflict("QosPolicyInUse", "QoS Policy %s is used by %s %s.", p.id, users[0].kind, users[0].id)
	}
	return nil
}

func (st *state) releaseQoSPolicy(p *qosPolicy) error {
	if err := st.checkUnused(p); err != nil {
		return err
	}
	for _, r := range p.rules {
		st.qosRules[r.kind].remove(r)
	}
	return nil
}

func qosOf[T row](r T) any { return orNull(r.meta().qosID) }

// setQoS gives a network, port or floating IP the policy that a request names.
func (st *state) setQoS(c caller, r *record, f fields) error {
	if old := st.qosPolicies.rows[r.qosID]; old != nil && f.has(attrQoS) && f[attrQoS] != old.id && !st.qosPolicies.inScope(c, old) {
		return denied("PolicyRemoveAuthorizationError", "Failed to remove provided policy %s because you are not authorized.", old.id)
	}
	if !assign(f, attrQoS, &r.qosID) || r.qosID == "" {
		return nil
	}
	_, err := st.qosPolicies.find(c, r.qosID)
	return err
}

// A qosRule's settings depend on its kind, and are kept by their names in the API.
type qosRule struct {
	record
	kind     string
	settings object
}

type qosSetting struct {
	name     string
	check    check
	fallback any // nil: it is required
}

var (
	rate         = between(0, math.MaxInt32)
	qosDirection = qosSetting{"direction", oneOf("ingress", "egress"), "egress"}
	dscpMark     = oneOfNumbers(0, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 46, 48, 56)

	// qosKinds are the kinds of rule that OVN supports.
	qosKinds = map[string][]qosSetting{
		"bandwidth_limit":   {{"max_kbps", rate, nil}, {"max_burst_kbps", rate, 0}, qosDirection},
		"minimum_bandwidth": {{"min_kbps", rate, nil}, qosDirection},
		"dscp_marking":      {{"dscp_mark", dscpMark, nil}},
	}
	qosRuleSchemas = newQoSRuleSchemas()
)

func newQoSRuleSchemas() map[string]*schema[*qosRule] {
	schemas := map[string]*schema[*qosRule]{}
	for kind, settings := range qosKinds {
		schemas[kind] = &schema[*qosRule]{
			title: "QosRule", one: kind + "_rule", path: "qos/policies/{}/" + kind + "_rules",
			missingMsg: "QoS rule %s for policy {parent} could not be found.", needs: withQoS, writer: manager,
			alsoReads: func(c caller, r *qosRule) bool {
				return c.features.cover(before26) && r.parent.grantedTo(c.project, accessShared)
			},
			attributes: withID(each(settings, func(s qosSetting) attribute[*qosRule] {
				a := attribute[*qosRule]{s.name, writable | searchable, s.check, func(r *qosRule) any { return r.settings[s.name] }}
				if s.fallback == nil {
					a.flags |= required
				}
				return a
			})),
		}
	}
	return schemas
}

func qosRules(kind string) resource[*qosRule] {
	return plain(qosRuleSchemas[kind], func(st *state) *table[*qosRule] { return st.qosRules[kind] },
		qosRule{kind: kind}, (*state).setQoSRule, func(st *state, r *qosRule) error {
			p := st.qosPolicies.rows[r.parent.id]
			p.rules = without(p.rules, r)
			st.touch(&p.record)
			return nil
		}).under(qosPolicies.findRecord)
}

func (r *qosRule) inPolicy() object {
	shown := object{"id": r.id, attrQoS: r.parent.id, "type": r.kind}
	maps.Copy(shown, r.settings)
	return shown
}

func (st *state) setQoSRule(_ caller, r *qosRule, f fields) error {
	old := r.settings
	r.settings = object{}
	for _, s := range qosKinds[r.kind] {
		r.settings[s.name] = first(without([]any{f[s.name], old[s.name], s.fallback}, nil))
	}
	p := st.qosPolicies.rows[r.parent.id]
	for _, other := range p.rules {
		if err := r.checkAgainst(other); err != nil {
			return err
		}
	}
	if old == nil {
		p.rules = append(p.rules, r)
	}
	st.touch(&p.record)
	return nil
}

func (r *qosRule) checkAgainst(other *qosRule) error {
	if other.id == r.id || other.settings["direction"] != r.settings["direction"] {
		return nil
	}
	if other.kind == r.kind {
		return conflict("QoSRulesConflict", "Rule %s conflicts with rule %s which already exists in QoS Policy %s.", r.kind, other.id, r.parent.id)
	}
	// What is left is a limit and a minimum.
	own, others := r.kbps(), other.kbps()
	if strings.HasPrefix(r.kind, "minimum") == (own > others) && own != others {
		return conflict("QoSRuleParameterConflict", "Unable to add the rule with value %d to the policy %s as the existing "+
			"rule of type %s has value %d.", own, r.parent.id, other.kind, others)
	}
	return nil
}

func (r *qosRule) kbps() int {
	kbps, _ := r.settings[qosKinds[r.kind][0].name].(int)
	return kbps
}

func listQoSRuleTypes(*state, *request) (reply, error) {
	types := each(slices.Sorted(maps.Keys(qosKinds)), func(kind string) object { return object{"type": kind} })
	return jsonReply(http.StatusOK, object{"rule_types": types}), nil
}
