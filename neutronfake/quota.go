package neutronfake

import (
	"maps"
	"math"
	"net/http"
	"slices"
)

const unlimited = -1

var stockQuotas = map[string]int{
	"network": 100, "subnet": 100, "subnetpool": unlimited, "port": 500, "router": 10, "floatingip": 50,
	"rbac_policy": 10, "security_group": 10, "security_group_rule": 100, "trunk": unlimited,
}

func (st *state) defaultLimit(resource string) int {
	if limit, ok := stockQuotas[resource]; ok && st.stockQuotas {
		return limit
	}
	return unlimited
}

func (st *state) limit(project, resource string) int {
	if limit, ok := st.quotas[project][resource]; ok {
		return limit
	}
	return st.defaultLimit(resource)
}

func (st *state) used(project, resource string) int {
	return map[string]map[string]int{
		"network": st.networks.perProject, "subnet": st.subnets.perProject, "port": st.ports.perProject,
		"security_group": st.groups.perProject, "security_group_rule": st.rules.perProject,
		"floatingip": st.floatingIPs.perProject, "trunk": st.trunks.perProject, "router": st.routers.perProject,
		"subnetpool": st.subnetPools.perProject, "rbac_policy": st.grants.perProject,
	}[resource][project]
}

func (st *state) checkQuota(project, resource string, more int) error {
	if limit := st.limit(project, resource); limit >= 0 && st.used(project, resource)+more > limit {
		return conflict("OverQuota", "Quota exceeded for resources: ['%s'].", resource)
	}
	return nil
}

func (st *state) setQuota(project, resource string, limit int) {
	if st.quotas[project] == nil {
		st.quotas[project] = map[string]int{}
	}
	st.quotas[project][resource] = limit
}

func perResource(value func(resource string) any) object {
	o := object{}
	for resource := range stockQuotas {
		o[resource] = value(resource)
	}
	return o
}

func showQuota(r *request, value func(resource string) any) (reply, error) {
	if !r.isAdmin() && r.id != r.project {
		return reply{}, forbidden("get_quota")
	}
	return jsonReply(http.StatusOK, object{"quota": perResource(value)}), nil
}

// getQuotaProject tells callers whose quota applies to them.
func getQuotaProject(word string) handler {
	return func(_ *state, r *request) (reply, error) {
		return jsonReply(http.StatusOK, object{word: object{word + "_id": r.project}}), nil
	}
}

func getQuota(st *state, r *request) (reply, error) {
	return showQuota(r, func(resource string) any { return st.limit(r.id, resource) })
}

func getDefaultQuota(st *state, r *request) (reply, error) {
	return showQuota(r, func(resource string) any { return st.defaultLimit(resource) })
}

func getQuotaDetails(st *state, r *request) (reply, error) {
	if !r.isAdmin() && r.id != r.project {
		return reply{}, denied("AdminRequired", "Only admin is authorized to access quotas for another tenant.")
	}
	return showQuota(r, func(resource string) any {
		return object{"limit": st.limit(r.id, resource), "used": st.used(r.id, resource), "reserved": 0}
	})
}

func listQuotas(st *state, r *request) (reply, error) {
	if !r.isAdmin() {
		return reply{}, forbidden("get_quota")
	}
	return jsonReply(http.StatusOK, object{"quotas": each(slices.Sorted(maps.Keys(st.quotas)), func(project string) object {
		o := perResource(func(resource string) any { return st.limit(project, resource) })
		o["project_id"], o["tenant_id"] = project, project
		return o
	})}), nil
}

func updateQuota(st *state, r *request) (reply, error) {
	if !r.isAdmin() {
		return reply{}, forbidden("update_quota")
	}
	body, _ := r.body.(object)
	sent, ok := body["quota"].(object)
	if !ok {
		return reply{}, badRequest("Unable to find 'quota' in request body")
	}
	checked := sent["check_limit"] == true || st.offers(since26) && sent["force"] != true
	limits := map[string]int{}
	for _, resource := range slices.Sorted(maps.Keys(sent)) {
		if resource == "force" || resource == "check_limit" {
			continue
		}
		if _, ok := stockQuotas[resource]; !ok {
			return reply{}, badRequest("Unrecognized attribute(s) '%s'", resource)
		}
		limit, err := parameter[int](sent, resource, between(unlimited, math.MaxInt32))
		if err != nil {
			return reply{}, err
		}
		if used := st.used(r.id, resource); checked && limit != unlimited && limit < used {
			return reply{}, badRequest("Quota limit %d for %s must be greater than or equal to already used %d", limit, resource, used)
		}
		limits[resource] = limit
	}
	for resource, limit := range limits {
		st.setQuota(r.id, resource, limit)
	}
	return getQuota(st, r)
}

func deleteQuota(st *state, r *request) (reply, error) {
	if !r.isAdmin() {
		return reply{}, forbidden("delete_quota")
	}
	delete(st.quotas, r.id)
	return noContent, nil
}
