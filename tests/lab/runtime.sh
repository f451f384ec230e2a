# shellcheck shell=bash
# A node's container runtime and CNI configuration.

# cni_config INDEX
cni_config() {
  local backend=
  # Plugins before 1.6 know only iptables, and later ones choose it when it is there.
  [ "$PORTMAP" = iptables ] || backend=", \"backend\": \"$PORTMAP\""
  cat <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [
  {$(cni_link_plugin), "ipam": {"type": "host-local",
   "ranges": [$(families "[{\"subnet\": \"10.78.$1.0/24\"}]" "[{\"subnet\": \"fd78:$1::/64\"}]")],
   "routes": [$(families '{"dst": "0.0.0.0/0"}' '{"dst": "::/0"}')]}},
  {"type": "portmap", "capabilities": {"portMappings": true}$backend}]}
END
}

# containerd 2 reads this version too.
containerd_config() {
  cat <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:lab"
restrict_oom_score_adj = true # lowering the score needs CAP_SYS_RESOURCE
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "/etc/cni/net.d"
END
}

crio_config() {
  cat <<END
[crio]
storage_driver = "overlay"
[crio.runtime]
cgroup_manager = "cgroupfs"
default_runtime = "runc"
[crio.runtime.runtimes.runc]
monitor_path = "$(command -v conmon)"
monitor_cgroup = "pod"
[crio.image]
pause_image = "localhost/busybox:lab"
pause_command = ""
[crio.network]
plugin_dirs = ["/usr/lib/cni"]
END
}

check_runtime() {
  local program
  [ "$RUNTIME" = crio ] || return 0
  for program in crio pinns conmon buildah; do
    command -v $program >/dev/null || die "RUNTIME=crio needs $program on the PATH"
  done
}

# configure_runtime NODE
configure_runtime() {
  local etc=$STATE/$1/etc
  if [ "$RUNTIME" = crio ]; then
    crio_config | put "$etc/crio/crio.conf"
    define_part "$1/crio" "$(command -v crio)" --pinns-path "$(command -v pinns)"
  else
    containerd_config | put "$etc/containerd/config.toml"
    define_part "$1/containerd" containerd
  fi
}

# import_image NODE ARCHIVE. CRI-O has no command for this, and shares its store with buildah.
import_image() {
  if [[ $RUNTIME == crio && $1 != "$GUEST" ]]; then
    on "$1" buildah --storage-driver overlay pull --quiet "docker-archive:$(readlink -f "$2")" >/dev/null
  else
    on "$1" ctr -n k8s.io images import - <"$2" >/dev/null
  fi
}
