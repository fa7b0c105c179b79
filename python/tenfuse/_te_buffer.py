"""Buffers, and the ways to define one by its elements.

A function that defines a buffer gets one `Size` for each of the buffer's axes, and then one for each of its `extents`.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tenfuse import _core
from tenfuse._core import Error
from tenfuse._te_expr import (
    DTypeLike,
    Expr,
    ExprLike,
    Node,
    Size,
    SizeLike,
    as_dtype,
    dtype_named,
    settled,
    size_handle,
    size_handles,
    size_of,
    unified,
)

Sizes = Sequence[SizeLike]

_being_defined: contextvars.ContextVar[str | None] = contextvars.ContextVar("being_defined", default=None)
# Compiled code holds only the address of a routine, and may outlive every buffer.
_routines: dict[int, Any] = {}


class Buffer(Node):
    """A named array. `x[i, j]` is an element, and `x[()]` that of a 0-d buffer."""

    def __init__(self, name: str, dtype: DTypeLike, sizes: Sizes, strides: Sizes | None = None) -> None:
        """An input. No strides means contiguous; a call copies an array that has others."""
        self._handle = _core.Buffer(name, dtype_named(dtype), size_handles(sizes), size_handles(strides or ()))

    @staticmethod
    def constant(name: str, values: Any) -> Buffer:
        """A copy of an array or a tensor, which is compiled in."""
        return buffer_of(_core.Buffer.constant(name, values))

    @property
    def name(self) -> str:
        return self._handle.name

    @property
    def dtype(self) -> str:
        return self._handle.dtype.name

    @property
    def sizes(self) -> list[Any]:
        """Each is an int or a `Size`."""
        return [size_of(size) for size in self._handle.sizes]

    @property
    def strides(self) -> list[Any]:
        return [size_of(stride) for stride in self._handle.strides]

    @property
    def rank(self) -> int:
        return len(self._handle.sizes)

    def __getitem__(self, indices: SizeLike | Expr | Sequence[SizeLike | Expr]) -> Expr:
        """An integer `Expr` is an index from data. A negative int counts from the end; no other index does."""
        given = list(indices) if isinstance(indices, Sequence) else [indices]
        for axis, (index, size) in enumerate(zip(given, self.sizes, strict=False)):
            if isinstance(index, int) and index < 0:
                given[axis] = size + index
        return Expr(self._handle.at(size_handles(given)), [self, *given])

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self.name} is one buffer; where a list of them is expected, write [{self.name}]")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Buffer) and self._handle.identity == other._handle.identity

    def __hash__(self) -> int:
        return self._handle.identity

    def __repr__(self) -> str:
        return f"Buffer({self.name!r}, {self.dtype!r}, {self.sizes})"


def buffer_of(handle: _core.Buffer, parts: Sequence[Any] = ()) -> Buffer:
    buffer = Buffer.__new__(Buffer)
    buffer._handle = handle
    buffer._rest_on(parts, is_buffer=True)
    return buffer


def buffer_handle(buffer: Buffer) -> _core.Buffer:
    if not isinstance(buffer, Buffer):
        raise TypeError(f"expected a te.Buffer, not {type(buffer).__name__}")
    return buffer._handle


@dataclass(frozen=True)
class Reducer:
    """How the terms of a reduction are combined: from `identity`, by `combine(so_far, term)`."""

    identity: ExprLike
    combine: Callable[[Expr, Expr], ExprLike]

    @staticmethod
    def sum(dtype: DTypeLike) -> Reducer:
        return _reducer_of(_core.Reducer.sum(dtype_named(dtype)))

    @staticmethod
    def product(dtype: DTypeLike) -> Reducer:
        return _reducer_of(_core.Reducer.product(dtype_named(dtype)))

    @staticmethod
    def maximum(dtype: DTypeLike) -> Reducer:
        """NaN where a term is NaN."""
        return _reducer_of(_core.Reducer.maximum(dtype_named(dtype)))

    @staticmethod
    def minimum(dtype: DTypeLike) -> Reducer:
        """NaN where a term is NaN."""
        return _reducer_of(_core.Reducer.minimum(dtype_named(dtype)))


def _reducer_of(handle: _core.Reducer) -> Reducer:
    return Reducer(Expr(handle.identity), lambda a, b: Expr(handle.combine(a._handle, b._handle), [a, b]))


class _Definition:
    """Calls the user's functions for one buffer, and notes what they give."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parts: list[Any] = []

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        # The inner buffer's axes would be taken for the outer one's.
        if outer := _being_defined.get():
            raise Error(
                f"{self.name} is defined inside the function of {outer}; define it before, with axes of its own"
            )
        token = _being_defined.set(self.name)
        try:
            yield
        finally:
            _being_defined.reset(token)

    def call(self, function: Callable[..., Any], axes: Sequence[_core.Size], *others: Any) -> Any:
        with self._inside():
            return function(*map(Size, axes), *others)

    def value(self, value: Any, like: Any = None) -> _core.Expr:
        """A number takes the dtype of `like`, where that has one."""
        has_dtype = isinstance(like, Expr) and not like._is_number
        self.parts.append(as_dtype(like._handle.dtype, value) if has_dtype else settled(value))
        return self.parts[-1]._handle

    def reducer(self, reducer: Reducer) -> _core.Reducer:
        if not isinstance(reducer, Reducer):
            raise TypeError(f'expected a te.Reducer, such as te.Reducer.sum("float32"), not {reducer!r}')

        def combine(so_far: _core.Expr, term: _core.Expr) -> _core.Expr:
            return self.value(self.call(reducer.combine, [], Expr(so_far), Expr(term)), Expr(so_far))

        # A number takes the terms' dtype.
        first = reducer.identity
        return _core.Reducer(
            _core.Expr.literal(first) if isinstance(first, int | float) else self.value(first), combine
        )

    def reduction(
        self, reducer: Reducer, term: Callable[..., ExprLike], define: Callable[[_core.Reducer, Any], _core.Buffer]
    ) -> Buffer:
        """`define` takes the reducer, and a function of the axes."""
        like = getattr(reducer, "identity", None)
        handle = define(self.reducer(reducer), lambda *axes: self.value(self.call(term, _joined(axes)), like))
        return buffer_of(handle, self.parts)


