# Any Debian image with Rust, gcc and CA roots will do. A static program needs glibc 2.34 or later to look up host names.
ARG BASE=docker.io/library/rust:1.95-slim-bookworm

# The compiler runs on the builder's own architecture and cross-compiles, so nothing is emulated.
FROM --platform=$BUILDPLATFORM $BASE AS build
ARG BUILDARCH
ARG TARGETARCH
RUN case "$TARGETARCH" in \
      amd64) echo x86_64 >/cpu ;; \
      arm64) echo aarch64 >/cpu ;; \
      *) echo "The architecture '$TARGETARCH' is not supported." >&2 && exit 1 ;; \
    esac
RUN if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
      rustup target add "$(cat /cpu)-unknown-linux-gnu" && apt-get update && \
      apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi
# With FIPS=true, TLS uses the FIPS module of AWS-LC.
ARG FIPS=false
RUN case "$FIPS" in \
      false) touch /features ;; \
      true) echo fips >/features && apt-get update && \
        apt-get install --yes --no-install-recommends build-essential cmake golang-go perl ;; \
      *) echo "FIPS must be true or false, not '$FIPS'." >&2 && exit 1 ;; \
    esac
WORKDIR /src

# Cargo refuses a manifest if any of its targets is missing, so the whole repository comes in.
COPY . .
# The explicit target keeps the flags away from procedural macros, which cannot be static.
# Packed relocations save memory, and a linker that lacks them only warns.
# In a static binary, the getrandom crate would read /dev/urandom and not ask the kernel.
RUN target="$(cat /cpu)-unknown-linux-gnu" && \
    RUSTFLAGS="-C target-feature=+crt-static -C linker=$(cat /cpu)-linux-gnu-gcc -C link-arg=-zpack-relative-relocs \
      --cfg getrandom_backend=\"linux_getrandom\"" \
      cargo build --release --locked --target "$target" --features "$(cat /features)" --bin csi-attacher && \
    cp "target/$target/release/csi-attacher" /

# No USER: like the Go attacher's image, this one runs as root unless told otherwise, since sockets are often root's.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /csi-attacher /
ENTRYPOINT ["/csi-attacher"]
