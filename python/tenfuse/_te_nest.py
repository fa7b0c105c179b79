"""The loops that compute some buffers, the primitives that schedule them, and their native code."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

from tenfuse import _core
from tenfuse._core import Error
from tenfuse._report import Report, median_kernels
from tenfuse._te_buffer import Buffer, buffer_handle, buffer_of
from tenfuse._te_expr import SizeLike, size_handle, size_of

# A loop is its name, as `print(nest)` shows it. It is valid until a primitive replaces that loop.
Loop = str
Remainder = Literal["tail", "mask"]


class SplitLoops(NamedTuple):
    outer: Loop
    inner: Loop
    # None with a mask, and where the factor is known to divide the extent.
    tail: Loop | None


class TileLoops(NamedTuple):
    rows: SplitLoops
    columns: SplitLoops


class SliceLoops(NamedTuple):
    head: Loop
    tail: Loop


def vector_lanes() -> int:
    """The float32 values in one of this machine's vector registers."""
    return _core.vector_lanes()


def vector_registers() -> int:
    """How many vector registers this machine has."""
    return _core.vector_registers()


def _masks(remainder: str) -> bool:
    if remainder not in ("tail", "mask"):
        raise ValueError(f"the remainder must be 'tail' or 'mask', not {remainder!r}")
    return remainder == "mask"


def _handles(buffers: Sequence[Buffer]) -> list[_core.Buffer]:
    return [buffer_handle(buffer) for buffer in buffers]


class LoopNest:
    """Plain loops for `outputs` and for each computed buffer that they read.

    No primitive but `rfactor` changes a bit of any result. One that would, or that could not do what it says, raises
    `tenfuse.Error` with the reason and leaves the nest as it was.
    """

    def __init__(self, outputs: Sequence[Buffer]) -> None:
        self._handle = _core.LoopNest(_handles(outputs))

    def copy(self) -> LoopNest:
        """A nest with the schedule so far, which is scheduled on its own from here."""
        other = LoopNest.__new__(LoopNest)
        other._handle = _core.LoopNest(self._handle)
        return other

    __copy__ = copy

    def __str__(self) -> str:
        return str(self._handle)

    @property
    def outputs(self) -> list[Buffer]:
        return [buffer_of(handle) for handle in self._handle.outputs]

    def loops_of_stores(self, buffer: Buffer) -> list[list[Loop]]:
        """For each store to `buffer`, in order, the loops around it from the outermost."""
        return self._handle.loops_of_stores(buffer_handle(buffer))

    def loops_of(self, buffer: Buffer) -> list[Loop]:
        """The first of the deepest of those: for a reduction, the loops around the store that accumulates."""
        return self._handle.loops_of(buffer_handle(buffer))

    def loops(self) -> list[Loop]:
        """Every loop, in the order of the text."""
        return self._handle.loops()

    def extent(self, loop: Loop) -> SizeLike:
        return size_of(self._handle.extent(loop))

    def rename(self, loop: Loop, name: str) -> Loop:
        return self._handle.rename(loop, name)

    def auto_schedule(self) -> None:
        """Leaves the whole schedule to the compiler, as for a graph. It goes with no other primitive."""
        self._handle.auto_schedule()

    def split(self, loop: Loop, factor: int, remainder: Remainder = "tail") -> SplitLoops:
        """Blocks of `factor` iterations. What is left gets a tail loop, or with "mask" a shorter last block.

        A tail follows the schedule of the blocks until a primitive names it.
        """
        return SplitLoops(*self._handle.split(loop, factor, _masks(remainder)))

    def tile(
        self, rows: Loop, columns: Loop, row_factor: int, column_factor: int, remainder: Remainder = "tail"
    ) -> TileLoops:
        """Splits both, and orders the loops as outer row, outer column, inner row, inner column."""
        splits = self._handle.tile(rows, columns, row_factor, column_factor, _masks(remainder))
        return TileLoops(*(SplitLoops(*each) for each in splits))

    def reorder(self, order: Sequence[Loop]) -> None:
        """Puts loops that enclose each other into this order. Statements between them get loops of their own."""
        self._handle.reorder(order)

    def flatten(self, loops: Sequence[Loop]) -> Loop:
        """One loop for these, each of which is the whole body of the one before."""
        return self._handle.flatten(loops)

    def fuse(self, first: Loop, second: Loop) -> Loop:
        """Moves the body of `second`, a later loop in the same block with the same extent, to the end of `first`'s."""
        return self._handle.fuse(first, second)

    def distribute(self, loop: Loop) -> list[Loop]:
        """One loop for each statement of the body."""
        return self._handle.distribute(loop)

    def slice_head(self, loop: Loop, count: SizeLike) -> SliceLoops:
        """The first `count` iterations get a loop of their own. The other loop keeps the name."""
        return SliceLoops(*self._handle.slice_head(loop, size_handle(count)))

    def slice_tail(self, loop: Loop, count: SizeLike) -> SliceLoops:
        """The last `count` iterations get a loop of their own. The other loop keeps the name."""
        return SliceLoops(*self._handle.slice_tail(loop, size_handle(count)))

    def normalize(self, loop: Loop) -> None:
        """Makes the loop count from 0."""
        self._handle.normalize(loop)

    def unroll(self, loop: Loop) -> None:
        """Copies the body. The extent must have a constant bound, as a mask's has."""
        self._handle.unroll(loop)

    @overload
    def vectorize(self, loop: Loop) -> None: ...
    @overload
    def vectorize(self, loop: Loop, lanes: int) -> SplitLoops: ...
    def vectorize(self, loop: Loop, lanes: int | None = None) -> SplitLoops | None:
        """Runs the iterations, of which there must be few, as the lanes of vectors. With `lanes`, it splits first."""
        if lanes is not None:
            return SplitLoops(*self._handle.vectorize_by(loop, lanes))
        self._handle.vectorize(loop)
        return None

    def parallelize(self, loop: Loop) -> None:
        """Shares the iterations among threads. Inside a parallel loop, it must be that loop's whole body."""
        self._handle.parallelize(loop)

    def compute_inline(self, buffer: Buffer) -> None:
        """Computes each element where it is read. The buffer's own loops must not have been split or moved."""
        self._handle.compute_inline(buffer_handle(buffer))

    def compute_at(self, buffer: Buffer, loop: Loop) -> Buffer:
        """Makes each iteration of `loop` compute what it reads of `buffer`, into the buffer that is returned."""
        return buffer_of(self._handle.compute_at(buffer_handle(buffer), loop))

    def rfactor(self, buffer: Buffer, loop: Loop) -> Buffer:
        """Gives each iteration of `loop`, one of a reduction's, a partial result in the buffer that is returned.

        The loop can then be vector or parallel. This reorders a float sum or product, and may change its rounding.
        """
        return buffer_of(self._handle.rfactor(buffer_handle(buffer), loop))

    def cache_reads(self, buffer: Buffer, loop: Loop) -> Buffer:
        """Makes each iteration of `loop` copy what it reads of `buffer` into the dense buffer that is returned."""
        return buffer_of(self._handle.cache_reads(buffer_handle(buffer), loop))

    def cache_writes(self, buffer: Buffer, loop: Loop) -> Buffer:
        """The same for a buffer that the iteration writes: it works on the copy, and then copies it back."""
        return buffer_of(self._handle.cache_writes(buffer_handle(buffer), loop))

    def keep_in_registers(self, buffer: Buffer, loop: Loop) -> Buffer:
        """Holds the few elements that `loop` touches in registers, and unrolls the loops that choose among them."""
        return buffer_of(self._handle.keep_in_registers(buffer_handle(buffer), loop))

    def shrink(self, buffer: Buffer) -> Buffer:
        """Replaces a temporary with one that holds only what one iteration needs."""
        return buffer_of(self._handle.shrink(buffer_handle(buffer)))

    def remove_dead_stores(self) -> None:
        """Removes the stores that no output depends on."""
        self._handle.remove_dead_stores()

    def simplify(self) -> None:
        """Removes loops of no or one iteration, and choices that the ranges decide. Compiling does this too."""
        self._handle.simplify()

    def compile(self, inputs: Sequence[Buffer], *, tier: str = "tiered", threads: int | None = None) -> CompiledNest:
        """Native code. `inputs` are the buffers that are neither computed nor constant, in the order of a call's."""
        return CompiledNest(self, inputs, tier=tier, threads=threads)

    def show(self, inputs: Sequence[Buffer], stage: str = "loops", *, target: str = "", cpu: str = "") -> str:
        """What the compiler makes of the nest, at a stage such as "fusion", "loops" or "asm"."""
        return self._handle.show(_handles(inputs), stage, target, cpu)

    def save_object(
        self,
        path: str | os.PathLike[str],
        inputs: Sequence[Buffer],
        *,
        name: str = "model",
        target: str = "",
        cpu: str = "",
    ) -> None:
        """Compiles ahead of time to an object file, and writes its C header beside it."""
        self._handle.save_object(path, _handles(inputs), name, target, cpu)


