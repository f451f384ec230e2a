# shellcheck shell=bash
# The guest's disk image. It holds nothing of any one lab, so it is built once.

GUEST_IMAGE=$LAB_TOOLS/$SUITE-guest
QEMU=$LAB_TOOLS/$SUITE-qemu
GUEST_PACKAGES=(apparmor conntrack containerd containernetworking-plugins dbus docker-cli docker.io firewalld
  initramfs-tools iproute2 ipset iptables ipvsadm jq kmod libpam-systemd linux-image-amd64 mount nftables
  openssh-server passt podman procps socat systemd-resolved systemd-sysv udev ufw uidmap)

guest_install() {
  [ "$(architecture)" = amd64 ] || die "the guest needs an amd64 machine"
  install_missing e2fsprogs openssh-client
  unpack "$QEMU" qemu-system-x86
  build_guest_image
}

build_guest_image() {
  local root=$GUEST_IMAGE/root
  [ ! -f "$GUEST_IMAGE/root.img" ] || return 0
  # shellcheck disable=SC2016 # mmdebstrap's shell expands these
  debian_root "$root" --variant=apt --include="${GUEST_PACKAGES[*]}" \
    --setup-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
    --setup-hook='echo MODULES=list >"$1/etc/initramfs-tools/conf.d/lab"' \
    --setup-hook='printf "%s\n" virtio_pci virtio_blk virtio_net ext4 >"$1/etc/initramfs-tools/modules"'
  rm -f "$GUEST_IMAGE"/key*
  ssh-keygen -q -t ed25519 -N '' -C lab -f "$GUEST_IMAGE/key"
  configure_guest_image "$root"
  cp "$root"/boot/vmlinuz-* "$GUEST_IMAGE/kernel"
  cp "$root"/boot/initrd.img-* "$GUEST_IMAGE/initrd"
  mke2fs -q -F -t ext4 -d "$root" "$GUEST_IMAGE/root.part" 8G >/dev/null
  mv "$GUEST_IMAGE/root.part" "$GUEST_IMAGE/root.img"
  rm -rf --one-file-system "$root"
}

systemctl_in() { unshare --pid --fork --mount-proc "--root=$1" systemctl -q "${@:2}"; }

configure_guest_image() {
  local root=$1 peer
  echo "$GUEST" >"$root/etc/hostname"
  echo "127.0.0.1 localhost $GUEST" >"$root/etc/hosts"
  put "$root/root/.ssh/authorized_keys" <"$GUEST_IMAGE/key.pub"
  {
    printf '[Match]\nName=eth0\n[Network]\nAddress=%s/24\nGateway=%s\n' "$GUEST_IP" "$HUB_IP"
    for peer in {1..8}; do printf '[Route]\nDestination=10.78.%s.0/24\nGateway=10.77.0.1%s\n' "$peer" "$peer"; done
  } | put "$root/etc/systemd/network/lab.network"
  systemctl_in "$root" disable containerd docker.{service,socket} firewalld ufw ssh.service \
    podman{,-restart,-auto-update,-clean-transient}.service podman.socket netavark-dhcp-proxy.{service,socket}
  systemctl_in "$root" enable systemd-networkd ssh.socket
  systemctl_in "$root" mask systemd-networkd-wait-online {apt-daily,apt-daily-upgrade,fstrim}.timer
  # Desktop programs' profiles, which are slow to compile. containerd makes its own.
  find "$root/etc/apparmor.d" -maxdepth 1 -type f -delete
}
