# shellcheck shell=bash
# Images, written straight into docker-archive files: the lab has no registry and needs no builder.

# archive NAME CONFIG_JSON [TAG]: pack $STATE/image-NAME/root as localhost/NAME:TAG in $STATE/NAME.tar.
archive() {
  local dir=$STATE/image-$1 digest
  tar -C "$dir/root" -cf "$dir/layer.tar" .
  digest=$(sha256sum "$dir/layer.tar" | cut -d' ' -f1)
  cat >"$dir/config.json" <<END
{"architecture": "$(architecture)", "os": "linux", "config": $2,
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
END
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"localhost/$1:${3:-lab}\"], \"Layers\": [\"layer.tar\"]}]" \
    >"$dir/manifest.json"
  tar -C "$dir" -cf "$STATE/$1.tar" config.json manifest.json layer.tar
  rm -r "$dir"
}

# localhost/busybox:lab is busybox and `answer`. It is also the sandbox image.
build_workload_image() {
  local root=$STATE/image-busybox/root
  ((NODES > 0)) || return 0
  mkdir -p "$root"/{bin,tmp}
  gcc -O -static -Wall -Werror -o "$STATE/answer" "$LAB_SOURCE/answer.c"
  cp "$STATE/answer" "$(command -v busybox)" "$root/bin/"
  busybox --list | grep -vx busybox | sed "s|^|$root/bin/|" | xargs -n1 ln -s busybox
  archive busybox '{"Cmd": ["sleep", "2147483647"], "Env": ["PATH=/bin"]}'
}

load() {
  local name
  for name in $(nodes); do import_image "$name" "$1"; done
  if guest_runs; then import_image "$GUEST" "$1"; fi
}

# load_binary FILE TAG
load_binary() {
  install -D "$1" "$STATE/image-portdrift/root/portdrift"
  archive portdrift '{"Entrypoint": ["/portdrift"], "User": "65532"}' "$2"
  load "$STATE/portdrift.tar"
}

load_portdrift() {
  [ ! -f "$STATE/portdrift.loaded" ] || return 0
  if [ -n "${PORTDRIFT_IMAGE:-}" ]; then
    load "$PORTDRIFT_IMAGE"
  else
    [ -x "${PORTDRIFT_BIN:-}" ] || die "set PORTDRIFT_BIN to a static portdrift binary, or use tests/run"
    load_binary "$PORTDRIFT_BIN" lab
  fi
  touch "$STATE/portdrift.loaded"
}
