# Pushing a tag such as v0.2.0 builds, checks, signs and publishes that release. The scripts in release/ do the building,
# and `make dist` runs the same ones on any machine.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

env:
  DIST: target/dist

jobs:
  binaries:
    strategy:
      matrix:
        include:
          - {platform: linux_amd64, runner: ubuntu-24.04}
          - {platform: linux_arm64, runner: ubuntu-24.04-arm}
          - {platform: darwin_amd64, runner: macos-15-intel}
          - {platform: darwin_arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install the crate's version of Rust
        run: |
          toolchain=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$toolchain" --profile minimal
          rustup default "$toolchain"
      - run: release/binaries ${{ matrix.platform }}
      - name: Run the packaged binary
        run: |
          tar -C "$RUNNER_TEMP" -xzf "$DIST"/*.tar.gz
          "$RUNNER_TEMP/kubectl-podfit" crds | cmp - manifests/crds.yaml
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ${{ env.DIST }}/*.tar.gz
          if-no-files-found: error

  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # For signing without a key.
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: ${{ env.DIST }}
          merge-multiple: true
      - uses: sigstore/cosign-installer@v4.0.0
      - uses: anchore/sbom-action/download-syft@v0
      - name: Bundle
        run: |
          # A registry takes only lower case.
          export IMAGE=ghcr.io/${GITHUB_REPOSITORY,,} HOMEPAGE=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          DOWNLOAD_URL=$HOMEPAGE/releases/download/$GITHUB_REF_NAME SIGN=keyless make dist-bundle
      - name: Push and sign the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          pinned=$(cat "$DIST/image.txt")
          charts=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts
          helm=$(tests/lab/helm)
          # skopeo, helm and cosign all read Docker's logins.
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for tag in "$version" "v$version"; do
            skopeo copy --all --preserve-digests "oci-archive:$DIST/podfit_${version}_image.tar" "docker://${pinned%@*}:$tag"
          done
          pushed=$("$helm" push "$DIST/podfit-$version.tgz" "oci://$charts" 2>&1 | tee /dev/stderr | sed -n 's/^Digest: //p')
          cosign sign --yes "$pinned" "$charts/podfit@$pushed"
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--verify-tag --notes "CHANGELOG.md lists the changes. The image is $(cat "$DIST/image.txt").")
          if [[ $GITHUB_REF_NAME == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" "$DIST"/*
