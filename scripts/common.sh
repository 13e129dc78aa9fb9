# shellcheck shell=bash
# Functions and variables that the scripts share. Sourcing this file changes the working directory
# to the repository root, which is $ROOT.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck disable=SC2034
ROOT=$PWD

# Creates an empty directory that is removed on exit, and stores its path in $temp_directory.
make_temporary_directory() {
  temp_directory=$(mktemp -d)
  trap 'rm -rf "$temp_directory"' EXIT
}

enter_temporary_directory() {
  make_temporary_directory
  cd "$temp_directory"
}

# fail MESSAGE
# Prints the tail of $temp_directory/log and MESSAGE, and exits with status 1.
fail() {
  tail -n 60 "$temp_directory/log" >&2
  echo "error: $1" >&2
  exit 1
}

# install_packages DEBIAN_PACKAGE...
# Without root or apt-get, prints the install command and exits with status 2.
install_packages() {
  if [[ $EUID -ne 0 ]] || ! command -v apt-get >/dev/null; then
    echo "error: a tool is missing. On Debian or Ubuntu: sudo apt-get install $*" >&2
    exit 2
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# need_program PROGRAM DEBIAN_PACKAGE...
# Installs the packages if PROGRAM is not in $PATH.
need_program() {
  command -v "$1" >/dev/null || install_packages "${@:2}"
}

# The build script of libfuzzer-sys needs a C++ compiler.
need_compiler() {
  need_program c++ g++
}

# need_cross_compiler GNU_TARGET DEBIAN_ARCHITECTURE
need_cross_compiler() {
  need_program "$1-gcc" "gcc-$1" "libc6-dev-$2-cross"
}

need_cargo_fuzz() {
  need_compiler
  cargo fuzz --version >/dev/null 2>&1 || cargo install --locked cargo-fuzz
}

# The cargo-fuzz flags for an optimized build without a sanitizer. The separate target directory
# keeps this build and a default `cargo fuzz run` from invalidating each other's artifacts.
# shellcheck disable=SC2034
FAST_BUILD_FLAGS=(-O --sanitizer none --target-dir target/fast-fuzz)
