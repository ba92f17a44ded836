# shellcheck shell=bash
# Each suite has fetch_NAME, list_NAME, and run_NAME LOG, which prints the tests that passed.

readonly GOPHERCLOUD=github.com/gophercloud/gophercloud/v2/internal/acceptance/openstack/networking/v2
readonly GOPHERCLOUD_PACKAGES=(
  "$GOPHERCLOUD" "$GOPHERCLOUD"/extensions
  "$GOPHERCLOUD"/extensions/{layer3,mtu,networkipavailabilities,portsbinding,quotas,rbacpolicies,segments,subnetpools,trunks,trunk_details}
)

# The version is the one in go.mod, and the tests run in its own module.
fetch_gophercloud() {
  GOPHERCLOUD_DIR=$(go -C "$HERE" mod download -json github.com/gophercloud/gophercloud/v2 | jq -r .Dir)
}

test_gophercloud() { go -C "$GOPHERCLOUD_DIR" test -json -vet off -p 1 -count 1 -tags acceptance,fixtures "$@" "${GOPHERCLOUD_PACKAGES[@]}"; }

list_gophercloud() { test_gophercloud -list . | jq -r '.Output // empty | select(startswith("Test")) | rtrimstr("\n")'; }

run_gophercloud() {
  # It insists on settings for services that these tests do not use.
  OS_IMAGE_ID=none OS_FLAVOR_ID=1 OS_FLAVOR_ID_RESIZE=2 OS_NETWORK_ID=none OS_SUBNET_ID=none OS_NETWORK_NAME=none \
    OS_POOL_NAME=$PROJECT OS_EXTGW_ID=$PUBLIC_ID OS_BRANCH=master \
    test_gophercloud -timeout 1h >"$1" || true
  jq -r 'select(.Action == "pass") | .Test // empty' "$1"
}

readonly TEMPEST_MODULES=(
  tempest.api.network.test_{networks,networks_negative,ports,allowed_address_pair,dhcp_ipv6,extra_dhcp_options,tags}
  tempest.api.network.test_security_groups{,_negative}
  tempest.api.network.admin.test_{ports,quotas,negative_quotas,external_network_extension,external_networks_negative}
  neutron_tempest_plugin.api.test_{networks,ports,security_groups,trunk}{,_negative}
  neutron_tempest_plugin.api.test_{subnets,dhcp_ipv6,extra_dhcp_options,trunk_details}
  neutron_tempest_plugin.api.admin.test_{networks,ports,quotas,quotas_negative,security_groups,tag}
)

# Debian's packages are for Debian's Python.
python() { (cd "$OUT" && TEMPEST_CONFIG_DIR=$OUT /usr/bin/python3 "$@"); }

fetch_tempest() {
  python -c 'import tempest, neutron_tempest_plugin' 2>/dev/null ||
    apt-get -qq -o DPkg::Lock::Timeout=600 install --no-install-recommends python3-tempest neutron-tempest-plugin >"$OUT/apt.log"
}

# configure_tempest [LINE OF THE SECTION auth]
configure_tempest() {
  cat >"$OUT/tempest.conf" <<END
[DEFAULT]
log_file = $OUT/tempest-requests.log
[oslo_concurrency]
lock_path = $(mktemp -d -p "$OUT")
[auth]
admin_username = admin
admin_password = $PASSWORD
admin_project_name = admin
admin_domain_name = Default
${1:-}
[identity]
uri_v3 = $KEYSTONE
[identity-feature-enabled]
api_v2 = false
[service_available]
neutron = true
nova = false
glance = false
cinder = false
swift = false
[network]
public_network_id = $PUBLIC_ID
[network-feature-enabled]
ipv6_subnet_attributes = true
port_security = true
api_extensions = $(api GET "$NEUTRON/v2.0/extensions" | jq -r '[.extensions[].alias] | join(",")')
[neutron_plugin_options]
available_type_drivers = geneve,vlan,flat
provider_vlans = physnet-1
END
}

list_tempest() {
  configure_tempest
  python "$HERE/run_tempest.py" --list "${TEMPEST_MODULES[@]}"
}

run_tempest() {
  configure_tempest "${2:-}"
  python "$HERE/run_tempest.py" "${TEMPEST_MODULES[@]}" 2>"$1"
}

run_tempest_stock() {
  jq -n --arg password "$PASSWORD" '[
    {username: "admin", project_name: "admin", types: ["admin"]},
    {username: "member", project_name: "fake"},
    {username: "other", project_name: "other"}] | map(. + {$password})' >"$OUT/accounts.yaml"
  run_tempest "$@" $'use_dynamic_credentials = false\n'"test_accounts_file = $OUT/accounts.yaml"
}

fetch_terraform() {
  [[ -x $TERRAFORM_DIR/bin/terraform ]] ||
    micromamba create -qy -p "$TERRAFORM_DIR" -c conda-forge terraform terraform-provider-openstack=1.31 >&2
}

list_terraform() { printf '%s\n' apply plan destroy; }

run_terraform() {
  local dir
  dir=$(mktemp -d -p "$OUT")
  cp "$HERE/main.tf" "$dir"
  export CHECKPOINT_DISABLE=1 TF_CLI_CONFIG_FILE=/dev/null TF_IN_AUTOMATION=1 TF_VAR_public=$PROJECT
  terraform() { "$TERRAFORM_DIR/bin/terraform" -chdir="$dir" "$@" -no-color; }
  terraform init -plugin-dir "$TERRAFORM_DIR/plugins" &>"$1" || return 0
  if terraform apply -auto-approve &>>"$1"; then echo apply; fi
  if terraform plan -detailed-exitcode &>>"$1"; then echo plan; fi
  if terraform destroy -auto-approve &>>"$1" &&
    api GET "$NEUTRON/v2.0/networks?project_id=$PROJECT_ID&router:external=false" | jq -e '.networks == []' >/dev/null; then echo destroy; fi
}
