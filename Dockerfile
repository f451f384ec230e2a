# Any image with Rust, a C compiler and a static libc will do. It builds for its own architecture.
ARG BUILDER=docker.io/library/rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Naming the target keeps crt-static away from build scripts and procedural macros.
RUN target="$(rustc --print host-tuple)" \
    && RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --package portdrift --target "$target" \
    && cp "target/$target/release/portdrift" /portdrift

FROM scratch
LABEL org.opencontainers.image.title=portdrift \
      org.opencontainers.image.description="Finds host ports on which Kubernetes and its nodes disagree" \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /portdrift /portdrift
USER 65532
ENTRYPOINT ["/portdrift"]
