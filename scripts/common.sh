# Sourced by the scripts here. It moves to the checkout's root, and offers the set-up that they share.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/tenfuse-development"
venv="$cache/venv"

# With these, ccache lets the wheel's build reuse the objects of the release build.
export CC=gcc CXX=g++ CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR="$PWD"
export CMAKE_BUILD_PARALLEL_LEVEL="${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

step() { printf '\n== %s (%d:%02d)\n' "$*" $((SECONDS / 60)) $((SECONDS % 60)); }

install_debian() {
  local missing=() package root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  step "Installing ${missing[*]}"
  ((EUID == 0)) || root=(sudo)
  "${root[@]}" apt-get update -qq
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

build_libraries=(llvm-22-dev libzstd-dev zlib1g-dev libasmjit-dev libcli11-dev libdeflate-dev libdlpack-dev libeigen3-dev
  libfmt-dev libminizip-dev libxxhash-dev libprotozero-dev nlohmann-json3-dev)
test_libraries=(libgtest-dev libgmock-dev librapidcheck-dev libbenchmark-dev libzip-dev)

install_build_tools() { install_debian g++ cmake ninja-build ccache pkg-config python3-dev python3-venv "${build_libraries[@]}"; }

install_test_tools() {
  install_build_tools
  install_debian git "${test_libraries[@]}" qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
}

install_clang() { install_debian clang-22 lld-22 lld libclang-rt-22-dev clang-format-22 clang-tidy-22; }

# The environment lies outside the checkout, and is made again only when the requirements change.
install_python_tools() {
  cmp -s scripts/requirements.txt "$venv/requirements.txt" && return
  step "Installing Python packages in $venv"
  /usr/bin/python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --no-cache-dir --no-compile --requirement scripts/requirements.txt
  cp scripts/requirements.txt "$venv/"
}

# run_steps "DEFAULT..." "OTHER..." ASKED... calls the function step_NAME for each name asked, or else each default.
run_steps() {
  local defaults=$1 all="$1 $2" name
  shift 2
  for name in "$@"; do
    [[ " $all " == *" $name "* ]] || { echo "usage: $0 [STEP...], of: $all" >&2; exit 2; }
  done
  for name in ${*:-$defaults}; do "step_$name"; done
  step "Passed"
}
