# syntax=docker/dockerfile:1

# The compiler runs on the builder's own architecture and cross-compiles, so nothing is emulated.
FROM --platform=$BUILDPLATFORM rust:1.95-slim-bookworm AS toolchain

FROM toolchain AS amd64
ENV TARGET=x86_64-unknown-linux-gnu CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-linux-gnu-gcc

FROM toolchain AS arm64
ENV TARGET=aarch64-unknown-linux-gnu CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc

FROM $TARGETARCH AS build
ARG BUILDARCH TARGETARCH
RUN if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
      rustup target add "$TARGET" && apt-get update && \
      apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi
WORKDIR /src

# The explicit target keeps the flag away from procedural macros, which cannot be static.
COPY <<'BUILD' /build.sh
RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target "$TARGET" --bin csi-attacher
BUILD

# Cargo refuses a manifest if any of its targets is missing, so the whole repository comes in.
COPY . .
RUN sh /build.sh && cp "target/$TARGET/release/csi-attacher" /

# No USER: like the Go attacher's image, this one runs as root unless told otherwise, since sockets are often root's.
FROM scratch
COPY --from=toolchain /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /csi-attacher /
ENTRYPOINT ["/csi-attacher"]
