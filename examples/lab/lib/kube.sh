# shellcheck shell=bash
# The optional Kubernetes API: etcd and kube-apiserver.

# A lab with kubelets has a control plane of its own instead.
with_kube() { ! with_kubelets && { [[ $LAB_KUBE == yes ]] || { [[ $LAB_KUBE == auto ]] && kube_installed; }; }; }

kubectl() { "$KUBE_BIN/kubectl" --kubeconfig "$ETC/kubeconfig" --cache-dir "$RUN/kubectl" "$@"; }

init_kube() {
  mkdir -p "$DATA/kube" &&
    echo "$LAB_PASSWORD,admin,admin,system:masters" >"$DATA/kube/tokens.csv" &&
    openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=lab \
      -addext "subjectAltName=IP:$LAB_ADDR" -keyout "$DATA/kube/tls.key" -out "$DATA/kube/tls.crt"
}

start_kube() {
  local client=http://$LAB_ADDR:$ETCD_PORT peer=http://$LAB_ADDR:$ETCD_PEER_PORT dir=$DATA/kube
  once kube-init init_kube
  start etcd "$KUBE_BIN/etcd" --data-dir "$DATA/etcd" --initial-cluster "default=$peer" \
    --listen-client-urls "$client" --advertise-client-urls "$client" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer"
  await etcd http "$client/health"
  # The endpoint reconciler rejects loopback. ServiceAccount admission would
  # reject every pod, as no controller manager creates the default account.
  # The watch cache and list cost estimates need progress reports that etcd 3.4.16
  # lacks: watches without a resourceVersion fail, and shutdown hangs.
  start kube-apiserver "$KUBE_BIN/kube-apiserver" --etcd-servers "$client" \
    --bind-address "$LAB_ADDR" --advertise-address "$LAB_ADDR" --secure-port "$KUBE_PORT" \
    --tls-cert-file "$dir/tls.crt" --tls-private-key-file "$dir/tls.key" \
    --token-auth-file "$dir/tokens.csv" --authorization-mode RBAC \
    --service-account-issuer "$KUBE_URL" --service-account-key-file "$dir/tls.key" \
    --service-account-signing-key-file "$dir/tls.key" --service-cluster-ip-range 10.96.0.0/24 \
    --endpoint-reconciler-type none --disable-admission-plugins ServiceAccount \
    --watch-cache=false --feature-gates SizeBasedListCostEstimate=false
}
