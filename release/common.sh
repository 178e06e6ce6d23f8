# shellcheck shell=bash disable=SC2034 # the other scripts use these
# What the release scripts share. It has to work in the bash 3.2 of macOS. The working folder is the checkout.

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml | head -n 1)
dist=${DIST:-target/dist}
# Where the image is to be pushed, and where the files are to be downloaded from.
image=${IMAGE:-localhost/podfit}
download_url=${DOWNLOAD_URL:-http://localhost/podfit/v$version}
platforms="linux_amd64 linux_arm64 darwin_amd64 darwin_arm64"

say() { echo "dist: $*" >&2; }

die() {
  say "$*"
  exit 1
}

host_platform() { uname -sm | tr 'A-Z ' a-z_ | sed 's/x86_64/amd64/; s/aarch64/arm64/'; }

archive_of() { echo "podfit_${version}_$1.tar.gz"; }

target_of() {
  case $1 in
    linux_amd64) echo x86_64-unknown-linux-gnu ;;
    linux_arm64) echo aarch64-unknown-linux-gnu ;;
    darwin_amd64) echo x86_64-apple-darwin ;;
    darwin_arm64) echo aarch64-apple-darwin ;;
    *) die "there is no platform $1; they are $platforms" ;;
  esac
}
