#!/usr/bin/env bash
# run.sh BUILD CMAKE_ARGUMENT... installs the build, moves it, and builds and runs a project that lies elsewhere.

set -euo pipefail
source=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cmake --install "$1" --prefix "$scratch/first" >/dev/null
cp -r "$(dirname "$0")/project" "$(dirname "$0")/../../examples/classify" "$scratch/"
shift
cd "$scratch"
mv first moved
export XDG_CACHE_HOME="$scratch/cache"

cmake -S project -B build -G Ninja -DCMAKE_PREFIX_PATH="$scratch/moved" "$@"
cmake --build build
diff <(build/outside) <(printf '0 2.5 5\nabsent.pt2\n')
moved/bin/tenfuse --version

cmake -S classify -B classify/build -G Ninja -DCMAKE_PREFIX_PATH="$scratch/moved"
cmake --build classify/build
classify/build/classify

if cmake -S "$source" -B lacking -G Ninja -DCMAKE_DISABLE_FIND_PACKAGE_{fmt,LLVM}=ON >log 2>&1; then exit 1; fi
grep 'sudo apt-get install libfmt-dev llvm-22-dev$' log

# Any other symbol could clash with the host program's own LLVM.
nm --dynamic --defined-only --demangle "$(find moved -name libtenfuse.so)" >symbols
grep -q 'tenfuse::compile' symbols
! grep -v 'tenfuse::' symbols
