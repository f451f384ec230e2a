# shellcheck shell=bash
# The pod networks that NETWORK chooses: direct routes, VXLAN in flannel's shape, and BGP in Calico's shape.
#
# In each of them the Nodes have pod ranges, and the hub has no route to a pod. Each node also has a management link,
# mgmt0, on which it reaches the API server, so that its agent still answers when the pod network is broken.

MANAGEMENT_IP=10.76.0.1
BIRD=$LAB_TOOLS/bird/usr/sbin/bird

has_network() { [ -n "$NETWORK" ]; }
api_address() { if has_network; then echo $MANAGEMENT_IP; else echo "$HUB_IP"; fi; }
ip_versions() { families 4 6 | tr , ' '; }
peers_of() { seq "$NODES" | grep -vx "$1" || true; }

# Each of these takes an IP version, 4 or 6, and most take a node's index.
by_version() { if [ "$1" = 4 ]; then echo "$2"; else echo "$3"; fi; }
cluster_range() { by_version "$1" 10.78.0.0/16 fd78::/16; }
pod_range() { by_version "$1" "10.78.$2.0/24" "fd78:$2::/64"; }
node_address() { by_version "$1" "10.77.0.$((10 + $2))" "fd77::$((10 + $2))"; }
tunnel_name() { by_version "$1" flannel.1 flannel-v6.1; }
tunnel_address() { by_version "$1" "10.78.$2.0" "fd78:$2::"; }
tunnel_mac() { printf '02:78:00:00:%02x:%02x\n' "$1" "$2"; }

# BIRD is only unpacked, because its package would start a routing daemon on this machine.
install_bird() {
  local folder=$LAB_TOOLS/bird.part libraries
  [ ! -x "$BIRD" ] || return 0
  rm -rf "$folder"
  mkdir -p "$folder"
  apt-get update -qq
  (cd "$folder" && apt-get download -qq -o APT::Sandbox::User=root bird2)
  mapfile -t libraries < <(dpkg-deb --field "$folder"/bird2_*.deb Depends | grep -oE '\blib[a-z0-9.+-]+')
  install_missing "${libraries[@]}"
  dpkg-deb --extract "$folder"/bird2_*.deb "$folder"
  mv "$folder" "$LAB_TOOLS/bird"
}

make_management_network() {
  on hub ip link add br1 up type bridge
  on hub ip addr add $MANAGEMENT_IP/24 dev br1
  on hub sysctl -qw net.ipv4.ip_forward=0
}

# join_network INDEX: the links and routes of a node that has its eth0.
join_network() {
  local index=$1 name=n$1 peer version
  on hub ip link add "m$name" up master br1 type veth peer name mgmt0 netns "$(netns "$name")"
  ip -n "$(netns "$name")" link set mgmt0 up
  ip -n "$(netns "$name")" addr add "10.76.0.$((10 + index))/24" dev mgmt0
  [ "$NETWORK" != vxlan ] || for version in $(ip_versions); do make_tunnel "$version" "$index"; done
  for peer in $(peers_of "$index"); do learn_peer "$index" "$peer"; done
}

# learn_peer INDEX PEER: what a network's daemon does when it sees another node. BIRD does that by itself.
learn_peer() {
  local version
  case $NETWORK in
    direct) route_pods "n$1" "$2" ;;
    vxlan) for version in $(ip_versions); do tunnel_entries add "$version" "$1" "$2"; done ;;
  esac
}

# forget_peer INDEX PEER
forget_peer() {
  local version
  for version in $(ip_versions); do
    case $NETWORK in
      direct) ip -n "$(netns "n$1")" route del "$(pod_range "$version" "$2")" ;;
      vxlan) tunnel_entries del "$version" "$1" "$2" ;;
    esac
  done
}

# make_tunnel VERSION INDEX
make_tunnel() {
  local version=$1 index=$2 ns link
  ns=$(netns "n$index")
  link=$(tunnel_name "$version")
  ip -n "$ns" link add "$link" address "$(tunnel_mac "$version" "$index")" txqueuelen 0 \
    type vxlan id 1 local "$(node_address "$version" "$index")" dev eth0 dstport 8472 nolearning
  ip netns exec "$ns" sysctl -qew "net/ipv6/conf/$link/accept_ra=0"
  ip -n "$ns" addr add "$(tunnel_address "$version" "$index")" dev "$link"
  ip -n "$ns" link set "$link" up
}

# tunnel_entries add|del VERSION INDEX PEER
tunnel_entries() {
  local verb=$1 version=$2 peer=$4 ns link gateway mac
  ns=$(netns "n$3")
  link=$(tunnel_name "$version")
  gateway=$(tunnel_address "$version" "$peer")
  mac=$(tunnel_mac "$version" "$peer")
  ip -n "$ns" neigh "$verb" "$gateway" lladdr "$mac" dev "$link" nud permanent
  bridge -n "$ns" fdb "$verb" "$mac" dev "$link" dst "$(node_address "$version" "$peer")" self permanent
  ip -n "$ns" route "$verb" "$(pod_range "$version" "$peer")" via "$gateway" dev "$link" onlink
}

# The fields of the CNI plugin that gives a pod its link.
cni_link_plugin() {
  local bridge='"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true'
  case $NETWORK in
    bgp) echo '"type": "ptp"' ;;
    vxlan) echo "$bridge, \"mtu\": 1430" ;; # The tunnel for IPv6 adds 70 bytes.
    *) echo "$bridge" ;;
  esac
}