def _joined(groups: Sequence[Any]) -> list[Any]:
    return [each for group in groups for each in (group if isinstance(group, list | tuple) else [group])]


def compute(name: str, sizes: Sizes, element: Callable[..., ExprLike]) -> Buffer:
    """A buffer whose element at `*i` is `element(*i)`."""
    own = _Definition(name)
    return buffer_of(_core.compute(name, size_handles(sizes), lambda i: own.value(own.call(element, i))), own.parts)


def reduce(name: str, sizes: Sizes, extents: Sizes, reducer: Reducer, term: Callable[..., ExprLike]) -> Buffer:
    """A buffer whose element at `*i` combines `term(*i, *r)` for each `r` below `extents`, in row-major order."""
    shape, inner = size_handles(sizes), size_handles(extents)
    return _Definition(name).reduction(reducer, term, lambda how, each: _core.reduce(name, shape, inner, how, each))


def reduce_in_lanes(
    name: str, sizes: Sizes, extent: SizeLike, reducer: Reducer, term: Callable[..., ExprLike]
) -> Buffer:
    """As `reduce` over one axis, in the order of the built-in reductions, so that vectors can run along that axis.

    32 partial results take the terms in turn, and are then combined in pairs. It takes `Reducer`'s own four.
    """
    shape, inner = size_handles(sizes), size_handle(extent)
    return _Definition(name).reduction(
        reducer, term, lambda how, each: _core.reduce_in_lanes(name, shape, inner, how, each)
    )


