# The krew manifest. `deploy/krew/package` fills in the version, the URLs and the checksums.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: portdrift
spec:
  version: "@VERSION@"
  homepage: "@HOMEPAGE@"
  shortDescription: Find host port drift and explain Pending pods
  description: |
    Compares what the API server, the scheduler, the container runtime and the
    kernel say of each host port, and shows where they disagree. Gives every
    node's verdict on a Pending pod, and says whether the scheduler is right.
  caveats: |
    `why` needs nothing in the cluster. For `check` and `ports` to see the
    nodes' kernels, install the portdrift Helm chart.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: amd64}
      uri: "@DOWNLOADS@/portdrift-linux-amd64.tar.gz"
      sha256: "@SHA256_linux-amd64@"
      bin: portdrift
    - selector:
        matchLabels: {os: linux, arch: arm64}
      uri: "@DOWNLOADS@/portdrift-linux-arm64.tar.gz"
      sha256: "@SHA256_linux-arm64@"
      bin: portdrift
    - selector:
        matchLabels: {os: darwin, arch: amd64}
      uri: "@DOWNLOADS@/portdrift-darwin-amd64.tar.gz"
      sha256: "@SHA256_darwin-amd64@"
      bin: portdrift
    - selector:
        matchLabels: {os: darwin, arch: arm64}
      uri: "@DOWNLOADS@/portdrift-darwin-arm64.tar.gz"
      sha256: "@SHA256_darwin-arm64@"
      bin: portdrift
    - selector:
        matchLabels: {os: windows, arch: amd64}
      uri: "@DOWNLOADS@/portdrift-windows-amd64.tar.gz"
      sha256: "@SHA256_windows-amd64@"
      bin: portdrift.exe
