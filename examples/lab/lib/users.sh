# shellcheck shell=bash
# The users, one for each set of rights that a controller may be given.

# Each line: the name, the project, and the roles there. The cloud of NAME is lab-NAME.
readonly USERS='admin lab admin
member lab member
manager lab manager member
service lab service member
service-only lab service
outsider outside service'

write_clouds_yaml() {
  local name project
  echo clouds:
  while read -r name project _; do
    cat <<CLOUD
  lab-$name:
    region_name: RegionOne
    identity_api_version: "3"
    auth:
      auth_url: $KEYSTONE_URL
      username: $name
      password: "$LAB_PASSWORD"
      project_name: $project
      user_domain_name: Default
      project_domain_name: Default
CLOUD
  done <<<"$USERS"
} >"$ETC/clouds.yaml"

# The cloud lab-service-only goes to LAB_SERVICE_ONLY_CLOUD, and so on.
export_clouds() {
  local name variable
  while read -r name _; do
    variable=LAB_${name^^}_CLOUD
    exports "${variable//-/_}" "lab-$name"
  done <<<"$USERS"
}

ensure_project() { ensure keystone project "name=$1" "name: \"$1\", domain_id: \"default\""; }

# ensure_user NAME PROJECT ROLE...
ensure_user() {
  local user project name role
  user=$(ensure keystone user "name=$1" "name: \"$1\", domain_id: \"default\", password: \"$LAB_PASSWORD\"")
  project=$(ensure_project "$2")
  for name in "${@:3}"; do
    role=$(ensure keystone role "name=$name" "name: \"$name\"")
    keystone PUT "projects/$project/users/$user/roles/$role"
  done
}

seed_identity() {
  local id user
  login admin
  id=$(ensure keystone service type=network 'name: "neutron", type: "network"')
  ensure keystone endpoint "service_id=$id" \
    "service_id: \"$id\", interface: \"public\", region_id: \"RegionOne\", url: \"$NEUTRON_URL\"" >/dev/null
  while read -ra user; do ensure_user "${user[@]}"; done <<<"$USERS"
  id=$(ensure_project lab)
  remember LAB_PROJECT_ID "$id"
  login lab
}
