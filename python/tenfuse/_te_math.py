"""The functions of scalar expressions. docs/numerics.md has the errors of the math functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenfuse import _core
from tenfuse._te_expr import (
    DTypeLike,
    Expr,
    ExprLike,
    Size,
    SizeLike,
    apply,
    arithmetic,
    as_expr,
    dtype_named,
    size_handle,
    size_handles,
    unified,
)


def _unary(name: str, doc: str = "", *, as_floats: bool = True) -> Callable[[ExprLike], Expr]:
    def function(x: ExprLike) -> Expr:
        return apply(name, x, as_floats=as_floats)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or f"As torch.{name}."
    return function


def _binary(name: str, doc: str = "", *, as_floats: bool = True) -> Callable[[ExprLike, ExprLike], Expr]:
    def function(a: ExprLike, b: ExprLike) -> Expr:
        return apply(name, a, b, as_floats=as_floats)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or f"As torch.{name}."
    return function


exp = _unary("exp")
exp2 = _unary("exp2")
expm1 = _unary("expm1")
log = _unary("log")
log2 = _unary("log2")
log10 = _unary("log10")
log1p = _unary("log1p")
sin = _unary("sin")
cos = _unary("cos")
tan = _unary("tan")
asin = _unary("asin")
acos = _unary("acos")
atan = _unary("atan")
sinh = _unary("sinh")
cosh = _unary("cosh")
tanh = _unary("tanh")
asinh = _unary("asinh")
acosh = _unary("acosh")
atanh = _unary("atanh")
erf = _unary("erf")
erfc = _unary("erfc")
erfinv = _unary("erfinv")
lgamma = _unary("lgamma")
sigmoid = _unary("sigmoid")
sqrt = _unary("sqrt")
normal_cdf = _unary("normal_cdf", "The standard normal distribution's CDF. Its error is absolute, as suits GELU.")
abs = _unary("abs", as_floats=False)
floor = _unary("floor", as_floats=False)
ceil = _unary("ceil", as_floats=False)
trunc = _unary("trunc", as_floats=False)
round = _unary("round", "Ties go to even.", as_floats=False)
is_nan = _unary("is_nan", "As torch.isnan.", as_floats=False)
pow = _binary("pow")
atan2 = _binary("atan2")
hypot = _binary("hypot")
fmod = _binary("fmod")
minimum = _binary("minimum", "NaN where either is NaN.", as_floats=False)
maximum = _binary("maximum", "NaN where either is NaN.", as_floats=False)


def min(a: ExprLike, b: ExprLike) -> Any:
    """`a if a < b else b`. Of two sizes, it is a `Size`."""
    return arithmetic("min", a, b)


def max(a: ExprLike, b: ExprLike) -> Any:
    """`a if a > b else b`. Of two sizes, it is a `Size`."""
    return arithmetic("max", a, b)


def ceil_div(a: SizeLike, b: SizeLike) -> Any:
    """`a / b` rounded up, for a positive `b`."""
    return (a + b - 1) // b


def fma(a: ExprLike, b: ExprLike, c: ExprLike) -> Expr:
    """`a * b + c`, rounded once. Nothing else is ever fused."""
    return apply("fma", a, b, c)


def cast(dtype: DTypeLike, x: ExprLike) -> Expr:
    """A float becomes an integer by truncation, and anything becomes a bool as `x != 0`."""
    return Expr(as_expr(x)._handle.cast(dtype_named(dtype)), [x])


def bitcast(dtype: DTypeLike, x: ExprLike) -> Expr:
    """The same bits as another dtype of the same size."""
    return Expr(as_expr(x)._handle.bitcast(dtype_named(dtype)), [x])


def cases(position: SizeLike, bounds: Sequence[SizeLike], values: Sequence[ExprLike]) -> Expr:
    """`values[k]` for the first k with `position < bounds[k]`, or else the last value. Only that one is evaluated.

    There is one value more than there are bounds, which must not decrease.
    """
    limits = size_handles(bounds)
    for k in range(1, len(limits)):
        if limits[k].apply("+", _core.Size(1)).provably_le(limits[k - 1]):
            raise _core.Error(f"the bounds of cases must not decrease, and they are {list(bounds)}")
        # So that a call at which they do decrease takes the first case that holds.
        limits[k] = limits[k].apply("max", limits[k - 1])
    operands = unified(values)
    handle = _core.Expr.cases(size_handle(position), limits, [operand._handle for operand in operands])
    return Expr(handle, [position, *bounds, *values], is_number=all(operand._is_number for operand in operands))


def checked(value: ExprLike, ok: ExprLike, message: str) -> Expr:
    """`value`; where `ok` is false, the call goes on and then fails with `message`."""
    expr = as_expr(value)
    return Expr(expr._handle.checked(as_expr(ok)._handle, message), [value, ok], is_number=expr._is_number)


def to_index(value: ExprLike, begin: SizeLike | None = None, end: SizeLike | None = None) -> Size:
    """An integer value as a size. With a range, a call fails unless `begin <= value < end`."""
    index = given = Size(size_handle(value), [value])
    if begin is not None:
        index = max(index, begin)
    if end is not None:
        index = min(index, end - 1)
    if index is given:
        return given
    is_inside = (index == given) & (begin is None or given >= begin)
    safe = checked(index, is_inside, f"an index is outside its range, from {begin} to {end}")
    return Size(size_handle(safe), [safe])
