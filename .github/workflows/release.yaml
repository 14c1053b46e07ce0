# Pushes the image to the repository's GitHub packages, and makes a release with the plugin's archives, a krew manifest
# (`kubectl krew install --manifest-url=URL`, with that of attachments.yaml), an SBOM and checksums. Attestations need a
# public repository or GitHub Enterprise Cloud.
#
# It signs with its own GitHub identity, so there is no public key to fetch. To verify a release you need cosign 3 and
# the GitHub CLI. No release has been made yet, so these commands have not been run against one.
#
#   repository=OWNER/NAME tag=v0.1.0
#   image=ghcr.io/${repository,,}:$tag
#   signer=(--certificate-oidc-issuer https://token.actions.githubusercontent.com
#     --certificate-identity "https://github.com/$repository/.github/workflows/release.yaml@refs/tags/$tag")
#
#   cosign verify "${signer[@]}" "$image"
#   gh attestation verify "oci://$image" --repo "$repository"
#   gh attestation verify "oci://$image" --repo "$repository" --predicate-type https://spdx.dev/Document/v2.3
#
#   gh release download "$tag" --repo "$repository"
#   cosign verify-blob "${signer[@]}" --bundle SHA256SUMS.sigstore.json SHA256SUMS
#   sha256sum --check SHA256SUMS
#   gh attestation verify kubectl-attachments-linux-amd64.tar.gz --repo "$repository"
#
# The SBOM, sbom.spdx.json, lists every crate in Cargo.lock, including those that only tests or other platforms use.
# It does not list Rust's standard library, the statically linked C library or the image's CA roots.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: The tag is the package's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml

  ci:
    needs: version
    uses: ./.github/workflows/ci.yaml

  plugin:
    needs: version
    strategy:
      matrix:
        # musl, because a static glibc would load the name lookup modules of whatever glibc a user's machine has.
        include:
          - { platform: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { platform: darwin-amd64, runner: macos-15, target: x86_64-apple-darwin }
          - { platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/rust
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - run: |
          rustup target add "$TARGET"
          cargo build --release --locked --target "$TARGET" --bin kubectl-attachments
          tar -czf "kubectl-attachments-$PLATFORM.tar.gz" LICENSE -C "target/$TARGET/release" kubectl-attachments
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: plugin-${{ matrix.platform }}
          path: kubectl-attachments-*.tar.gz

  # Apart from the jobs that may sign, so that the tools that it installs cannot.
  files:
    needs: plugin
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: plugin-*
          merge-multiple: true
          path: dist
      - run: .ci/release-files "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" dist
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: files
          path: dist

  # Nothing is published until everything else has passed.
  image:
    needs: [ci, files]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    outputs:
      name: ${{ steps.name.outputs.name }}
      digest: ${{ steps.push.outputs.digest }}
    steps:
      - id: name
        name: An image's name is in lower case
        run: echo "name=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"
      - uses: docker/setup-buildx-action@37fe631027851001ddb9b187196cc803df7f5f0e # v4.3.0
      - uses: docker/login-action@4907a6ddec9925e35a0a9e82d7399ccc52663121 # v4.1.0
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - id: metadata
        uses: docker/metadata-action@dc802804100637a589fabce1cb79ff13a1411302 # v6.2.0
        with:
          images: ${{ steps.name.outputs.name }}
          tags: type=semver,pattern=v{{version}}
      - id: push
        uses: docker/build-push-action@53b7df96c91f9c12dcc8a07bcb9ccacbed38856a # v7.3.0
        with:
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ steps.metadata.outputs.tags }}
          labels: ${{ steps.metadata.outputs.labels }}

  # Signatures are made with this workflow's identity, so there is no key to keep. The job builds nothing.
  sign:
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      id-token: write
      packages: write
    env:
      IMAGE: ${{ needs.image.outputs.name }}
      DIGEST: ${{ needs.image.outputs.digest }}
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: files
      - uses: docker/login-action@4907a6ddec9925e35a0a9e82d7399ccc52663121 # v4.1.0
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: sigstore/cosign-installer@6f9f17788090df1f26f669e9d70d6ae9567deba6 # v4.1.2
      - run: cosign sign --yes "$IMAGE@$DIGEST"
      - run: cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
      - name: Attest the image's provenance
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-name: ${{ env.IMAGE }}
          subject-digest: ${{ env.DIGEST }}
      - name: Attest the image's SBOM
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-name: ${{ env.IMAGE }}
          subject-digest: ${{ env.DIGEST }}
          sbom-path: sbom.spdx.json
      - name: Attest the files' provenance
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-checksums: SHA256SUMS
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: files-signature
          path: SHA256SUMS.sigstore.json

  release:
    needs: sign
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: files*
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$PRERELEASE" dist/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
