# shellcheck shell=bash
# The control plane of a lab with kubelets. It has a namespace on the nodes'
# underlay, since they must reach it and it them.

readonly CONTROL_ADDRESS=$UNDERLAY.254 SERVICE_CIDR=10.96.0.0/24 SERVICE_CIDR6=fd96::/112
# Keeps the caller's proxy settings from daemons and pods.
readonly CLEAN_ENV=(env -i PATH=/usr/sbin:/usr/bin HOME=/root)

# certify NAME SUBJECT [OPENSSL ARGUMENTS]: the lab's certificate is the cluster's CA.
certify() {
  local dir=$DATA/kube
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj "$2" \
    -CA "$dir/tls.crt" -CAkey "$dir/tls.key" -addext basicConstraints=CA:FALSE "${@:3}" \
    -keyout "$dir/$1.key" -out "$dir/$1.crt"
}

# enrol NAME SUBJECT: writes NAME.conf, a kubeconfig that needs no other file.
enrol() {
  local dir=$DATA/kube
  certify "$@" && jq -n --arg server "https://$CONTROL_ADDRESS:$KUBE_PORT" \
    --rawfile ca "$dir/tls.crt" --rawfile cert "$dir/$1.crt" --rawfile key "$dir/$1.key" '{
      apiVersion: "v1", kind: "Config", "current-context": "lab",
      clusters: [{name: "lab", cluster: {$server, "certificate-authority-data": $ca | @base64}}],
      users: [{name: "lab", user: {"client-certificate-data": $cert | @base64, "client-key-data": $key | @base64}}],
      contexts: [{name: "lab", context: {cluster: "lab", user: "lab"}}]}' >"$dir/$1.conf"
}

init_control_plane() {
  local n
  init_kube &&
    certify apiserver /CN=kube-apiserver -addext \
      "subjectAltName=IP:$LAB_ADDR,IP:$CONTROL_ADDRESS,IP:${SERVICE_CIDR%.*}.1,DNS:kubernetes.default.svc,DNS:kubernetes.default" &&
    enrol admin /O=system:masters/CN=admin && enrol kube-proxy /CN=system:kube-proxy || return
  for n in $(node_numbers); do enrol "node-$n" "/O=system:nodes/CN=system:node:node-$n" || return; done
}

wire_control_plane() {
  has_netns "$NS-control" || ip netns add "$NS-control"
  has_link "$NS-control" eth0 || veth "$NS-control" eth0 "$NS-underlay" control
  ip -n "$NS-underlay" link set control master fabric
  ip -n "$NS-control" addr replace "$CONTROL_ADDRESS/24" dev eth0
  ip -n "$NS-control" addr replace "$UNDERLAY6:254/64" dev eth0 nodad
  ip -n "$NS-control" link set lo up
  # The API server runs on no node, so it needs a way to pods and Services.
  ip -n "$NS-control" route replace 10.0.0.0/8 via "$UNDERLAY.1"
}

# start_in_control NAME ARGUMENTS...
start_in_control() { start "$1" ip netns exec "$NS-control" "${CLEAN_ENV[@]}" "$KUBE_BIN/$1" "${@:2}"; }

# A socket file is how a connection gets from one network namespace to another.
relay_from() { echo "UNIX-LISTEN:$RUN/$1.relay,fork,unlink-early,backlog=128"; }
relay_to() { echo "TCP-LISTEN:$2,bind=$LAB_ADDR,fork,reuseaddr,backlog=128,nodelay UNIX-CONNECT:$RUN/$1.relay"; }

start_control_plane() {
  local dir=$DATA/kube etcd=http://127.0.0.1:2379
  once control-plane-init init_control_plane
  wire_control_plane
  start_in_control etcd --data-dir "$DATA/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd"
  # start_kube says why the last two flags are needed.
  start_in_control kube-apiserver --etcd-servers "$etcd" --allow-privileged \
    --bind-address "$CONTROL_ADDRESS" --advertise-address "$CONTROL_ADDRESS" --secure-port "$KUBE_PORT" \
    --tls-cert-file "$dir/apiserver.crt" --tls-private-key-file "$dir/apiserver.key" \
    --client-ca-file "$dir/tls.crt" --token-auth-file "$dir/tokens.csv" \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --admission-control-config-file "$HERE/cluster/admission.yaml" \
    --kubelet-client-certificate "$dir/admin.crt" --kubelet-client-key "$dir/admin.key" \
    --kubelet-preferred-address-types InternalIP --service-cluster-ip-range "$SERVICE_CIDR,$SERVICE_CIDR6" \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$dir/apiserver.crt" \
    --service-account-signing-key-file "$dir/apiserver.key" \
    --watch-cache=false --feature-gates SizeBasedListCostEstimate=false
  start kube-socket ip netns exec "$NS-control" socat "$(relay_from kube)" "TCP:$CONTROL_ADDRESS:$KUBE_PORT,nodelay"
  # shellcheck disable=SC2046 # two arguments
  start kube-relay socat $(relay_to kube "$KUBE_PORT")
  await kube-apiserver kubectl get --raw /readyz
  # On a busy machine a kubelet can be late by more than the default grace period.
  start_in_control kube-controller-manager --kubeconfig "$dir/admin.conf" --leader-elect=false --secure-port 0 \
    --root-ca-file "$dir/tls.crt" --service-account-private-key-file "$dir/apiserver.key" \
    --node-monitor-grace-period 5m --flex-volume-plugin-dir "$dir/flexvolume"
  start_in_control kube-scheduler --kubeconfig "$dir/admin.conf" --leader-elect=false --secure-port 0
}

control_plane_daemons() { printf '%s\n' etcd kube-{apiserver,socket,relay,controller-manager,scheduler}; }
