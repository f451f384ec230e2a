# shellcheck shell=bash
# The node `vm`: a QEMU guest with its own kernel, systemd, cgroup v2 and AppArmor. It is emulated, so it needs no
# KVM and is slow. It sees the lab's state folder at the same path, and the Kubernetes programs in /lab.

GUEST_INDEX=9
GUEST_IP=10.77.0.$((10 + GUEST_INDEX))
GUEST_STATE=$STATE/$GUEST

guest_runs() { [ -f "$GUEST_STATE/pid" ] && grep -qsF "$GUEST_STATE/" "/proc/$(<"$GUEST_STATE/pid")/cmdline"; }

# enter_guest CMD...: one connection is kept open. It is faster, and outlives a fault that takes port 22.
enter_guest() {
  guest_runs || die "$LAB_NAME has no guest; run 'lab guest up'"
  enter hub ssh -F none -i "$GUEST_IMAGE/key" -o BatchMode=yes -o LogLevel=error -o ConnectTimeout=30 \
    -o StrictHostKeyChecking=accept-new -o "UserKnownHostsFile=$GUEST_STATE/known_hosts" \
    -o ServerAliveInterval=60 -o ControlMaster=auto -o ControlPersist=yes -o "ControlPath=$GUEST_STATE/ssh" \
    "root@$GUEST_IP" "${*@Q}"
}

# guest_service NAME COMMAND...
guest_service() {
  put "$GUEST_STATE/etc/systemd/system/$1.service" <<END
[Unit]
After=containerd.service
[Service]
EnvironmentFile=/etc/default/lab
ExecStart=${*:2}
Restart=always
RestartSec=5
END
}

configure_guest() {
  local etc=$GUEST_STATE/etc
  identity "$GUEST" "/O=system:nodes/CN=system:node:$GUEST"
  mkdir -p "$etc/kubernetes/manifests"
  echo "PROXY_MODE=${GUEST_PROXY_MODE:-$PROXY_MODE}" | put "$etc/default/lab"
  cni_config $GUEST_INDEX | put "$etc/cni/net.d/10-lab.conflist"
  put "$etc/containerd/config.toml" <<END
version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "localhost/busybox:lab"
[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = ["/usr/lib/cni"]
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc.options]
SystemdCgroup = true
END
  put "$etc/kubernetes/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $STATE/ca.crt}}
staticPodPath: /etc/kubernetes/manifests
cgroupDriver: systemd
resolvConf: ""
imageGCHighThresholdPercent: 100
END
  guest_service kubelet /lab/kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig "$STATE/$GUEST.conf" \
    --node-ip $GUEST_IP --housekeeping-interval 5m --register-with-taints emulated=true:PreferNoSchedule
  # shellcheck disable=SC2016 # systemd expands this
  guest_service kube-proxy /lab/kube-proxy --kubeconfig "$STATE/proxy.conf" --cluster-cidr 10.78.0.0/16 \
    --proxy-mode '${PROXY_MODE}'
}

# Programs this large start too slowly from a shared folder.
make_program_disk() {
  mkdir "$GUEST_STATE/programs"
  cp "$BIN"/{kubelet,kube-proxy,kubectl} "$GUEST_STATE/programs"
  mke2fs -q -t ext4 -d "$GUEST_STATE/programs" "$GUEST_STATE/programs.img" 768M >/dev/null
  rm -r "$GUEST_STATE/programs"
}

qemu() {
  # shellcheck disable=SC2016 # the inner shell expands these
  on hub unshare --mount sh -c 'mount -t overlay overlay -o "lowerdir=$0:/usr" /usr && exec qemu-system-x86_64 "$@"' \
    "$QEMU" "$@"
}

boot_guest() {
  # With snapshot=on, writes go to a file in TMPDIR that lasts as long as QEMU does.
  TMPDIR=$GUEST_STATE qemu -accel tcg -cpu Westmere -smp 1 -m 3G -nodefaults -display none \
    -kernel "$GUEST_IMAGE/kernel" -initrd "$GUEST_IMAGE/initrd" \
    -append "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off systemd.condition_needs_update=0" \
    -drive "file=$GUEST_IMAGE/root.img,format=raw,if=virtio,snapshot=on" \
    -drive "file=$GUEST_STATE/programs.img,format=raw,if=virtio,readonly=on" \
    -virtfs "local,path=$STATE,mount_tag=state,security_model=none" \
    -nic "tap,ifname=v$GUEST,script=no,downscript=no,model=virtio-net-pci" -device virtio-rng-pci \
    -serial "file:$GUEST_STATE/console.log" -pidfile "$GUEST_STATE/pid" -daemonize
  await 600 on "$GUEST" true
}

start_guest_services() {
  on "$GUEST" bash -e <<END
mkdir -p /lab "$STATE"
mount -r /dev/vdb /lab
mount -t 9p -o trans=virtio,msize=524288 state "$STATE"
cp -r "$GUEST_STATE/etc" /
ln -s /lab/kubectl /usr/local/bin
# Switching tasks is what emulation does most slowly, and Go's timers cause a thousand switches a second.
echo 5000000 >/proc/1/timerslack_ns
echo NO_WAKEUP_PREEMPTION >/sys/kernel/debug/sched/features
echo 20000000 >/sys/kernel/debug/sched/base_slice_ns
modprobe br_netfilter
sysctl -qw net.ipv4.ip_forward=1
systemctl start containerd
for archive in "$STATE"/*.tar; do ctr -n k8s.io images import "\$archive" >/dev/null; done
systemctl start kubelet kube-proxy
END
}

guest_up() {
  local host
  [ ! -d "$GUEST_STATE" ] || die "the guest is already up; run 'lab guest down' first"
  ((NODES >= 1 && NODES < GUEST_INDEX)) || die "the guest needs a lab of 1 to $((GUEST_INDEX - 1)) nodes"
  [[ $DUAL_STACK == 0 && $PROXY_MODE != none ]] || die "the guest needs a lab that is IPv4 only and has kube-proxy"
  ! has_network || die "the guest needs a lab without NETWORK"
  [[ -f $GUEST_IMAGE/root.img && -d $QEMU ]] || die "the guest is not installed; run 'lab guest install'"
  mkdir -m 700 "$GUEST_STATE"
  configure_guest
  make_program_disk
  on hub ip tuntap add "v$GUEST" mode tap
  on hub ip link set "v$GUEST" up master br0
  for host in hub $(nodes); do route_pods "$host" $GUEST_INDEX; done
  boot_guest
  start_guest_services
  await 600 k wait --for=condition=Ready node/"$GUEST" --timeout=60s
  k get node "$GUEST" -o wide
}

guest_down() {
  local host
  [ -d "$GUEST_STATE" ] || return 0
  [ ! -S "$GUEST_STATE/ssh" ] || ssh -F none -q -S "$GUEST_STATE/ssh" -O exit "$GUEST" || true
  if guest_runs; then kill "$(<"$GUEST_STATE/pid")"; fi
  while guest_runs; do sleep 0.2; done
  for host in hub $(nodes); do ip -n "$(netns "$host")" route flush "10.78.$GUEST_INDEX.0/24"; done
  on hub ip link del "v$GUEST" || true
  k delete node "$GUEST" --ignore-not-found
  rm -r "$GUEST_STATE"
}
