# Publishes the image, the binaries, the chart and the manifests of a version tag, under the
# name of whichever repository it runs in.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image, and take the binary from it
        run: |
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --tag "portdrift:$ARCH" .
          mkdir built
          docker save --output built/image.tar "portdrift:$ARCH"
          docker cp "$(docker create "portdrift:$ARCH"):/portdrift" built/portdrift
      - name: Check that the tag is the binary's version and the chart's
        run: |
          version=${GITHUB_REF_NAME#v}
          test "$(built/portdrift --version)" = "portdrift $version"
          grep -Fx "version: $version" deploy/helm/portdrift/Chart.yaml
          grep -Fx "appVersion: $version" deploy/helm/portdrift/Chart.yaml
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: built
          retention-days: 1

  type-check:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup default 1.95 && rustup component add clippy
      - run: .ci/run --targets

  workstation:
    needs: type-check
    strategy:
      matrix:
        include:
          - {platform: darwin-amd64, runner: macos-15, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin}
          # With the C runtime linked in, it needs no Visual C++ redistributable.
          - platform: windows-amd64
            runner: windows-2025
            target: x86_64-pc-windows-msvc
            flags: -C target-feature=+crt-static
            suffix: .exe
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
      RUSTFLAGS: ${{ matrix.flags }}
      PROGRAM: target/${{ matrix.target }}/release/portdrift${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup default 1.95 && rustup target add "$TARGET"
      - run: cargo build --release --locked --package portdrift --target "$TARGET"
      - name: Check that it reads a snapshot, and says that `scan` needs Linux
        run: |
          "$PROGRAM" check --from examples/lab-snapshot.json --fail-on never
          { "$PROGRAM" scan 2>&1 || true; } | grep "needs Linux"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ${{ env.PROGRAM }}
          retention-days: 1

  publish:
    needs: [build, workstation]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: "{linux,darwin,windows}-*"
          path: built
      - name: Name the image
        run: |
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - name: Package the binaries, the chart and the manifests
        run: |
          repository=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          # Artifacts lose their modes.
          chmod +x built/*/portdrift*
          deploy/krew/package "$GITHUB_REF_NAME" "$repository" built dist
          docs=$repository/blob/$GITHUB_REF_NAME/docs
          sed -i -e "s|repository: localhost/portdrift|repository: $IMAGE|" -e "/No image is published/d" \
            -e "s|docsUrl: docs|docsUrl: $docs|" deploy/helm/portdrift/values.yaml
          helm package deploy/helm/portdrift --destination dist
          deploy/generate dist/portdrift.yaml
          sed "s| docs/| $docs/|" deploy/helm/portdrift/files/alerts.yaml >dist/alerts.yaml
          (cd dist && sha256sum -- *) >SHA256SUMS
      - name: Push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for arch in amd64 arm64; do
            docker load --input "built/linux-$arch/image.tar"
            docker tag "portdrift:$arch" "$IMAGE:$VERSION-$arch"
            docker push "$IMAGE:$VERSION-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
