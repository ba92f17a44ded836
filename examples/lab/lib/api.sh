# shellcheck shell=bash
# Calls to Keystone and Neutron as admin.

http() { curl -qsS --fail-with-body --max-time 300 -H 'Content-Type: application/json' "$@"; }

# login PROJECT: keeps an admin token for the calls below.
login() {
  local body
  body=$(jq -n --arg password "$LAB_PASSWORD" --arg project "$1" '{id: "default"} as $domain |
    {auth: {identity: {methods: ["password"], password: {user: {name: "admin", $domain, $password}}},
            scope: {project: {name: $project, $domain}}}}')
  TOKEN=$(http -o /dev/null -w '%header{x-subject-token}' -d "$body" "$KEYSTONE_URL/auth/tokens")
}

call() { http -X "$2" -H "X-Auth-Token: $TOKEN" ${4:+-d "$4"} "$1/$3"; }
keystone() { call "$KEYSTONE_URL" "$@"; }
neutron() { call "$NEUTRON_URL/v2.0" "$@"; }

# ensure SERVICE KIND QUERY FIELDS: prints the id of the first match, creating
# one if there is none. FIELDS is the inside of a jq object.
ensure() {
  local service=$1 kind=$2 path=${2//_/-}s id reply
  id=$("$service" GET "$path?$3" | jq -r ".${kind}s[0].id // empty")
  if [[ -z $id ]]; then
    reply=$("$service" POST "$path" "$(jq -n "{$kind: {$4}}")") || die "cannot create $kind: $reply"
    id=$(jq -r ".$kind.id" <<<"$reply")
  fi
  echo "$id"
}
