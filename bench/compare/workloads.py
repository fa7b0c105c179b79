"""Reads workload files.

A file defines `kernel_NAME(rows)` and `model_NAME()` functions, which return a callable and its inputs, and `ROWS`,
which maps each size's name to a number of rows. `FOR_XLA` may name the kernels that also take JAX's arrays.
"""

import re
import runpy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    group: str
    function: Callable[..., Any]
    inputs: tuple[torch.Tensor, ...]
    runs_on_xla: bool = False

    @property
    def is_model(self) -> bool:
        return self.group == "model"


def read(files: Sequence[Path], only: str) -> Iterator[Workload]:
    """Makes each workload whose "name.group" matches, one at a time, since their tensors are large."""
    for file in files:
        definitions = runpy.run_path(str(file))
        for symbol, make in definitions.items():
            kind, _, name = symbol.partition("_")
            groups = {"kernel": list(definitions.get("ROWS", ())), "model": ["model"]}.get(kind, [])
            for group in groups:
                if not re.search(only, f"{name}.{group}"):
                    continue
                torch.manual_seed(0)
                function, inputs = make(definitions["ROWS"][group]) if kind == "kernel" else make()
                yield Workload(name, group, function, tuple(inputs), name in definitions.get("FOR_XLA", ()))
