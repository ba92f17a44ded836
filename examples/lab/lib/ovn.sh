# shellcheck shell=bash
# The OVN backend: its databases, northd, and a controller on each node.

with_ovn() { [[ $LAB_BACKEND == ovn ]]; }

sbctl() { "${IN_RELEASE[@]}" ovn-sbctl --timeout=60 --db="unix:$RUN/sb.sock" "$@"; }

start_ovn() {
  local db n
  for db in nb sb; do
    start_ovsdb "$db" "/usr/share/ovn/ovn-$db.ovsschema" "$DATA/$db.db" "$RUN/$db.sock"
  done
  start northd "${IN_RELEASE[@]}" ovn-northd --ovnnb-db="unix:$RUN/nb.sock" --ovnsb-db="unix:$RUN/sb.sock" \
    --unixctl="$RUN/northd.ctl" -vsyslog:off
  for n in $(node_numbers); do start_ovn_controller "$n"; done
  for n in $(node_numbers); do
    await "node-$n-controller" sbctl list Chassis "node-$n"
    if [[ $LAB_RELEASE == 21 ]]; then publish_bridge_mapping "$n"; fi
  done
}

start_ovn_controller() {
  local node=node-$1 mapping
  mapping=$(bridge_mapping "$1")
  vsctl "$node" set Open_vSwitch . \
    external_ids:ovn-remote="unix:$RUN/sb.sock" \
    external_ids:ovn-encap-type=geneve external_ids:ovn-encap-ip="$UNDERLAY.$1" \
    external_ids:ovn-bridge-datapath-type=netdev \
    ${mapping:+"external_ids:ovn-bridge-mappings=$mapping"}
  start_on_node "$1" controller ovn-controller "unix:$RUN/$node/db.sock" --pidfile -vsyslog:off
}

# OVN 23.03 publishes a chassis's bridge mappings in other_config, while Neutron
# 21.0 reads external_ids. Without this copy no host would reach any segment.
publish_bridge_mapping() {
  local mapping
  mapping=$(bridge_mapping "$1")
  [[ -z $mapping ]] || sbctl set Chassis "node-$1" "external_ids:ovn-bridge-mappings=\"$mapping\""
}
