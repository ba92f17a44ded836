# shellcheck shell=bash
# Kubernetes' own network tests. They are built from its Go module, outside the repository.

readonly E2E_MINOR=37.2
readonly E2E_DIR=${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/portpool/e2e-1.$E2E_MINOR
# What the tests run in their pods, beside BusyBox.
readonly E2E_PACKAGES=(curl netcat-openbsd bind9-dnsutils) E2E_PROGRAMS=(bash curl nc dig nslookup getent)

# The module's own go.mod points to folders of its repository, so each of those is named by version instead.
write_e2e_module() {
  local go_mod
  rm -f go.mod go.sum
  go mod init e2e
  # The controller's versions, so that the two share what they compile.
  go mod edit -json "$HERE/../controller/go.mod" |
    jq -r '.Require[] | select(.Version != "v0.0.0") | "-require=\(.Path)@\(.Version)", "-replace=\(.Path)=\(.Path)@\(.Version)"' |
    xargs go mod edit
  go_mod=$(go list -mod=mod -m -f '{{.GoMod}}' "k8s.io/kubernetes@v1.$E2E_MINOR")
  go mod edit -json "$go_mod" | jq -r --arg version "v0.$E2E_MINOR" '.Replace[].Old.Path | "-replace=\(.)=\(.)@\($version)"' |
    xargs go mod edit -require="k8s.io/kubernetes@v1.$E2E_MINOR" -tool=github.com/onsi/ginkgo/v2/ginkgo
  go mod tidy
}

build_e2e() (
  local sources
  sources=$(cat "$HERE"/e2e/*.txt | sha256sum)
  mkdir -p "$E2E_DIR"/{agnhost,suite,bin}
  cd "$E2E_DIR" || exit
  [[ -f built && $(<built) == "$sources" ]] && return
  say "building Kubernetes' tests in $E2E_DIR, which takes some ten minutes"
  export GOFLAGS='' GOWORK=off
  cp "$HERE/e2e/agnhost.go.txt" agnhost/main.go
  cp "$HERE/e2e/suite_test.go.txt" suite/suite_test.go
  write_e2e_module
  go build -o bin/ ./agnhost tool
  go test -c -vet=off -gcflags='k8s.io/kubernetes/...=-N -l' -ldflags=-w -o bin/suite.test ./suite
  cp -f "$(go list -m -f '{{.Dir}}' k8s.io/kubernetes)"/test/images/agnhost/porter/localhost.{crt,key} bin/
  echo "$sources" >built
)

# load_e2e_image NAME ENTRYPOINT_JSON COMMAND_JSON: all of the tests' images have the same files.
load_e2e_image() {
  local root programs
  root=$(mktemp -dp "$RUN")
  readarray -t programs < <(command -v "${E2E_PROGRAMS[@]}")
  install -Dt "$root/bin" "${programs[@]}"
  install -m 755 "$E2E_DIR"/bin/{agnhost,localhost.crt,localhost.key} "$root"
  ln -s /agnhost "$root/bin/"
  ln -s bash "$root/bin/sh" # BusyBox's shell would prefer its own nc
  install -d "$root/uploads"
  add_busybox "$root"
  add_libraries "$root" "$root/agnhost" "${programs[@]}"
  load_image "localhost/$1" "$root" "$2" "$3"
}

# The names are those in test/utils/image/manifest.go of that version.
load_e2e_images() {
  load_e2e_image agnhost:2.66.1 '["/agnhost"]' '["pause"]' &&
    load_e2e_image pause:3.10.2 '["/agnhost", "pause"]' '[]' &&
    load_e2e_image busybox:1.37.0-2 '[]' '["sh"]' &&
    load_e2e_image glibc-dns-testing:2.1.1 '[]' '["sh"]'
}

# cmd_e2e SUITE [GINKGO FLAG]...
cmd_e2e() {
  local choice
  need_kubelets
  case $1 in
    conformance) choice=(--label-filter 'Conformance && sig-network') ;;
    # These allow some 20 s for a policy, which a second test would take from Neutron on a small machine.
    netpol) choice=(--procs 1 --focus-file e2e/network/netpol/ --skip SCTPConnectivity) ;;
    *) die "the suites are conformance and netpol, not $1" ;;
  esac
  command -v go >/dev/null || die "e2e needs Go"
  install_debs "${E2E_PACKAGES[@]}"
  build_e2e
  once "e2e-images-$E2E_MINOR" load_e2e_images
  printf '%s: localhost\n' promoterE2eRegistry gcRegistry dockerLibraryRegistry >"$E2E_DIR/registries.yaml"
  cd "$E2E_DIR" || exit
  KUBE_TEST_REPO_LIST=$E2E_DIR/registries.yaml KUBECACHEDIR=$RUN/kubectl PATH=$KUBE_BIN:$PATH \
    exec bin/ginkgo --procs 4 --timeout 3h --fail-on-empty --silence-skips "${choice[@]}" "${@:2}" bin/suite.test -- --kubeconfig "$ETC/kubeconfig"
}
