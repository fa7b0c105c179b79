"""What `explain` and `profile` return."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

_ROUNDS = 7


@dataclass(frozen=True)
class Kernel:
    """One call of a fused kernel."""

    ops: tuple[str, ...]
    seconds: float


def median_kernels(profile: Callable[[], list[tuple[list[str], float]]]) -> tuple[Kernel, ...]:
    """`profile` makes one call, and gives the ops and the seconds of each step."""
    return tuple(
        Kernel(tuple(samples[0][0]), statistics.median(seconds for _, seconds in samples))
        for samples in zip(*(profile() for _ in range(_ROUNDS)), strict=True)
    )


@dataclass(frozen=True)
class Fallback:
    """An op that PyTorch runs. `place` is "file:line", or empty."""

    op: str
    reason: str
    place: str

    def __str__(self) -> str:
        return f"{self.place}{': ' if self.place else ''}{self.op}: {self.reason}"


@dataclass(frozen=True)
class QuantizedWeight:
    """A weight that `quantize` has rounded."""

    name: str
    format: str
    sizes: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.format}{list(self.sizes)} {self.name}"


@dataclass(frozen=True)
class Report:
    """`graphs` counts what Dynamo captured: more than one means that it broke the program apart."""

    graphs: int
    kernels: tuple[Kernel, ...]
    fallbacks: tuple[Fallback, ...]
    quantized: tuple[QuantizedWeight, ...] = ()

    def __str__(self) -> str:
        total = sum(kernel.seconds for kernel in self.kernels)
        lines = [f"graphs: {self.graphs}, kernels: {len(self.kernels)}, ops left to PyTorch: {len(self.fallbacks)}"]
        for kernel in self.kernels:
            share = kernel.seconds / total if total else 0.0
            ops = ", ".join(op.removeprefix("aten::") for op in kernel.ops)
            lines.append(f"{share:7.1%} {kernel.seconds * 1e6:10.1f} us  {ops}")
        lines += [f"in PyTorch: {fallback}" for fallback in self.fallbacks]
        lines += [f"quantized: {weight}" for weight in self.quantized]
        return "\n".join(lines)
