# shellcheck shell=bash
# With LAB_KUBELET=yes each host is also a Kubernetes node. To its network namespace
# come mount, pid, UTS, IPC and cgroup namespaces, in which node-init runs the rest.

readonly KUBELET_PACKAGES=(containerd runc containernetworking-plugins busybox-static conntrack iptables socat)
readonly CGROUP_CONTROLLERS=(cpu cpuacct cpuset memory devices freezer blkio pids systemd)

with_kubelets() { [[ $LAB_KUBELET == yes ]]; }

kubelets_installed() {
  kube_installed && [[ -x $LAB_TOOLS/coredns/bin/coredns && -x $LAB_TOOLS/ko/bin/ko ]] && debs_installed / "${KUBELET_PACKAGES[@]}"
}

install_kubelets() {
  install_debs "${KUBELET_PACKAGES[@]}"
  kube_installed || install_kube
  [[ -x $LAB_TOOLS/coredns/bin/coredns ]] || micromamba create -qy -p "$LAB_TOOLS/coredns" -c conda-forge coredns
  [[ -x $LAB_TOOLS/ko/bin/ko ]] || micromamba create -qy -p "$LAB_TOOLS/ko" -c conda-forge ko crane
}

check_kubelets_can_start() {
  kubelets_installed || die "run 'LAB_KUBELET=yes lab install' first"
  [[ -e /sys/fs/cgroup/cpu/tasks ]] || die "LAB_KUBELET=yes needs cgroup v1: boot with systemd.unified_cgroup_hierarchy=0"
  require_free_port kube-relay "$KUBE_PORT"
}

need_kubelets() {
  need_root
  need_lab
  with_kubelets || die "the lab in $LAB_DIR has no kubelets; start another with LAB_KUBELET=yes"
}

need_node() {
  need_kubelets
  if ! [[ $1 =~ ^node-[0-9]+$ ]] || ! running "$1-init"; then die "no running node is called $1"; fi
}

kubelet_daemons() {
  local n
  control_plane_daemons
  printf '%s\n' {keystone,neutron}-socket
  for n in $(node_numbers); do printf '%s\n' "node-$n-"{keystone,neutron,init}; done
}

# Keystone's catalog names LAB_ADDR, so each node has that address on its own loopback.
# relay_cloud NAME PORT
relay_cloud() {
  local n
  start "$1-socket" socat "$(relay_from "$1")" "TCP:$LAB_ADDR:$2,nodelay"
  for n in $(node_numbers); do
    # shellcheck disable=SC2046 # two arguments
    start "node-$n-$1" ip netns exec "$NS-node-$n" socat $(relay_to "$1" "$2")
  done
}

# furnish_node NODE: its own part of the file system, which outlasts a reboot.
furnish_node() {
  local disk=$DATA/$1
  mkdir -p "$disk"/{lib,log,work,opt/{kube,cni/bin},etc/{cni/net.d,containerd,kubernetes}}
  cp /usr/lib/cni/loopback "$disk/opt/cni/bin/"
  cp "$HERE/cluster/containerd.toml" "$disk/etc/containerd/config.toml"
  cp "$HERE"/cluster/kube{let,-proxy}.yaml "$DATA/kube/kube-proxy.conf" "$disk/etc/kubernetes/"
  cp "$DATA/kube/$1.conf" "$disk/etc/kubernetes/kubelet.conf"
  cp "$DATA/kube/tls.crt" "$disk/etc/kubernetes/ca.crt"
  : >"$disk/etc/resolv.conf"
  echo '127.0.0.1 localhost' >"$disk/etc/hosts"
}

# Prints a node's new cgroups. They are children of ours, so that the caller's limits still hold.
add_cgroups() {
  local controller parent dir
  for controller in "${CGROUP_CONTROLLERS[@]}"; do
    parent=$(awk -F: -v name="$controller" '$2 ~ "(^|[,=])" name "(,|$)" { print $3 }' /proc/self/cgroup)
    dir=$(realpath "/sys/fs/cgroup/$controller$parent")/$NS-$1
    mkdir -p "$dir"
    if [[ $controller == cpuset ]]; then
      cp "$dir"/../cpuset.{cpus,mems} "$dir/"
      echo 1 >"$dir/cgroup.clone_children"
    fi
    mkdir -p "$dir/init"
    echo "$dir"
  done
}

