# shellcheck shell=bash
# Release 26 is newer than Debian 12, so it runs from a Debian 13 chroot.

readonly CHROOT_SUITE=trixie

# The mounts are private to the command, so the machine never has one inside the
# chroot. Every step execs, so a daemon keeps the pid that `start` recorded.
# shellcheck disable=SC2016
readonly ENTER_CHROOT='root=$1 dir=$2; shift 2
  for path in /dev /proc /sys "$dir"; do
    [ ! -d "$path" ] || { mkdir -p "$root$path" && mount --rbind "$path" "$root$path"; } || exit
  done
  exec chroot "$root" "$@"'

with_chroot() { [[ $LAB_RELEASE == 26 ]]; }

# Sets RELEASE_ROOT, where the chosen release's packages are, and IN_RELEASE,
# which goes before each of their commands.
locate_release() {
  RELEASE_ROOT=/ IN_RELEASE=()
  with_chroot || return 0
  RELEASE_ROOT=$LAB_TOOLS/$CHROOT_SUITE
  IN_RELEASE=(unshare --mount sh -c "$ENTER_CHROOT" sh "$RELEASE_ROOT" "$LAB_DIR")
}

# debootstrap removes its own folder as its last step.
chroot_exists() { [[ -x $RELEASE_ROOT/usr/bin/apt-get && ! -d $RELEASE_ROOT/debootstrap ]]; }

create_chroot() {
  local mirror
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  # debootstrap cannot resume an interrupted run.
  rm -rf --one-file-system "$RELEASE_ROOT"
  unshare --mount debootstrap --variant=minbase "$CHROOT_SUITE" "$RELEASE_ROOT" ${mirror:+"$mirror"}
}

# install_in_chroot PACKAGE...
install_in_chroot() {
  chroot_exists || create_chroot
  forbid_services "$RELEASE_ROOT/usr/sbin/policy-rc.d"
  printf '%s\n' force-unsafe-io path-exclude=/usr/share/{doc,man,locale}/\* >"$RELEASE_ROOT/etc/dpkg/dpkg.cfg.d/lab"
  # The chroot reaches the mirror as the machine does.
  cp /etc/hosts /etc/resolv.conf "$RELEASE_ROOT/etc/"
  apt-config dump | sed -nE '/^Acquire::(Check-|https?::Proxy)/p' >"$RELEASE_ROOT/etc/apt/apt.conf.d/90lab"
  "${IN_RELEASE[@]}" apt-get -qq update
  "${IN_RELEASE[@]}" "${APT_INSTALL[@]}" "$@"
  "${IN_RELEASE[@]}" apt-get clean
}
