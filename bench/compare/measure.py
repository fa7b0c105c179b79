"""Checks each peer's results, and then times all of them in interleaved rounds."""

import ctypes
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy
import peers
import torch
from workloads import Workload

ROUND_SECONDS = 0.02
# Long enough for the last peer's workers to stop spinning.
PAUSE_SECONDS = 0.02
TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# Random weights round far worse than trained ones. docs/quantization.md has the accuracy.
INT8_TOLERANCE = 0.3


def leaves(result: object) -> list[torch.Tensor]:
    return [
        x if torch.is_tensor(x) else torch.tensor(numpy.asarray(x)) for x in torch.utils._pytree.tree_leaves(result)
    ]


def check(peer: str, work: Workload, got: object) -> None:
    for actual, expected in zip(leaves(got), leaves(work.function(*work.inputs)), strict=True):
        tolerance = INT8_TOLERANCE if peer.endswith("int8") else TOLERANCE.get(expected.dtype, 0.0)
        scale = float(expected.double().abs().nan_to_num(0, 0).max()) if expected.numel() else 0.0
        if not torch.allclose(actual.double(), expected.double(), tolerance, tolerance * scale, equal_nan=True):
            raise RuntimeError(f"{peer} gives a wrong result for {work.name} ({work.group})")


def seconds_per_call(run: peers.Runner, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def run_times(work: Workload, names: Sequence[str], rounds: int) -> dict[str, float]:
    """The median over the rounds of each peer's seconds a call."""
    torch.compiler.reset()
    runners = {name: peers.PEERS[name](work) for name in names}
    calls = {}
    for name, run in runners.items():
        result = run()
        if name != "moving the bytes":
            check(name, work, result)
        del result
        calls[name] = max(2, int(ROUND_SECONDS / seconds_per_call(run, 3)))
    samples: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(PAUSE_SECONDS)
            seconds_per_call(run, 1 + calls[name] // 4)
            samples[name].append(seconds_per_call(run, calls[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def compile_times(work: Workload) -> dict[str, float]:
    """From one exported graph to the first result of optimised code, with our cache emptied."""
    import tenfuse

    program = torch.export.export(peers.as_module(work), work.inputs)
    module = program.module(check_guards=False)
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "model.pt2")
        torch.export.save(program, archive)
        tenfuse._core.clear_cache()
        ours = seconds_per_call(lambda: tenfuse.load(archive, tier="llvm")(*work.inputs), 1)
    with torch._inductor.config.patch(freezing=work.is_model):
        theirs = seconds_per_call(lambda: torch._inductor.compile(module, list(work.inputs))(*work.inputs), 1)
    return {"Inductor": theirs, "tenfuse": ours}


def keep_freed_memory() -> None:
    """From here on glibc keeps what is freed, so that PyTorch's large outputs reuse their pages as ours do."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL("libc.so.6")
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, 2**31 - 1)
