# shellcheck shell=bash
# A node. Node N is 10.77.0.(10+N) and fd77::(10+N); its pods are in 10.78.N.0/24 and fd78:N::/64.
# It sees this machine's files, except for its own /etc, /run, /var/lib and /var/log.

# route_pods FROM_HOST TO_INDEX
route_pods() {
  ip -n "$(netns "$1")" route add "10.78.$2.0/24" via "10.77.0.$((10 + $2))"
  if is_dual_stack; then ip -n "$(netns "$1")" route add "fd78:$2::/64" via "fd77::$((10 + $2))"; fi
}

make_node_network() {
  local index=$1 name=n$1 ns peer
  ns=$(netns "$name")
  add_host "$name"
  on hub ip link add "v$name" up master br0 type veth peer name eth0 netns "$ns"
  ip -n "$ns" link set eth0 up
  ip -n "$ns" addr add "10.77.0.$((10 + index))/24" dev eth0
  ip -n "$ns" route add default via "$HUB_IP"
  if is_dual_stack; then
    ip -n "$ns" addr add "fd77::$((10 + index))/64" dev eth0
    ip -n "$ns" route add default via "$HUB_IP6"
  fi
  if has_network; then
    join_network "$index"
    return
  fi
  route_pods hub "$index"
  for peer in $(seq "$NODES"); do [ "$peer" = "$index" ] || route_pods "$name" "$peer"; done
}

configure_node() {
  local index=$1 name=n$1 dir=$STATE/n$1
  mkdir -p "$dir"/{etc/{cni/net.d,kubernetes/manifests},etc-work,lib,log}
  identity "$name" "/O=system:nodes/CN=system:node:$name"
  cni_config "$index" >"$dir/etc/cni/net.d/10-lab.conflist"
  configure_runtime "$name"
  cat >"$dir/etc/kubernetes/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $STATE/ca.crt}}
staticPodPath: /etc/kubernetes/manifests
volumePluginDir: /var/lib/kubelet/volume-plugins
cgroupDriver: cgroupfs
cgroupRoot: /$(netns "$name")
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 10000
resolvConf: ""
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi, nodefs.available: 0%, imagefs.available: 0%}
END
}

define_node_parts() {
  local index=$1 name=n$1 gates=()
  # The nftables mode is alpha before 1.31.
  [[ $PROXY_MODE != nftables || $K8S != 1.30.* ]] || gates=(--feature-gates NFTablesProxyMode=true)
  define_part "$name/proxy" kube-proxy --kubeconfig "$STATE/proxy.conf" --proxy-mode "$PROXY_MODE" "${gates[@]}" \
    --cluster-cidr "$(families 10.78.0.0/16 fd78::/16)" --conntrack-max-per-core 0 --oom-score-adj 0
  # cAdvisor would otherwise poll the cgroups of every other lab's pods too.
  define_part "$name/kubelet" kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig "$STATE/$name.conf" \
    --container-runtime-endpoint "unix:///run/$RUNTIME/$RUNTIME.sock" --housekeeping-interval 5m \
    --node-ip "$(families "10.77.0.$((10 + index))" "fd77::$((10 + index))")"
}

cgroup_hierarchies() { findmnt -rn -t cgroup,cgroup2 -o TARGET | grep '^/sys/fs/cgroup'; }

make_cgroups() {
  local hierarchy file controller
  for hierarchy in $(cgroup_hierarchies); do
    mkdir -p "$hierarchy/$(netns "$1")"
    # Version 1: a new cpuset has no CPU.
    for file in cpuset.cpus cpuset.mems; do
      [ ! -f "$hierarchy/$file" ] || cat "$hierarchy/$file" >"$hierarchy/$(netns "$1")/$file"
    done
  done
  # Version 2: the kubelet wants these in its root, and systemd does not hand all of them down.
  [ -f /sys/fs/cgroup/cgroup.controllers ] || return 0
  for controller in cpu cpuset hugetlb memory pids; do
    if grep -qw $controller /sys/fs/cgroup/cgroup.controllers; then
      echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
    fi
  done
}

remove_cgroups() {
  local hierarchy
  for hierarchy in $(cgroup_hierarchies); do
    [ ! -d "$hierarchy/$(netns "$1")" ] || find "$hierarchy/$(netns "$1")" -depth -type d -delete || return 1
  done
}

start_node() {
  local name=n$1 dir=$STATE/n$1
  make_node_network "$1"
  configure_node "$1"
  define_node_parts "$1"
  make_cgroups "$name"
  setsid nsenter "--net=/run/netns/$(netns "$name")" unshare --mount --pid --uts --ipc --fork --kill-child \
    --mount-proc "$LAB_SOURCE/lab" _node_init "$name" >"$dir/init.log" 2>&1 </dev/null &
  await "$PATIENCE" test -f "$dir/booted"
  pgrep -P $! >"$dir/init.pid"
  start_part "$name/$RUNTIME"
  await "$PATIENCE" import_image "$name" "$STATE/busybox.tar"
  start_part "$name/kubelet"
  [ "$PROXY_MODE" = none ] || start_part "$name/proxy"
}

# PID 1 of a node.
node_init() {
  local dir=$STATE/$1 setting tool
  hostname "$1"
  mount -t tmpfs tmpfs /run
  mount -t overlay overlay -o "lowerdir=/etc,upperdir=$dir/etc,workdir=$dir/etc-work" /etc
  [ "$PROGRAMS" != current ] || mount -t overlay overlay -o "lowerdir=$CURRENT_PROGRAMS:/usr" /usr
  mount --bind "$dir/lib" /var/lib
  mount --bind "$dir/log" /var/log
  # The kubelet insists on these machine-wide settings: show it the values, change none.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"/run/${setting//[\/=]/_}"
    mount --bind "/run/${setting//[\/=]/_}" "/proc/sys/${setting%=*}"
  done
  # CRI-O fails on the limits that the kubelet sets for these, if the machine has no hugetlb cgroup.
  [[ $RUNTIME != crio || ! -d /sys/kernel/mm/hugepages ]] || mount -t tmpfs tmpfs /sys/kernel/mm/hugepages
  mount --make-rshared /
  mkdir /run/bin
  for tool in ip{,6}tables{,-save,-restore}; do ln -s "/usr/sbin/xtables-$IPTABLES-multi" "/run/bin/$tool"; done
  sysctl -qw net.ipv4.ip_forward=1
  if is_dual_stack; then sysctl -qw net.ipv6.conf.all.forwarding=1; fi
  touch "$dir/booted"
  # A waiting shell reaps the node's orphans.
  while :; do sleep infinity || true; done
}
