# shellcheck shell=bash
# A real VM on a port: Debian's kernel and BusyBox under QEMU, in emulation.

readonly VM_PACKAGES=(qemu-system-x86 busybox-static kmod)
readonly VM_KERNEL=linux-image-cloud-amd64
readonly VM_MODULES=(crc32c_generic virtio_pci virtio_net 8021q veth macvlan ifb sch_{tbf,ingress} cls_u32 act_mirred
  nft_{chain_nat,ct,fib_inet,masq,nat,numgen,reject_ipv4,reject_ipv6} nf_conntrack_netlink)
# Where a VM reaches the lab's Kubernetes API, through its second NIC.
readonly VM_KUBE_ADDRESS=10.0.2.100:6443

vm_installed() {
  [[ -f $LAB_TOOLS/vm/asked && $(<"$LAB_TOOLS/vm/asked") == "${VM_MODULES[*]}" ]] && debs_installed / "${VM_PACKAGES[@]}"
}

# The kernel's package is only unpacked: installing it would change how the machine boots.
install_vm() (
  install_debs "${VM_PACKAGES[@]}"
  if vm_installed; then return; fi
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
  apt-get -qq update
  package=$(apt-cache depends "$VM_KERNEL" | awk '$1 == "Depends:" { print $2 }')
  version=${package#linux-image-}
  apt-get -qq -o APT::Sandbox::User=root download "$package"
  dpkg-deb --extract ./*.deb .
  depmod --basedir "$work" "$version"
  rm -rf "$LAB_TOOLS/vm"
  mkdir -p "$LAB_TOOLS/vm/modules"
  # The numbers keep the order in which the modules must be loaded.
  modprobe --dirname "$work" --set-version "$version" --show-depends --all "${VM_MODULES[@]}" |
    awk '$1 == "insmod" && !seen[$2]++ { print 100 + NR, $2 }' |
    while read -r number file; do cp "$file" "$LAB_TOOLS/vm/modules/$number-${file##*/}"; done
  mv "boot/vmlinuz-$version" "$LAB_TOOLS/vm/vmlinuz"
  echo "${VM_MODULES[*]}" >"$LAB_TOOLS/vm/asked"
)

# pack_vm ROOT FILES: prints an initramfs, which it puts together in ROOT.
pack_vm() {
  local programs program
  mkdir -p "$1"/{bin,dev,proc,run,sys,tmp,usr/local/bin}
  cp /bin/busybox "$1/bin/"
  cp -r "$LAB_TOOLS/vm/modules" "$1/"
  install "$HERE/lib/vm-init" "$1/init"
  # BusyBox's own ip knows no named namespaces.
  cp "$(command -v ip)" "$(command -v nft)" "$1/usr/local/bin/"
  cp -rT "$2" "$1"
  readarray -t programs < <(find "$1" -type f -executable)
  for program in "${programs[@]}"; do
    # ldd fails on scripts and static programs, which need no library.
    { ldd "$program" 2>/dev/null || true; } | awk '$(NF - 1) ~ /^\// { print $(NF - 1) }' |
      xargs -r cp --parents --dereference -t "$1"
  done
  (cd "$1" && find . | busybox cpio -o -H newc)
}

# boot PORT_ID FILES: returns once the VM has read the line "exit".
boot() {
  local id=$1 port node tap dir=$RUN/vm-$1
  port=$(get_port "$id")
  node=$(bound_node "$port")
  tap=$(ifname tap "$id")
  rm -rf "$dir"
  pack_vm "$dir/root" "$2" >"$dir.cpio"

  unplug "$id"
  ip -n "$NS-$node" tuntap add "$tap" mode tap
  ip -n "$NS-$node" link set "$tap" up
  attach_to_host "$node" "$id" "$port"

  # QEMU runs on the node, and the API server outside it. The second NIC leads nowhere else.
  local relay="nsenter --net=/proc/$$/ns/net busybox nc $LAB_ADDR $KUBE_PORT" status=0
  ip netns exec "$NS-$node" setpriv --pdeathsig KILL qemu-system-x86_64 -accel tcg -cpu max -m 1024 \
    -nodefaults -display none -no-reboot \
    -kernel "$LAB_TOOLS/vm/vmlinuz" -initrd "$dir.cpio" -append 'console=ttyS0 panic=-1 no_timer_check' \
    -serial "file:$LOG/vm-$id.log" -serial stdio \
    -netdev "tap,id=port,ifname=$tap,script=no,downscript=no,vnet_hdr=off" \
    -device "virtio-net-pci,netdev=port,romfile=,mac=$(jq -r .mac_address <<<"$port")" \
    -netdev "user,id=kube,restrict=on,guestfwd=tcp:$VM_KUBE_ADDRESS-cmd:$relay" \
    -device virtio-net-pci,netdev=kube,romfile= || status=$?
  unplug "$id"
  rm -rf "$dir" "$dir.cpio"
  return "$status"
}
