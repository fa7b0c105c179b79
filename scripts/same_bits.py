"""Runs random graphs and layers with two builds of the command, and lists those whose outputs differ in any bit."""

import argparse
import os
import random
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import load_file
from same_objects import export, random_layer


def outcome(command: str, arguments: list[str]) -> str | dict[str, bytes]:
    """The error, or else the outputs' bytes. A NaN's sign and payload are left open, so all NaNs become one."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outputs.safetensors")
        done = subprocess.run([*shlex.split(command), "run", *arguments, "-o", path], capture_output=True, text=True)
        if done.returncode:
            return f"status {done.returncode}: {done.stderr}"
        outputs = {
            name: x.where(~x.isnan(), torch.nan) if x.is_floating_point() else x for name, x in load_file(path).items()
        }
        return {
            name: x.flatten().view(torch.uint8).numpy().tobytes() if x.numel() else b"" for name, x in outputs.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("random_export", help="the program that writes random graphs")
    parser.add_argument("commands", nargs=2, help="each may start with an emulator")
    parser.add_argument("--graphs", type=int, default=60)
    parser.add_argument("--layers", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        subprocess.run([options.random_export, folder, f"--count={options.graphs}"], check=True)
        jobs = [[f"{folder}/{seed + 1}.ir"] for seed in range(options.graphs)]
        jobs += [
            [str(export(Path(folder, f"{k}.pt2"), *random_layer(random.Random(k))))] for k in range(options.layers)
        ]
        layers = torch.nn.Sequential(torch.nn.Linear(256, 200), torch.nn.GELU(), torch.nn.Linear(200, 300))
        for rows in 1, 13:
            path = export(Path(folder, f"rows{rows}.pt2"), layers, (torch.ones(rows, 256),))
            jobs += [[str(path), "--quantize", form] for form in ("int8", "int4")]
        results = list(pool.map(lambda job: [outcome(command, job) for command in options.commands], jobs))
    differing = [(job, pair) for job, pair in zip(jobs, results, strict=True) if pair[0] != pair[1]]
    for job, pair in differing:
        print(*job, *(each for each in pair if isinstance(each, str)))
    refused = sum(isinstance(first, str) for first, _ in results)
    print(f"{len(jobs) - refused} runs and {refused} refusals; {len(differing)} differ")
    sys.exit(bool(differing) or refused > len(jobs) // 2)


if __name__ == "__main__":
    main()
