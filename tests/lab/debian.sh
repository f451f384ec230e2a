# shellcheck shell=bash
# Programs that are newer than this machine's, from Debian's next release. Nothing is installed on the machine.

SUITE=forky
CURRENT_PROGRAMS=$LAB_TOOLS/$SUITE-programs

# debian_root FOLDER MMDEBSTRAP_ARGS
debian_root() {
  local mirror
  install_missing mmdebstrap debian-archive-keyring
  # With none, as on Ubuntu, mmdebstrap uses its own default.
  # shellcheck disable=SC2016 # apt expands this
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  rm -rf --one-file-system "$1"
  mkdir -p "$1"
  mmdebstrap --quiet --mode=root --aptopt='Acquire::Check-Valid-Until "false"' --dpkgopt=force-unsafe-io "${@:2}" \
    $SUITE "$1" ${mirror:+"$mirror"}
}

# unpack FOLDER PACKAGE...: FOLDER becomes a layer for /usr, with the packages and their libraries.
unpack() {
  [ ! -d "$1" ] || return 0
  debian_root "$1.part" --variant=extract --include="${*:2}"
  mv "$1.part/usr" "$1"
  rm -rf --one-file-system "$1.part"
}

install_current_programs() { unpack "$CURRENT_PROGRAMS" containerd containernetworking-plugins iptables nftables runc; }