class CompiledNest(_core.Function):
    """It takes NumPy arrays or PyTorch tensors, and returns the one output or a tuple, of the same kind.

    A size that no input's shape tells follows the inputs, by position or by name. Threads may call it at once.
    """

    def __init__(
        self, nest: LoopNest, inputs: Sequence[Buffer], *, tier: str = "tiered", threads: int | None = None
    ) -> None:
        super().__init__(nest._handle, _handles(inputs), tier)
        self.threads = threads
        self._names = [name for name, _, _ in self._inputs()]
        self._connect([*range(len(self._names))], len(self._names), _core.Returns.SINGLE)

    def profile(self, /, *args: Any, **kwargs: Any) -> Report:
        """Times each kernel of a call with these arguments, on LLVM's code."""
        self.wait_for_final_tier()
        arguments = self._arguments(args, kwargs)
        return Report(1, median_kernels(lambda: self._profile(arguments)), ())

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        rest = self._names[len(args) :]
        if len(args) > len(self._names) or sorted(kwargs) != sorted(rest):
            found = f"{len(args)} by position" + (f" and {list(kwargs)} by keyword" if kwargs else "")
            raise TypeError(f"expected the arguments ({', '.join(self._names)}), but got {found}")
        return (*args, *(kwargs[name] for name in rest))

    def _redirect(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._arguments(args, kwargs))

    def _recover(self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        raise error

    def _check_modes(self, inputs: list[Any]) -> None:
        import torch

        for name, each in zip(self._names, inputs, strict=True):
            if getattr(each, "requires_grad", False) and torch.is_grad_enabled() and self._gives_floats():
                raise Error(
                    f"'{name}' needs a gradient, which this call would cut; detach it, or call under torch.no_grad()"
                )
