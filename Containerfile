# docs/install.md describes the image. RUNTIME_IMAGE decides which librbd it holds.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-slim-trixie
ARG RUNTIME_IMAGE=docker.io/library/debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get -qq update \
 && apt-get -qq install -y --no-install-recommends g++ libc6-dev librados-dev libradospp-dev librbd-dev >/dev/null
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY proto proto
COPY src src
# Cargo goes by file times, and the cache may be newer than a checkout that differs from it.
RUN --mount=type=cache,id=rbd-sidecar-registry,target=/usr/local/cargo/registry \
    --mount=type=cache,id=rbd-sidecar-target,target=/cache,sharing=locked \
    find . -type f -exec touch {} + \
 && host=$(rustc --print host-tuple) \
 && cargo build --locked --target-dir /cache --release --bin rbd-sidecar \
 && RUSTFLAGS='-C target-feature=+crt-static' \
    cargo build --locked --target-dir /cache --profile shim --no-default-features --bin rbd-shim --target "$host" \
 && install -D -t /out /cache/release/rbd-sidecar "/cache/$host/shim/rbd-shim"

FROM ${RUNTIME_IMAGE} AS runtime
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get -qq update \
 && apt-get -qq upgrade -y >/dev/null \
 && apt-get -qq install -y --no-install-recommends librados2 librbd1 >/dev/null
COPY k8s/image/assemble-root /usr/local/sbin/
COPY --from=build /out /usr/local/bin
RUN assemble-root /image /usr/local/bin/rbd-sidecar /usr/local/bin/rbd-shim
COPY Cargo.lock LICENSE /image/usr/share/doc/rbd-sidecar/

FROM scratch
COPY --from=runtime /image /
LABEL org.opencontainers.image.title=rbd-sidecar \
      org.opencontainers.image.description="Creates, grows and deletes Ceph RBD images through librbd" \
      org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/rbd-sidecar"]
CMD ["serve"]
