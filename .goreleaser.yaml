# scripts/release runs this; see CONTRIBUTING.md.
version: 2
project_name: portpool

builds:
  - &program
    id: poolctl
    binary: poolctl
    main: ./examples/poolctl
    env: [CGO_ENABLED=0]
    targets: [linux_amd64, linux_arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/portpool/portpool/version.release={{ .Tag }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
  - {<<: *program, id: quickstart, binary: quickstart, main: ./examples/quickstart}
  - {<<: *program, id: neutronfake, binary: neutronfake, main: ./neutronfake/cmd/neutronfake}
  - {<<: *program, id: controller, binary: controller, dir: examples/controller, main: .}
  - {<<: *program, id: cni, binary: portpool, dir: examples/cni, main: .}
  - {<<: *program, id: ipam, binary: portpool-ipam, dir: examples/cni, main: ./portpool-ipam}
  # The agent looks for the reference plugins beside itself.
  - {<<: *program, id: portmap, binary: portmap, dir: examples/cni, main: github.com/containernetworking/plugins/plugins/meta/portmap, no_main_check: true}
  - {<<: *program, id: bandwidth, binary: bandwidth, dir: examples/cni, main: github.com/containernetworking/plugins/plugins/meta/bandwidth, no_main_check: true}
  - {<<: *program, id: bench, binary: bench, dir: examples/bench, main: .}

archives:
  - files: [LICENSE]

checksum:
  name_template: checksums.txt
  extra_files:
    - glob: bin/*

changelog: {disable: true}
release: {disable: true}