# start_network INDEX: what a network's daemon does once its node has registered.
start_network() {
  local index=$1 name=n$1 version iptables
  k patch node "$name" --type merge --patch "$(node_patch "$index")" >/dev/null
  for version in $(ip_versions); do
    iptables=$(by_version "$version" iptables ip6tables)
    # Both put their jumps first, so the order of the rules would otherwise depend on which is quicker.
    [ "$PROXY_MODE" != iptables ] || await "$PATIENCE" on "$name" "$iptables" -w -t nat -S KUBE-NODEPORTS
    if [ "$NETWORK" = vxlan ]; then flannel_rules "$version" "$index"; else masquerade_rules "$version"; fi |
      on "$name" "$iptables-restore" --wait --noflush
  done
  case $NETWORK in
    vxlan) report_network_up "$name" FlannelIsUp "Flannel is running on this node" ;;
    bgp) start_bird "$index" ;;
  esac
}

# report_network_up NODE REASON MESSAGE
report_network_up() {
  local condition="{type: NetworkUnavailable, status: 'False', reason: $2, message: $3}"
  k patch node "$1" --subresource status --patch "status: {conditions: [$condition]}" >/dev/null
}

node_patch() {
  local ranges
  ranges=$(families "\"$(pod_range 4 "$1")\"" "\"$(pod_range 6 "$1")\"")
  case $NETWORK in
    vxlan) flannel_annotations "$1" ;;
    bgp) calico_annotations "$1" ;;
  esac | jq --raw-input --null-input --argjson ranges "[$ranges]" '{
    metadata: {annotations: [inputs | capture("(?<key>[^=]+)=(?<value>.*)")] | from_entries},
    spec: {podCIDR: $ranges[0], podCIDRs: $ranges}}'
}

flannel_annotations() {
  local prefix=flannel.alpha.coreos.com version
  echo "$prefix/backend-type=vxlan"
  echo "$prefix/kube-subnet-manager=true"
  for version in $(ip_versions); do
    echo "$prefix/$(by_version "$version" public-ip public-ipv6)=$(node_address "$version" "$1")"
    printf '%s={"VNI":1,"VtepMAC":"%s"}\n' \
      "$prefix/$(by_version "$version" backend-data backend-v6-data)" "$(tunnel_mac "$version" "$1")"
  done
}

calico_annotations() {
  echo "projectcalico.org/IPv4Address=$(node_address 4 "$1")/24"
  if is_dual_stack; then echo "projectcalico.org/IPv6Address=$(node_address 6 "$1")/64"; fi
}

# Nothing outside routes to a pod, so what leaves the pod network takes the node's address.
masquerade_rules() {
  cat <<END
*nat
-A POSTROUTING -s $(cluster_range "$1") ! -d $(cluster_range "$1") -j MASQUERADE --random-fully
COMMIT
END
}

# flannel_rules VERSION INDEX: the rules that flannel 0.20.2 makes with --ip-masq.
flannel_rules() {
  local pods masq='-m comment --comment "flanneld masq"' forward='-m comment --comment "flanneld forward"'
  pods=$(cluster_range "$1")
  cat <<END
*nat
:FLANNEL-POSTRTG -
-I POSTROUTING $masq -j FLANNEL-POSTRTG
-A FLANNEL-POSTRTG -m mark --mark 0x4000/0x4000 $masq -j RETURN
-A FLANNEL-POSTRTG -s $pods -d $pods $masq -j RETURN
-A FLANNEL-POSTRTG -s $pods ! -d $(by_version "$1" 224.0.0.0/4 ff00::/8) $masq -j MASQUERADE --random-fully
-A FLANNEL-POSTRTG ! -s $pods -d $(pod_range "$1" "$2") $masq -j RETURN
-A FLANNEL-POSTRTG ! -s $pods -d $pods $masq -j MASQUERADE --random-fully
COMMIT
*filter
:FLANNEL-FWD -
-I FORWARD $forward -j FLANNEL-FWD
-A FLANNEL-FWD -s $pods $forward -j ACCEPT
-A FLANNEL-FWD -d $pods $forward -j ACCEPT
COMMIT
END
}

start_bird() {
  local name=n$1 version
  {
    echo "log stderr all; router id $(node_address 4 "$1"); protocol device {}"
    for version in $(ip_versions); do bird_protocols "$version" "$1"; done
  } | put "$STATE/$name/bird.conf"
  define_part "$name/bird" "$BIRD" -f -c "$STATE/$name/bird.conf" -s /run/bird.ctl
  start_part "$name/bird"
}

# bird_protocols VERSION INDEX: a full mesh, in which each node announces the blackhole route of its own range.
# With a hold time of 0, a session outlasts a frozen BIRD.
bird_protocols() {
  local version=$1 index=$2 peer
  echo "protocol static { ipv$version; route $(pod_range "$version" "$index") blackhole; }"
  echo "protocol kernel { ipv$version { export all; }; persist; metric 0; scan time 2; }"
  for peer in $(peers_of "$index"); do
    cat <<END
protocol bgp {
  local $(node_address "$version" "$index") as 64512;
  neighbor $(node_address "$version" "$peer") as 64512;
  direct; hold time 0; connect delay time 1; connect retry time 2; error wait time 1, 2;
  ipv$version { import all; export where source = RTS_STATIC; next hop self; };
}
END
  done
}

# has_routes_to_peers INDEX
has_routes_to_peers() {
  local version peer
  for version in $(ip_versions); do
    for peer in $(peers_of "$1"); do
      [ -n "$(ip -n "$(netns "n$1")" "-$version" route show "$(pod_range "$version" "$peer")")" ] || return 1
    done
  done
}

start_networks() {
  local index
  for index in $(seq "$NODES"); do start_network "$index"; done
  for index in $(seq "$NODES"); do await "$PATIENCE" has_routes_to_peers "$index"; done
}