node_init_pid() { pgrep --parent "$(pid_of "$1-init")"; }

# on_node NODE COMMAND...: joins its cgroups first, or the command would see paths such as /../..
on_node() (
  while read -r dir; do echo "$BASHPID" >"$dir/init/cgroup.procs"; done <"$RUN/$1.cgroups"
  exec nsenter --target "$(node_init_pid "$1")" --mount --uts --ipc --net --pid --cgroup "${CLEAN_ENV[@]}" "${@:2}"
)

boot_node() {
  local node=node-$1
  running "$node-init" && return
  halt_node "$node"
  furnish_node "$node"
  add_cgroups "$node" >"$RUN/$node.cgroups"
  ip -n "$NS-$node" link set lo up
  ip netns exec "$NS-$node" sysctl -qw net.ipv6.conf.br-underlay.disable_ipv6=0
  ip -n "$NS-$node" addr replace "$UNDERLAY6:$1/64" dev br-underlay nodad
  # A node has no default route, and kube-proxy's rules see only packets that have some route.
  ip -n "$NS-$node" route replace "$SERVICE_CIDR" dev br-underlay
  ip -n "$NS-$node" route replace "$SERVICE_CIDR6" dev br-underlay
  # shellcheck disable=SC2016
  start "$node-init" bash -c 'while read -r dir; do echo $$ >"$dir/cgroup.procs"; done <"$0"; exec "$@"' "$RUN/$node.cgroups" \
    nsenter --net="/run/netns/$NS-$node" "${CLEAN_ENV[@]}" \
    unshare --mount --propagation private --uts --ipc --cgroup --pid --fork --kill-child \
    "$HERE/lib/node-init" "$node" "$UNDERLAY.$1,$UNDERLAY6:$1" "$DATA/$node" "$RUN/$node" "$KUBE_BIN"
  await "$node-init" test -e "$RUN/$node/booted"
  await "$node-init" on_node "$node" ctr version
}

# Like pulling the plug: pid 1 takes every container with it, and their mounts go with the namespace.
halt_node() {
  local dir deadline=$((SECONDS + 60))
  if running "$1-init"; then kill -KILL "$(node_init_pid "$1")"; fi
  rm -f "$RUN/$1/booted"
  [[ -f $RUN/$1.cgroups ]] || return 0
  while read -r dir; do
    while [[ -d $dir ]] && ! find "$dir" -depth -type d -delete 2>/dev/null; do
      ((SECONDS < deadline)) || die "cannot remove $dir"
      sleep 0.2
    done
  done <"$RUN/$1.cgroups"
  stop "$1-init"
  rm "$RUN/$1.cgroups"
}

start_kubelets() {
  local n
  start_control_plane
  for n in $(node_numbers); do boot_node "$n"; done
  relay_cloud keystone "$KEYSTONE_PORT"
  relay_cloud neutron "$NEUTRON_PORT"
  once base-images load_base_images
  for n in $(node_numbers); do await "node-$n-init" kubectl get node "node-$n"; done
}

halt_nodes() {
  local n
  for n in $(node_numbers); do halt_node "node-$n"; done
}

cmd_kubectl() {
  need_lab
  with_kube || with_kubelets || die "the lab in $LAB_DIR has no Kubernetes API"
  # With exec, a signal reaches a kubectl that waits, such as port-forward.
  KUBECONFIG=$ETC/kubeconfig KUBECACHEDIR=$RUN/kubectl exec "$KUBE_BIN/kubectl" "$@"
}

cmd_on() { need_node "$1"; on_node "$@"; }

# The host's network namespace and switch live on, so what a reboot would clear there is cleared by hand.
cmd_reboot() {
  local link family
  need_node "$1"
  halt_node "$1"
  for link in $(ip -n "$NS-$1" -json link | jq -r '.[].ifname | select(test("^(pp|cni)"))'); do
    ip -n "$NS-$1" link del "$link" 2>/dev/null || true # a pod's goes with its namespace
  done
  for family in -4 -6; do ip "$family" -n "$NS-$1" rule flush protocol 112; done
  ip netns exec "$NS-$1" nft flush ruleset
  ip netns exec "$NS-$1" conntrack --flush 2>/dev/null
  boot_node "${1#node-}"
}
