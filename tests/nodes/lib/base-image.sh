#!/usr/bin/env bash
# A stand-in for the Dockerfile's base image, made of this machine's own compilers.

# The files of the installed PACKAGEs and of all that they depend on, named as under a merged /usr.
package_files() {
  local packages
  packages=$(apt-cache depends --recurse --installed --important "$@" | grep '^[a-z]')
  # Of two alternatives, one may not be installed.
  { xargs dpkg --listfiles <<<"$packages" 2>/dev/null || true; } |
    sed -E -n 's,^/(s?bin|lib|lib64)/,/usr&,; \,^/usr/share/,d; \,^/(usr|etc/ld),s,^/,,p' | sort --unique
}

# Writes the stand-in's root file system to the tar file ARCHIVE.
pack_base_files() {
  need apt-cache=apt dpkg=dpkg gcc=gcc
  local links
  links=$(dirname "$1")/links
  mkdir -p "$links"/{tmp,usr/local/bin}
  ln -s usr/{bin,sbin,lib,lib64} "$links"
  ln -s /usr/bin/gcc "$links/usr/local/bin/cc"
  {
    package_files gcc libc6-dev dash coreutils
    echo etc/ssl/certs/ca-certificates.crt
  } | tar --create --file "$1" --directory / --no-recursion --ignore-failed-read --warning=no-failed-read --files-from -
  tar --append --file "$1" --owner=0 --group=0 --directory "$links" .
  tar --append --file "$1" --owner=0 --group=0 --directory "$(rustc --print sysroot)" \
    --transform 's,^,usr/local/,S' --exclude lib/rustlib/src bin/cargo bin/rustc lib
}
