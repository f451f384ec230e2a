# shellcheck shell=bash
# Installs the programs that the lab runs. Whatever is present already is left alone.

KUBERNETES_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl)
HELM_VERSION=3.19.0
COREDNS_VERSION=1.8.4
DEBIAN_PACKAGES=(busybox-static ca-certificates conntrack containernetworking-plugins curl etcd-server gcc
  iproute2 ipset iptables jq libc6-dev nftables openssl procps python3 util-linux)

architecture() { uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'; }

install_tools() {
  install_packages
  mkdir -p "$LAB_TOOLS"
  install_bird
  has_kubernetes || link_kubernetes || install_from_conda || download_kubernetes
  command -v helm >/dev/null || download_helm
  [ -x "$LAB_TOOLS/coredns/bin/coredns" ] || install_coredns
  [ "$PROGRAMS" != current ] || install_current_programs
}

install_packages() {
  local package packages=("${DEBIAN_PACKAGES[@]}")
  # Docker's packages bring these two, and conflict with Debian's.
  for package in containerd runc; do command -v "$package" >/dev/null || packages+=("$package"); done
  install_missing "${packages[@]}"
}

# install_missing PACKAGE...
install_missing() {
  local package missing=()
  command -v dpkg-query >/dev/null || die "install these by hand: $*"
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

has_kubernetes() {
  local program
  for program in "${KUBERNETES_PROGRAMS[@]}"; do [ -x "$BIN/$program" ] || return 1; done
}

link_kubernetes() {
  local program
  [ "$(kubelet --version 2>/dev/null)" = "Kubernetes v$K8S" ] || return 1
  for program in "${KUBERNETES_PROGRAMS[@]}"; do command -v "$program" >/dev/null || return 1; done
  mkdir -p "$BIN"
  for program in "${KUBERNETES_PROGRAMS[@]}"; do
    [ -x "$BIN/$program" ] || ln -s "$(command -v "$program")" "$BIN/$program"
  done
}

install_from_conda() {
  local conda
  conda=$(command -v micromamba || command -v conda) || return 1
  "$conda" create -y -q -p "${BIN%/bin}" --override-channels -c conda-forge \
    "kubernetes-server=$K8S" "kubernetes-node=$K8S" "kubernetes-client=$K8S" kubernetes-helm
}

# download URL CHECKSUM_URL FILE: FILE appears only if it has the published SHA-256.
download() {
  local checksum
  checksum=$(curl -fsSL --retry 3 "$2" | cut -d' ' -f1)
  curl -fsSL --retry 3 -o "$3.part" "$1"
  echo "$checksum  $3.part" | sha256sum --check --quiet || die "$1 does not match its checksum"
  mv "$3.part" "$3"
}

download_kubernetes() {
  local program url
  mkdir -p "$BIN"
  for program in "${KUBERNETES_PROGRAMS[@]}"; do
    url=https://dl.k8s.io/release/v$K8S/bin/linux/$(architecture)/$program
    download "$url" "$url.sha256" "$BIN/$program"
    chmod +x "$BIN/$program"
  done
}

install_coredns() {
  local conda url folder=$LAB_TOOLS/coredns
  if conda=$(command -v micromamba || command -v conda); then
    "$conda" create -y -q -p "$folder" --override-channels -c conda-forge "coredns=$COREDNS_VERSION"
    return
  fi
  url=https://github.com/coredns/coredns/releases/download/v$COREDNS_VERSION/coredns_${COREDNS_VERSION}_linux_$(architecture).tgz
  mkdir -p "$folder/bin"
  download "$url" "$url.sha256" "$folder/coredns.tgz"
  tar -C "$folder/bin" -xzf "$folder/coredns.tgz" coredns
}

download_helm() {
  local url
  url=https://get.helm.sh/helm-v$HELM_VERSION-linux-$(architecture).tar.gz
  download "$url" "$url.sha256sum" "$BIN/helm.tar.gz"
  tar -C "$BIN" --strip-components 1 -xzf "$BIN/helm.tar.gz" "linux-$(architecture)/helm"
  rm "$BIN/helm.tar.gz"
}
