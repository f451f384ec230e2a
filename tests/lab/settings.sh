# shellcheck shell=bash
# Which lab this is, where it keeps things, and how to run a command on one of its hosts.

export LAB_NAME=${LAB_NAME:-dev}
LAB_HOME=${LAB_HOME:-/var/tmp/k8slab/labs}
LAB_TOOLS=${LAB_TOOLS:-/var/tmp/k8slab/tools}
STATE=$LAB_HOME/$LAB_NAME
K8S=${K8S:-1.34.3}
IPTABLES=${IPTABLES:-nft}
PROXY_MODE=${PROXY_MODE:-iptables}
DUAL_STACK=${DUAL_STACK:-0}
NETWORK=${NETWORK:-}
PROGRAMS=${PROGRAMS:-machine}
PORTMAP=${PORTMAP:-iptables}
RUNTIME=${RUNTIME:-containerd}
NODES=0
GUEST=vm
# How many seconds the lab waits for one of its own steps. Most take one, but a busy machine can stall any of them.
# shellcheck disable=SC2034 # the other files use it
PATIENCE=180

die() {
  echo "lab: $*" >&2
  exit 1
}

[[ $LAB_NAME =~ ^[a-z0-9][a-z0-9-]*$ ]] || die "LAB_NAME may hold only a-z, 0-9 and -"
[[ $IPTABLES =~ ^(nft|legacy)$ ]] || die "IPTABLES is nft or legacy"
[[ $PROXY_MODE =~ ^(iptables|nftables|none)$ ]] || die "PROXY_MODE is iptables, nftables or none"
[[ $NETWORK =~ ^(direct|vxlan|bgp)?$ ]] || die "NETWORK is direct, vxlan or bgp"
[[ $PROGRAMS =~ ^(machine|current)$ ]] || die "PROGRAMS is machine or current"
[[ $RUNTIME =~ ^(containerd|crio)$ ]] || die "RUNTIME is containerd or crio"
[[ $PORTMAP =~ ^(iptables|nftables)$ ]] || die "PORTMAP is iptables or nftables"

# A lab that is up keeps the settings that it was started with.
# shellcheck source=/dev/null
[ ! -f "$STATE/settings" ] || source "$STATE/settings"

save_settings() {
  printf '%s\n' "K8S=$K8S" "IPTABLES=$IPTABLES" "PROXY_MODE=$PROXY_MODE" "DUAL_STACK=$DUAL_STACK" \
    "PROGRAMS=$PROGRAMS" "PORTMAP=$PORTMAP" "RUNTIME=$RUNTIME" "NETWORK=$NETWORK" "NODES=$NODES" >"$STATE/settings"
}

BIN=$LAB_TOOLS/$K8S/bin
export PATH=$BIN:$PATH:/usr/sbin:/sbin

nodes() { seq -f 'n%g' "$NODES"; }
netns() { echo "lab-$LAB_NAME-$1"; }
is_dual_stack() { [ "$DUAL_STACK" = 1 ]; }

# put FILE: write standard input to FILE, making its folder.
put() { install -Dm644 /dev/stdin "$1"; }

# families IPV4 IPV6: the first, or both with a comma between.
families() { if is_dual_stack; then echo "$1,$2"; else echo "$1"; fi; }

# enter HOST CMD...: replace this shell with CMD on the hub or a node.
enter() {
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
  if [ "$1" = hub ]; then
    KUBECONFIG=$STATE/admin.conf KUBECACHEDIR=$STATE/kubectl-cache \
      exec nsenter "--net=/run/netns/$(netns hub)" "${@:2}"
  fi
  [ "$1" != $GUEST ] || enter_guest "${@:2}"
  [ -f "$STATE/$1/init.pid" ] || die "$LAB_NAME has no node '$1'"
  PATH=/run/bin:$PATH exec nsenter -t "$(<"$STATE/$1/init.pid")" -m -n -p -u -i -- "${@:2}"
}

on() { (enter "$@"); }
k() { on hub kubectl "$@"; }

# await SECONDS CMD...: retry CMD until it succeeds.
await() {
  local deadline=$((SECONDS + $1)) output
  until output=$("${@:2}" 2>&1); do
    ((SECONDS < deadline)) || die "timed out on '${*:2}': $output (logs are in $STATE)"
    sleep 0.5
  done
}
