# shellcheck shell=bash
# What the Dockerfile needs beside it. The working folder is the checkout, and the caller has `die`.

# fill_context FOLDER BINARY: SSL_CERT_FILE picks the root certificates.
fill_context() {
  local roots=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
  [[ -s $roots || -n ${SSL_CERT_FILE:-} ]] || roots=/etc/pki/tls/certs/ca-bundle.crt
  [[ -s $roots ]] || die "found no root certificates; install ca-certificates, or set SSL_CERT_FILE"
  # Unlike ldd, this can read a binary of any architecture.
  [[ $(readelf --program-headers "$2") == *LOAD* ]] || die "cannot read $2 with readelf"
  [[ $(readelf --program-headers "$2") != *INTERP* ]] || die "the binary is not static"
  mkdir -p "$1"
  install -m 755 "$2" "$1/podfit"
  install -m 644 "$roots" "$1/ca-certificates.crt"
  cp image/Dockerfile "$1"
}
