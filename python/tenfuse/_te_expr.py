"""Sizes and scalar expressions, with Python's operators."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable
from typing import Any, NoReturn, TypeAlias, overload

from tenfuse import _core
from tenfuse._core import DType, Error

UNBOUNDED = 2**63 - 1
# The compiler recurses through one expression, and freeing recurses through the buffers behind it too.
MOST_DEPTH = 1_000
MOST_HEIGHT = 20_000

_FLOATS = (DType.float16, DType.bfloat16, DType.float32, DType.float64)
_RANGES = {
    DType.bool: range(2),
    DType.uint8: range(2**8),
    DType.int8: range(-(2**7), 2**7),
    DType.int16: range(-(2**15), 2**15),
    DType.int32: range(-(2**31), 2**31),
    DType.int64: range(-(2**63), 2**63),
}

SizeLike: TypeAlias = "Size | int"
ExprLike: TypeAlias = "Expr | Size | float"
# A name such as "float32", or a dtype of NumPy or PyTorch.
DTypeLike: TypeAlias = Any


def dtype_named(dtype: DTypeLike) -> DType:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in DType.__members__:
        raise TypeError(f"expected a dtype among {', '.join(DType.__members__)}, not {dtype!r}")
    return DType[name]


class Node:
    """What is made of other such things."""

    _depth = _height = 0

    def _rest_on(self, parts: Iterable[Any], *, is_buffer: bool = False) -> None:
        nodes = [part for part in parts if isinstance(part, Node)]
        self._depth = 0 if is_buffer else 1 + max((node._depth for node in nodes), default=0)
        self._height = 1 + max((node._height for node in nodes), default=0)
        if self._depth > MOST_DEPTH:
            raise Error(f"an expression is nested more than {MOST_DEPTH} deep; use reduce, or several buffers")
        if self._height > MOST_HEIGHT:
            raise Error(f"a chain of buffers and their expressions is more than {MOST_HEIGHT} long")


class Value(Node):
    """The operators that sizes and expressions share."""

    # So that a NumPy scalar on the left leaves the operation to us.
    __array_ufunc__ = None

    def __truediv__(self, other: ExprLike) -> Expr:
        return apply("/", self, other, as_floats=True)

    def __rtruediv__(self, other: ExprLike) -> Expr:
        return apply("/", other, self, as_floats=True)

    def __pow__(self, other: ExprLike) -> Expr:
        if isinstance(other, int) and other in (2, 3):
            square = apply("*", self, self)
            return square if other == 2 else apply("*", square, self)
        return apply("pow", self, other, as_floats=True)

    def __rpow__(self, other: ExprLike) -> Expr:
        return apply("pow", other, self, as_floats=True)

    def __and__(self, other: ExprLike) -> Expr:
        return apply("&", self, other)

    def __or__(self, other: ExprLike) -> Expr:
        return apply("|", self, other)

    def __xor__(self, other: ExprLike) -> Expr:
        return apply("^", self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Expr:
        return apply("~", self)

    def __lshift__(self, other: ExprLike) -> Expr:
        return apply("<<", self, other)

    def __rlshift__(self, other: ExprLike) -> Expr:
        return apply("<<", other, self)

    def __rshift__(self, other: ExprLike) -> Expr:
        return apply(">>", self, other)

    def __rrshift__(self, other: ExprLike) -> Expr:
        return apply(">>", other, self)

    def __lt__(self, other: ExprLike) -> Expr:
        return _compare("<", self, other)

    def __le__(self, other: ExprLike) -> Expr:
        return _compare("<=", self, other)

    def __gt__(self, other: ExprLike) -> Expr:
        return _compare("<", other, self)

    def __ge__(self, other: ExprLike) -> Expr:
        return _compare("<=", other, self)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return _compare("==", self, other) if isinstance(other, Value | numbers.Real) else NotImplemented

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return _compare("!=", self, other) if isinstance(other, Value | numbers.Real) else NotImplemented


class Size(Value):
    """A size or an index: a symbol, or arithmetic on symbols. Beside an `Expr` it takes that one's dtype.

    Where the library returns a size that is a constant, it returns an int.
    """

    def __init__(self, handle: _core.Size, parts: Iterable[Any] = ()) -> None:
        self._handle = handle
        self._rest_on(parts)

    @staticmethod
    def symbol(name: str, begin: SizeLike = 0, end: SizeLike = UNBOUNDED) -> Size:
        """A size that each call gives, with `begin <= size < end`. Equal names and ranges are the same symbol."""
        return Size(_core.Size.symbol(name, size_handle(begin), size_handle(end)), [begin, end])

    @overload
    def __add__(self, other: SizeLike) -> Size: ...
    @overload
    def __add__(self, other: Expr | float) -> Expr: ...
    def __add__(self, other: ExprLike) -> Any:
        return arithmetic("+", self, other)

    @overload
    def __sub__(self, other: SizeLike) -> Size: ...
    @overload
    def __sub__(self, other: Expr | float) -> Expr: ...
    def __sub__(self, other: ExprLike) -> Any:
        return arithmetic("-", self, other)

    @overload
    def __mul__(self, other: SizeLike) -> Size: ...
    @overload
    def __mul__(self, other: Expr | float) -> Expr: ...
    def __mul__(self, other: ExprLike) -> Any:
        return arithmetic("*", self, other)

    def __radd__(self, other: float) -> Any:
        return arithmetic("+", other, self)

    def __rsub__(self, other: float) -> Any:
        return arithmetic("-", other, self)

    def __rmul__(self, other: float) -> Any:
        return arithmetic("*", other, self)

    def __floordiv__(self, other: ExprLike) -> Any:
        return _divide("//", self, other)

    def __rfloordiv__(self, other: int) -> Any:
        return _divide("//", other, self)

    def __mod__(self, other: ExprLike) -> Any:
        return _divide("%", self, other)

    def __rmod__(self, other: float) -> Any:
        return _divide("%", other, self)

    def __neg__(self) -> Size:
        return self * -1

    def __abs__(self) -> Size:
        return Size(self._handle.apply("max", (-self)._handle), [self])

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        value = self._handle.as_constant()
        if value is None:
            raise _core.SymbolicSizeError(f"{self} is not known before the call, so Python cannot use it as an int")
        return value

    def __hash__(self) -> int:
        value = self._handle.as_constant()
        return self._handle.hash() if value is None else hash(value)

    def __repr__(self) -> str:
        return str(self._handle)


class Expr(Value):
    """A scalar value. Operands must have one dtype, but a Python number or a `Size` takes the other's.

    `/` of integers gives float32, and `//` and `%` round down, as in Python. Join conditions with `&`, `|` and `~`.
    """

    def __init__(self, handle: _core.Expr, parts: Iterable[Any] = (), *, is_number: bool = False) -> None:
        self._handle = handle
        # It is made of Python numbers and sizes alone, and has met no dtype yet.
        self._is_number = is_number
        # For a comparison of sizes: what their ranges prove, if anything.
        self._verdicts: tuple[bool, bool] | None = None
        self._rest_on(parts)

    @property
    def dtype(self) -> str:
        return self._handle.dtype.name

    def __add__(self, other: ExprLike) -> Expr:
        return apply("+", self, other)

    def __radd__(self, other: ExprLike) -> Expr:
        return apply("+", other, self)

    def __sub__(self, other: ExprLike) -> Expr:
        return apply("-", self, other)

    def __rsub__(self, other: ExprLike) -> Expr:
        return apply("-", other, self)

    def __mul__(self, other: ExprLike) -> Expr:
        return apply("*", self, other)

    def __rmul__(self, other: ExprLike) -> Expr:
        return apply("*", other, self)

    def __floordiv__(self, other: ExprLike) -> Expr:
        return _divide_values("//", self, other)

    def __rfloordiv__(self, other: ExprLike) -> Expr:
        return _divide_values("//", other, self)

    def __mod__(self, other: ExprLike) -> Expr:
        return _divide_values("%", self, other)

    def __rmod__(self, other: ExprLike) -> Expr:
        return _divide_values("%", other, self)

    def __neg__(self) -> Expr:
        return apply("-", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __bool__(self) -> bool:
        if self._verdicts is not None and any(self._verdicts):
            return self._verdicts[0]
        raise (Error if self._verdicts is None else _core.SymbolicSizeError)(
            f"{self} is not known before the call, so Python cannot branch on it; "
            "use te.select, te.min or te.max, and & or | to join conditions"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(f"{self} is not known before the call; use the functions of te, such as te.exp")

    def __repr__(self) -> str:
        return str(self._handle)


def is_size(value: Any) -> bool:
    return isinstance(value, Size | numbers.Integral) and not isinstance(value, bool)


def _int64(value: Any) -> int:
    if (integer := operator.index(value)) not in _RANGES[DType.int64]:
        raise OverflowError(f"{integer} does not fit int64")
    return integer


def size_handle(value: Any) -> _core.Size:
    """An integer `Expr` becomes a size with no promise of its range."""
    if isinstance(value, Expr):
        return value._handle.to_index(_core.Size(-UNBOUNDED), _core.Size(UNBOUNDED))
    if not is_size(value):
        raise TypeError(f"expected an int or a Size, not {value!r}")
    return value._handle if isinstance(value, Size) else _core.Size(_int64(value))


def size_handles(values: Iterable[Any]) -> list[_core.Size]:
    if isinstance(values, Value | int):
        raise TypeError(f"expected a list of sizes, such as [{values}]")
    return [size_handle(value) for value in values]


def size_of(handle: _core.Size) -> Size | int:
    value = handle.as_constant()
    return Size(handle) if value is None else value


def as_expr(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if is_size(value):
        return Expr(_core.Expr(size_handle(value)), [value], is_number=True)
    if isinstance(value, bool):
        return Expr(_core.Expr(_core.Size(value)).cast(DType.bool), is_number=True)
    if isinstance(value, numbers.Real):
        return Expr(_core.Expr.of_float(float(value)), is_number=True)
    raise TypeError(f"expected an Expr, a Size or a number, not {value!r}")


def as_dtype(dtype: DType, value: Any) -> Expr:
    """A number takes `dtype` if that can hold its kind. An `Expr` stays as it is."""
    if is_size(value) and not isinstance(value, Size) and dtype in _RANGES and int(value) not in _RANGES[dtype]:
        raise OverflowError(f"{value} does not fit {dtype.name}")
    expr = as_expr(value)
    if not expr._is_number or (expr._handle.dtype in _FLOATS and dtype not in _FLOATS):
        return settled(expr)
    return Expr(expr._handle.cast(dtype), [expr])


def settled(value: Any) -> Expr:
    """With a dtype of its own: a number is a float32, an int64 or a bool."""
    expr = as_expr(value)
    return (
        as_dtype(DType.float32 if expr._handle.dtype in _FLOATS else expr._handle.dtype, expr)
        if expr._is_number
        else expr
    )


def unified(values: Iterable[Any], *, as_floats: bool = False) -> list[Expr]:
    """In one dtype, unless two of them have different ones of their own."""
    given = list(values)
    exprs = [as_expr(value) for value in given]
    own = [expr._handle.dtype for expr in exprs if not expr._is_number]
    widest = max((expr._handle.dtype for expr in exprs if expr._is_number), key=lambda d: d.value, default=DType.bool)
    if not own:
        dtype = DType.float64 if as_floats else widest
        return [Expr(expr._handle.cast(dtype), [expr], is_number=True) for expr in exprs]
    if len(set(own)) > 1:
        return [settled(expr) for expr in exprs]
    dtype = own[0]
    if dtype not in _FLOATS and (as_floats or widest in _FLOATS):
        dtype = DType.float32
    elif dtype == DType.bool:
        dtype = widest
    return [
        as_dtype(dtype, x) if e._is_number else Expr(e._handle.cast(dtype), [e]) if dtype != own[0] else e
        for x, e in zip(given, exprs, strict=True)
    ]


def apply(name: str, *values: Any, as_floats: bool = False) -> Expr:
    operands = unified(values, as_floats=as_floats)
    handle = _core.Expr.apply(name, [operand._handle for operand in operands])
    return Expr(handle, values, is_number=all(operand._is_number for operand in operands))


def arithmetic(name: str, a: Any, b: Any) -> Any:
    if not (is_size(a) and is_size(b)):
        return apply(name, a, b)
    return Size(size_handle(a).apply(name, size_handle(b)), [a, b])


def select(condition: ExprLike, if_true: ExprLike, if_false: ExprLike) -> Expr:
    """Both sides are evaluated, so both must read in bounds. `cases` evaluates one."""
    a, b = unified([if_true, if_false])
    handle = _core.Expr.apply("select", [as_expr(condition)._handle, a._handle, b._handle])
    return Expr(handle, [condition, if_true, if_false], is_number=a._is_number)


def _compare(name: str, a: Any, b: Any) -> Expr:
    result = apply(name, a, b)
    if is_size(a) and is_size(b):
        x, y, one = size_handle(a), size_handle(b), _core.Size(1)
        at_most, below = x.provably_le(y), x.apply("+", one).provably_le(y)
        at_least, above = y.provably_le(x), y.apply("+", one).provably_le(x)
        equal, unequal = at_most and at_least, below or above
        result._verdicts = {
            "<": (below, at_least),
            "<=": (at_most, above),
            "==": (equal, unequal),
            "!=": (unequal, equal),
        }[name]
    return result


def _divide(name: str, a: Any, b: Any) -> Any:
    # A symbolic divisor of a size must not be negative.
    if is_size(a) and is_size(b) and (not isinstance(b, Size) or _core.Size(0).provably_le(b._handle)):
        return arithmetic(name, a, b)
    return _divide_values(name, a, b)


def _divide_values(name: str, dividend: Any, divisor: Any) -> Expr:
    a, b = unified([dividend, divisor])
    is_float = a._handle.dtype in _FLOATS
    if is_float and name == "//":
        raise TypeError("// is for integers; use te.floor(a / b)")
    rest = apply("fmod" if is_float else "%", a, b)
    rounded_up = (rest != 0) & ((rest < 0) != (b < 0))
    if name == "%":
        return select(rounded_up, rest + b, rest)
    quotient = apply("/", a, b)
    return select(rounded_up, quotient - 1, quotient)
