# shellcheck shell=bash
# A node that reboots, leaves the cluster or joins it again. Its disk stays, and all that its kernel held is lost.

index_of() {
  [[ $1 =~ ^n[0-9]+$ && -d $STATE/$1 ]] || die "$LAB_NAME has no node '$1'"
  has_network || die "this needs a lab with a NETWORK"
  echo "${1#n}"
}

power_off() {
  local name=n$1
  await "$PATIENCE" end_processes_of "$name"
  on hub ip link del "v$name"
  on hub ip link del "m$name"
  ip netns del "$(netns "$name")"
  await "$PATIENCE" remove_cgroups "$name"
  rm -f "$STATE/$name"/{booted,*.pid}
}

power_on() {
  local host
  start_node "$1"
  # A real machine keeps its MAC addresses.
  for host in hub $(nodes); do ip -n "$(netns "$host")" neigh flush all; done
  await "$PATIENCE" k get node "n$1"
  start_network "$1"
  await "$PATIENCE" k wait --for=condition=Ready "node/n$1" --timeout=60s
}

reboot_machine() {
  power_off "$1"
  power_on "$1"
}

leave_machine() {
  local peer
  power_off "$1"
  k delete node "n$1" >/dev/null
  for peer in $(peers_of "$1"); do forget_peer "$peer" "$1"; done
}

join_machine() {
  local peer
  power_on "$1"
  for peer in $(peers_of "$1"); do learn_peer "$peer" "$1"; done
}
