# shellcheck shell=bash
# Starts a fake or finds the lab, and gives a suite a project and an external network there.

lab_extensions() {
  printf floating-ip-port-forwarding
  ((RELEASE == 21)) || printf ,qos,dns-integration,tag-ports-during-bulk-creation,port-trusted-vif
}

start_fake() {
  local yaml=$OUT/clouds.yaml
  : >"$yaml"
  "$OUT/neutronfake" --release "$RELEASE" --stock-quotas --extension "$(lab_extensions)" >"$yaml" &
  FAKE_PID=$!
  trap 'kill "$FAKE_PID"' EXIT
  until grep -q auth_url "$yaml"; do
    kill -0 "$FAKE_PID" || die "the fake did not start"
    sleep 0.1
  done
  KEYSTONE=$(sed -n 's/.*auth_url: "\(.*\)"/\1/p' "$yaml" | sed -n 1p)
  NEUTRON=${KEYSTONE%/v3}/networking PASSWORD=neutronfake
  prepare_cloud
}

use_lab() {
  KEYSTONE=${LAB_KEYSTONE_URL:?run \`lab env\` first} NEUTRON=$LAB_NEUTRON_URL PASSWORD=$LAB_PASSWORD
  [[ $KEYSTONE == http://127.* && $NEUTRON == http://127.* ]] || die "the lab must be on loopback"
  prepare_cloud
  trap remove_project EXIT
}

# remove_project also removes what the suite left in it.
remove_project() {
  local collection id
  log_in
  for collection in floatingips trunks routers ports networks subnetpools address-scopes security-groups address-groups; do
    for id in $(api GET "$NEUTRON/v2.0/$collection?project_id=$PROJECT_ID" | jq -r '.[][].id'); do
      api DELETE "$NEUTRON/v2.0/$collection/$id" || echo "run: left on the lab: $collection/$id" >&2
    done
  done
  api DELETE "$KEYSTONE/projects/$PROJECT_ID"
}

# api METHOD URL [BODY]
api() { curl -fsS -X "$1" "$2" -H "X-Auth-Token: $TOKEN" -H 'Content-Type: application/json' ${3:+-d "$3"}; }

log_in() {
  TOKEN=$(jq -n --arg password "$PASSWORD" '{id: "default"} as $domain | {auth: {
      identity: {methods: ["password"], password: {user: {name: "admin", $domain, $password}}},
      scope: {project: {name: "admin", $domain}}}}' |
    curl -fsS -o /dev/null -w '%header{x-subject-token}' -H 'Content-Type: application/json' -d @- "$KEYSTONE/auth/tokens")
}

prepare_cloud() {
  local user role name
  # No setting of the caller's may point a suite at another cloud.
  for name in "${!OS_@}"; do unset "$name"; done
  log_in
  PROJECT=conformance-$RANDOM
  PROJECT_ID=$(api POST "$KEYSTONE/projects" "{\"project\": {\"name\": \"$PROJECT\", \"domain_id\": \"default\"}}" | jq -r .project.id)
  user=$(api GET "$KEYSTONE/users?name=admin" | jq -r '.users[0].id')
  role=$(api GET "$KEYSTONE/roles?name=admin" | jq -r '.roles[0].id')
  api PUT "$KEYSTONE/projects/$PROJECT_ID/users/$user/roles/$role"
  PUBLIC_ID=$(api POST "$NEUTRON/v2.0/networks" \
    "{\"network\": {\"name\": \"$PROJECT\", \"project_id\": \"$PROJECT_ID\", \"router:external\": true}}" | jq -r .network.id)
  api POST "$NEUTRON/v2.0/subnets" \
    "{\"subnet\": {\"network_id\": \"$PUBLIC_ID\", \"cidr\": \"203.0.113.0/24\", \"ip_version\": 4, \"project_id\": \"$PROJECT_ID\"}}" >/dev/null
  export OS_AUTH_URL=$KEYSTONE OS_USERNAME=admin OS_PASSWORD=$PASSWORD OS_PROJECT_NAME=$PROJECT OS_DOMAIN_ID=default \
    OS_REGION_NAME=RegionOne
}
