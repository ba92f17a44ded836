# shellcheck shell=bash
# Images of the machine's own programs, and portpool's installation on the lab's cluster.

readonly DEPLOY_TIMEOUT=10m PORTPOOL_IMAGE=localhost/portpool-controller

# load_image NAME ROOT ENTRYPOINT_JSON [COMMAND_JSON]: gives every node an image of one layer, and removes ROOT.
load_image() {
  local n work=$2.image
  mkdir -p "$work"
  tar -C "$2" --owner=0 --group=0 --mtime=@0 --sort=name -cf "$work/layer.tar" .
  jq -n --argjson Entrypoint "$3" --argjson Cmd "${4:-[]}" --arg architecture "$(dpkg --print-architecture)" \
    --arg layer "sha256:$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)" '{$architecture, os: "linux",
      config: {Env: ["PATH=/usr/local/bin:/bin"], $Entrypoint, $Cmd}, rootfs: {type: "layers", diff_ids: [$layer]}}' >"$work/config.json"
  jq -n --arg name "$1" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$work/manifest.json"
  for n in $(node_numbers); do
    tar -C "$work" -c manifest.json config.json layer.tar | on_node "node-$n" ctr -n k8s.io images import - >/dev/null || return
  done
  rm -rf "$2" "$work"
}

# add_busybox ROOT: the applets whose names are still free, and the usual folders.
add_busybox() {
  local applet
  install -d "$1"/{.,bin,etc}
  install -dm 1777 "$1/tmp"
  cp /bin/busybox "$1/bin/"
  for applet in $(busybox --list); do [[ -e $1/bin/$applet ]] || ln -s busybox "$1/bin/$applet"; done
}

# add_libraries ROOT PROGRAM...: a static build would share no cache with any other, and take minutes.
add_libraries() {
  # ldd fails on a static program.
  { ldd "${@:2}" 2>/dev/null || true; } | awk 'NF > 1 && $(NF - 1) ~ /^\// { print $(NF - 1) }' | sort -u |
    (umask 022 && xargs -r cp --parents --dereference -t "$1")
}

# load_busybox NAME ENTRYPOINT_JSON
load_busybox() {
  local root
  root=$(mktemp -dp "$RUN")
  add_busybox "$root"
  load_image "$1" "$root" "$2"
}

# load_programs NAME PROGRAM...: the first is the entry point.
load_programs() {
  local root
  root=$(mktemp -dp "$RUN")
  chmod 755 "$root"
  install -Dt "$root/usr/local/bin" "${@:2}"
  add_libraries "$root" "${@:2}"
  load_image "$1" "$root" "[\"/usr/local/bin/${2##*/}\"]"
}

load_base_images() {
  load_programs localhost/coredns:lab "$LAB_TOOLS/coredns/bin/coredns" &&
    load_busybox localhost/busybox:lab '[]' &&
    load_busybox localhost/pause:lab '["/bin/sleep", "2147483647"]'
}

# Prints a version that changes with the sources, so that the image is built only then.
source_version() (
  cd "$HERE/../.." || exit
  find . \( -path './.*' -o -path ./bin -o -path ./dist -o -path ./site -o -path ./docs -o -path ./examples/lab \) -prune \
    -o -type f ! -name '*_test.go' ! -name '*.md' -print0 | sort -z | xargs -0 sha256sum | sha256sum | sed -E 's/(.{12}).*/lab-\1/'
)

# load_package VERSION: packs as for a release, and gives the nodes the image.
load_package() {
  local n
  IMAGE=$PORTPOOL_IMAGE PATH=$LAB_TOOLS/ko/bin:$PATH "$HERE/../../scripts/package" "$1" "$DATA/packages/$1" || return
  for n in $(node_numbers); do
    on_node "node-$n" ctr -n k8s.io images import --index-name "$PORTPOOL_IMAGE:$1" - <"$DATA/packages/$1/portpool-image.tar" || return
  done
}

# write_site VERSION [SETTING=VALUE | --FLAG]...: what docs/install.md has an operator write.
write_site() {
  local site=$LAB_DIR/site name flags=()
  local -A settings=([CLOUD]=lab-admin [SUBNETS]=$LAB_SUBNET_ID [SECURITY_GROUPS]=$LAB_SG_OPEN_ID)
  for name in "${@:2}"; do
    case $name in
      --*) flags+=("$name") ;;
      [A-Z]*=*) settings[${name%%=*}]=${name#*=} ;;
      *) die "deploy takes SETTING=VALUE and --FLAG=VALUE, not $name" ;;
    esac
  done
  rm -rf "$site"
  mkdir "$site"
  cp "$ETC/clouds.yaml" "$site/"
  tar -C "$site" -xf "$DATA/packages/$1/portpool-manifests.tar.gz"
  cat >"$site/kustomization.yaml" <<END
resources: [deploy/bare-metal]
namespace: portpool-system
secretGenerator:
  - {name: portpool-openstack, files: [clouds.yaml]}
configMapGenerator:
  - name: portpool-settings
    behavior: merge
    literals:
$(for name in "${!settings[@]}"; do jq -rn --arg text "$name=${settings[$name]}" '"      - \($text | @json)"'; done)
END
  ((${#flags[@]} > 0)) || return 0
  cat >>"$site/kustomization.yaml" <<END
patches:
  - target: {kind: Deployment, name: portpool-controller}
    patch: |
      $(jq -cn '[{op: "add", path: "/spec/template/spec/containers/0/args/-", value: $ARGS.positional[]}]' --args -- "${flags[@]}")
END
}

cmd_deploy() {
  local version workload
  need_kubelets
  # shellcheck source=/dev/null
  source "$LAB_DIR/ids"
  command -v go >/dev/null || die "deploy needs Go"
  version=$(source_version)
  say "packing $version; the first build takes some minutes"
  once "package-$version" load_package "$version"
  write_site "$version" "$@"
  kubectl apply -k "$LAB_DIR/site"
  for workload in deployment/portpool-controller daemonset/portpool-node; do
    kubectl -n portpool-system rollout status "$workload" --timeout "$DEPLOY_TIMEOUT"
  done
  kubectl wait nodes --all --for condition=Ready --timeout "$DEPLOY_TIMEOUT"
  kubectl apply -f "$HERE/cluster/coredns.yaml"
  kubectl -n kube-system rollout status deployment/coredns --timeout "$DEPLOY_TIMEOUT"
  say "deployed in ${SECONDS}s"
}

cmd_undeploy() {
  need_kubelets
  [[ -d $LAB_DIR/site ]] || return 0
  kubectl delete -f "$HERE/cluster/coredns.yaml" --ignore-not-found --cascade=foreground
  await kube-apiserver no_records_in kube-system
  KUBECONFIG=$ETC/kubeconfig KUBECACHEDIR=$RUN/kubectl PATH=$KUBE_BIN:$PATH "$LAB_DIR/site/deploy/uninstall" "$LAB_DIR/site"
}

no_records_in() { [[ -z $(kubectl get podports --field-selector "spec.pod.namespace=$1" --output name) ]]; }

cmd_image() { need_kubelets; load_programs "$@"; }
