#!/usr/bin/env bash
# bare.sh WHEEL PYTHON installs a wheel where there is no PyTorch, and uses it with no compiler or other tool on the path.

set -euo pipefail
wheel=$(realpath "$1")
model=$(realpath "$(dirname "$0")/../../examples/classify/strokes.pt2")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
"$2" -m venv venv
venv/bin/pip install --quiet --no-compile "$wheel"

env -i PATH="$scratch/venv/bin" python - "$model" <<'PYTHON'
import re, subprocess, sys
import numpy, tenfuse

pictures = numpy.eye(8, dtype="float32")[None]
chances = tenfuse.load(sys.argv[1])(pictures)
assert chances.argmax() == 2
numpy.save("x.npy", pictures)
subprocess.run(["tenfuse", "run", sys.argv[1], "-i", "x.npy", "-o", "y.npy"], check=True)
assert numpy.load("y.npy").tobytes() == chances.tobytes()
subprocess.run(["tenfuse", "compile", sys.argv[1], "-o", "model.o"], check=True)

# What the build needed of the system must have come with the wheel.
loaded = re.findall(r"/\S*lib(?:LLVM|asmjit|deflate|fmt|gomp|minizip|xxhash|zstd)\S*", open("/proc/self/maps").read())
assert loaded and all(path.startswith(sys.prefix) for path in loaded), loaded
PYTHON