def scan(name: str, sizes: Sizes, axis: int, reducer: Reducer, term: Callable[..., ExprLike]) -> Buffer:
    """A buffer whose element at `*i` combines the terms along `axis`, up to and including `term(*i)`."""
    shape = size_handles(sizes)
    return _Definition(name).reduction(reducer, term, lambda how, each: _core.scan(name, shape, axis, how, each))


def contract(name: str, sizes: Sizes, extents: Sizes, factors: Callable[..., tuple[ExprLike, ExprLike]]) -> Buffer:
    """The sum of the products of the pairs `factors(*i, *r)`, with the bits of the built-in matmul.

    As there, float16 and bfloat16 are summed in float32 and short integers in int32, and the buffer has that dtype.
    """
    own = _Definition(name)

    def pair(i: list[_core.Size], r: list[_core.Size]) -> tuple[_core.Expr, _core.Expr]:
        given = own.call(factors, i + r)
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise TypeError(f"the function of {name} must return its two factors as a pair, not {given!r}")
        left, right = unified(given)
        return own.value(left), own.value(right)

    return buffer_of(_core.contract(name, size_handles(sizes), size_handles(extents), pair), own.parts)


def fold(names: str | Sequence[str], sizes: Sizes, extents: Sizes, initial: Any, step: Callable[..., Any]) -> Any:
    """A reduction with one result for each name, such as a maximum and its place. It gives a tuple of buffers.

    The results start as `initial`, and become `step(*i, *r, *so_far)` for each `r` below `extents`, in row-major order.
    With one name, `initial`, the step's result and the buffer need no tuple.
    """
    labels = _joined([names])
    own = _Definition(", ".join(labels))

    def advance(i: list[_core.Size], r: list[_core.Size], handles: list[_core.Expr]) -> list[_core.Expr]:
        so_far = [Expr(handle) for handle in handles]
        values = _joined([own.call(step, i + r, *so_far)])
        return [own.value(value, so_far[k % len(so_far)]) for k, value in enumerate(values)]

    first = [own.value(value) for value in _joined([initial])]
    handles = _core.fold(labels, size_handles(sizes), size_handles(extents), first, advance)
    results = tuple(buffer_of(handle, own.parts) for handle in handles)
    return results[0] if isinstance(names, str) else results


def update(
    name: str,
    base: Buffer,
    extents: Sizes,
    target: Callable[..., Any],
    value: Callable[..., ExprLike],
    reducer: Reducer | None = None,
) -> Buffer:
    """A copy of `base` in which, for each `r` below `extents` in order, `value(*r)` is written at `target(*r)`.

    A reducer combines it with what is there. Reads of `base` see none of the writes.
    """
    own = _Definition(name)
    element = Expr(buffer_handle(base).at(size_handles([0] * base.rank)))

    def place(r: list[_core.Size]) -> list[_core.Size]:
        indices = _joined([own.call(target, r)])
        own.parts += indices
        return size_handles(indices)

    how = None if reducer is None else own.reducer(reducer)
    handle = _core.update(
        name, base._handle, size_handles(extents), place, lambda r: own.value(own.call(value, r), element), how
    )
    return buffer_of(handle, [base, *own.parts])


def external_call(result: Buffer, routine: Any, operands: Sequence[Buffer], sizes: Sizes = ()) -> Buffer:
    """`result`, as a C routine `void f(void* const* buffers, const int64_t* sizes)` fills it from `operands`.

    It gets the result's memory and then each operand's. `routine` is a `ctypes` function, which an object file calls by
    its name; or that name alone, which only an object file can call.
    """
    if not isinstance(routine, str | ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise TypeError(f"expected a ctypes function or a C symbol, not {routine!r}")
    symbol = routine if isinstance(routine, str) else getattr(routine, "__name__", "")
    address = 0 if isinstance(routine, str) else ctypes.cast(routine, ctypes.c_void_p).value or 0
    _routines[address] = routine
    handles = [buffer_handle(operand) for operand in operands]
    return buffer_of(
        _core.external_call(buffer_handle(result), address, symbol, handles, size_handles(sizes)), operands
    )
