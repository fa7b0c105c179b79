"""The language model of examples/generate as an object with two entry points and two levels, beside the JIT.

Run it in the folder that export_llama.py has written to. The object runs on the example's pool.
"""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tenfuse

EXAMPLE = Path(__file__).parents[1] / "examples/generate"
PROMPT, STEPS, ROUNDS = 128, 16, 15
DRIVER = """
#include "lm.h"
#include "pool.h"
static _Alignas(64) char state[LM_STATE_BYTES], workspace[LM_MAX_WORKSPACE_BYTES];
static pool workers;
float logits[LM_STEP_LOGITS_ELEMENTS];
#define THREADS &(tenfuse_threads){pool_for, &workers, workers.size}
void start(int threads) { pool_start(&workers, threads, LM_STACK_BYTES); }
void stop(void) { pool_stop(&workers); }
int reset(const void* weights) { return lm_init_state(weights, state); }
int prompt(const void* w, const int64_t* x, int n) { return lm_prompt_run(w, state, x, logits, n, workspace, THREADS); }
int step(const void* w, const int64_t* x) { return lm_step_run(w, state, x, logits, workspace, THREADS); }
"""


def timed(reset: Callable[[], Any], prompt: Callable[[], Any], step: Callable[[], Any]) -> tuple[float, float]:
    """The seconds of the prompt, and the median of the steps after it."""
    # The other side's threads must have stopped spinning.
    time.sleep(0.1)
    reset()
    stamps = [time.perf_counter()]
    for call in [prompt] + [step] * STEPS:
        call()
        stamps.append(time.perf_counter())
    return stamps[1] - stamps[0], float(np.median(np.diff(stamps[1:])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantize")
    parser.add_argument("--cpu", default="x86-64-v3,native")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    entries = {name: f"{name}.pt2" for name in ("prompt", "step")}
    module = tenfuse.Module(entries, quantize=options.quantize, tier="llvm", threads=options.threads, mmap=True)
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        folder = Path(scratch).resolve()
        module.save_object(folder / "lm.o", name="lm", cpu=options.cpu, weights=folder / "weights")
        print(f"code: {(folder / 'lm.o').stat().st_size:,} bytes; weights: {(folder / 'weights').stat().st_size:,}")
        (folder / "driver.c").write_text(DRIVER)
        link = ["cc", "-O2", "-shared", "-fPIC", "-pthread", f"-I{EXAMPLE}", "driver.c", "lm.o", "-o", "lm.so"]
        subprocess.run(link, cwd=folder, check=True)
        library, weights = ctypes.CDLL(str(folder / "lm.so")), np.memmap(folder / "weights", mode="r").ctypes
    tokens = np.arange(PROMPT)
    library.start(options.threads)
    sides = (
        (module.reset, lambda: module.prompt(tokens), lambda: module.step(tokens[:1])),
        (
            lambda: library.reset(weights),
            lambda: library.prompt(weights, tokens.ctypes, PROMPT),
            lambda: library.step(weights, tokens.ctypes),
        ),
    )
    rounds = [[timed(*side) for side in sides] for _ in range(ROUNDS + 1)][1:]
    logits = module.step(tokens[:1])["logits"].tobytes()
    assert library.step(weights, tokens.ctypes) == 0
    assert logits == bytes((ctypes.c_char * len(logits)).in_dll(library, "logits"))
    library.stop()
    for k, name in enumerate(entries):
        seconds = statistics.median(ahead[k] for _, ahead in rounds)
        ratio = statistics.median(ahead[k] / jit[k] for jit, ahead in rounds)
        print(f"{name}: {seconds * 1e3:.1f} ms, {ratio:.3f} of the JIT's time")


if __name__ == "__main__":
    main()
