# shellcheck shell=bash
# Shared by tests/run, tests/demo and .ci/run: installs what they need, and builds the image.

REPOSITORY=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/..")
LAB=$REPOSITORY/tests/lab/lab
WORK=$REPOSITORY/target/lab
export PATH=$WORK/venv/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

need_root() {
  ((EUID == 0)) && return
  echo "$0 makes namespaces and runs kubelets, so it needs root: sudo -E env \"PATH=\$PATH\" $0" >&2
  exit 2
}

apt_install() {
  [ "$(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" != $# ] || return 0
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

install_build_tools() {
  "$LAB" install
  apt_install buildah
  command -v cargo >/dev/null || curl --proto =https -fsSL https://sh.rustup.rs | sh -s -- -y --no-modify-path
}

install_test_tools() {
  install_build_tools
  PROGRAMS=current "$LAB" install
  apt_install python3-venv prometheus prometheus-alertmanager fonts-dejavu-core
  command -v chromium >/dev/null || apt_install chromium
  [ -x "$WORK/venv/bin/pip" ] || python3 -m venv "$WORK/venv"
  "$WORK/venv/bin/pip" install --quiet --disable-pip-version-check -r "$REPOSITORY/tests/requirements.txt"
  [ -x "$WORK/oracle/bin/pip" ] || python3 -m venv "$WORK/oracle"
  "$WORK/oracle/bin/pip" install --quiet --disable-pip-version-check -r "$REPOSITORY/tests/policies/requirements.txt"
}

# From here on cargo links statically, so that the Rust tests' binary can run in the lab, and the last release's build
# can share their dependencies.
link_statically() {
  local variable
  CARGO_BUILD_TARGET=$(rustc --print host-tuple)
  variable=CARGO_TARGET_${CARGO_BUILD_TARGET//-/_}_RUSTFLAGS
  export CARGO_BUILD_TARGET "${variable^^}=-C target-feature=+crt-static"
}

# Sets PORTDRIFT_BIN to that binary. It saves the image's build, which takes a third of a cold run.
use_debug_binary() {
  export PORTDRIFT_BIN=$WORK/portdrift-debug
  cargo test --workspace --locked --no-run --quiet
  install --strip "$REPOSITORY/target/$CARGO_BUILD_TARGET/debug/portdrift" "$PORTDRIFT_BIN"
}

buildah() { command buildah --root "$WORK/containers" --runroot "$WORK/containers-run" --storage-driver vfs "$@"; }

# An empty image that becomes a builder once this machine's compilers are mounted into it.
make_stand_in_builder() {
  local container root
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  mkdir -p "$root/tmp"
  ln -s usr/bin usr/lib usr/lib64 "$root"
  buildah config --env PATH=/rust/bin:/usr/bin --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true "$container"
  buildah commit --quiet --rm "$container" localhost/stand-in-builder >/dev/null
}

# Builds the Dockerfile with no registry. Sets PORTDRIFT_IMAGE, and PORTDRIFT_BIN to the binary inside it.
# A PORTDRIFT_BIN that is set already is used as it is.
build_image() {
  local container
  [ -z "${PORTDRIFT_BIN:-}" ] || return 0
  if [ -n "${QUICK_BUILD:-}" ]; then
    link_statically
    use_debug_binary
    return
  fi
  export PORTDRIFT_IMAGE=$WORK/portdrift.tar PORTDRIFT_BIN=$WORK/portdrift
  mkdir -p "$WORK/build"
  cargo fetch --locked --manifest-path "$REPOSITORY/Cargo.toml"
  make_stand_in_builder
  buildah build --pull-never --isolation chroot --build-arg BUILDER=localhost/stand-in-builder \
    --volume /usr:/usr:ro --volume /etc/alternatives:/etc/alternatives:ro \
    --volume "$(rustc --print sysroot):/rust:ro" --volume "${CARGO_HOME:-$HOME/.cargo}:/cargo" \
    --volume "$WORK/build:/src/target" --tag localhost/portdrift:lab "$REPOSITORY"
  rm -f "$PORTDRIFT_IMAGE"
  buildah push --quiet localhost/portdrift:lab "docker-archive:$PORTDRIFT_IMAGE:localhost/portdrift:lab"
  container=$(buildah from --pull-never localhost/portdrift:lab)
  install "$(buildah mount "$container")/portdrift" "$PORTDRIFT_BIN"
  buildah rm "$container" >/dev/null
  buildah rmi --all >/dev/null
}
