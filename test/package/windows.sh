#!/usr/bin/env bash
# windows.sh TENFUSE runs an object for Windows under Wine, and compares its output with that of one for Linux.

set -euo pipefail
tenfuse=$(realpath "$1")
here=$(realpath "$(dirname "$0")")
scratch=$(mktemp -d)
export WINEPREFIX="$scratch/wine" WINEDEBUG=-all
trap 'wineserver --kill --wait || true; rm -rf "$scratch"' EXIT
cd "$scratch"

# A softmax keeps each row on the stack, so its frame has several pages.
cat >rows.ir <<'IR'
graph(%x : Float(64, 6000)):
  %y : Tensor = aten::softmax(%x, 1)
  %z : Tensor = aten::layer_norm(%y, [6000], None, None, 1e-05, False)
  return (%z)
IR
build() {
  "$tenfuse" compile rows.ir "$here/../../examples/classify/strokes.pt2" -o model.o --cpu x86-64-v3,x86-64-v4 --target "$1"
  "${@:2}" -Wall -Werror -I. "$here/portable.c" model.o
}
build x86_64-linux-gnu cc -o linux
build x86_64-windows-msvc x86_64-w64-mingw32-gcc -o windows.exe
./linux | tee expected
wine windows.exe | tr -d '\r' | diff expected -
