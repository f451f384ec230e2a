# Publishes the image, the binaries, the chart and the manifests of a version tag, under the
# name of whichever repository it runs in.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

jobs:
  image:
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
      - run: BINARY=built/portdrift .ci/platform "linux-$ARCH" smoke-test
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.arch }}
          path: built/image.tar
          retention-days: 1

  binary:
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04, steps: build unit-tests smoke-test}
          - {platform: linux-arm64, runner: ubuntu-24.04, steps: build unit-tests smoke-test}
          - {platform: darwin-amd64, runner: macos-15, steps: build smoke-test}
          - {platform: darwin-arm64, runner: macos-15, steps: build smoke-test}
          # The next job runs it on Windows itself.
          - {platform: windows-amd64, runner: ubuntu-24.04, steps: build}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup default 1.95
      - run: .ci/platform ${{ matrix.platform }} ${{ matrix.steps }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: target/platforms/${{ matrix.platform }}
          retention-days: 1

  windows:
    needs: binary
    runs-on: windows-2025
    timeout-minutes: 10
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: windows-amd64
          path: target/platforms/windows-amd64
      - run: .ci/platform windows-amd64 smoke-test
        shell: bash

  publish:
    needs: [image, binary, windows]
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
          pattern: "{image,linux,darwin,windows}-*"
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
            docker load --input "built/image-$arch/image.tar"
            docker tag "portdrift:$arch" "$IMAGE:$VERSION-$arch"
            docker push "$IMAGE:$VERSION-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
