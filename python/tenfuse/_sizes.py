"""PyTorch's symbolic ints as ours."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch

from tenfuse._core import Error, Size

_FOLDS: dict[str, Callable[[Size, Size], Size]] = {
    "Add": Size.__add__,
    "Mul": Size.__mul__,
    "FloorDiv": Size.__floordiv__,
    "CleanDiv": Size.__floordiv__,
    "Mod": Size.__mod__,
    "PythonMod": Size.__mod__,
    "Min": Size.min,
    "Max": Size.max,
}


class Sizes:
    """`guarded` says that Dynamo checks what PyTorch assumed of the symbols. `values` makes constants of them."""

    def __init__(self, *, guarded: bool, values: Mapping[sympy.Symbol, int] | None = None) -> None:
        self.guarded = guarded
        self.values = values

    def __call__(self, size: int | torch.SymInt) -> Size:
        if isinstance(size, int):
            return Size(size)
        expression = size.node.expr
        return self.of_expression(expression.xreplace(self.values) if self.values else expression, size.node.shape_env)

    def of_expression(self, expression: Any, shapes: Any) -> Size:
        if isinstance(expression, int | sympy.Integer):
            return Size(int(expression))
        if isinstance(expression, sympy.Symbol):
            bounds = shapes.var_to_range[expression]
            least = int(bounds.lower) if isinstance(bounds.lower, sympy.Integer) else -1
            if least < 0:
                raise Error(f"the int {expression} may be negative")
            # An export records a minimum of 2 for every dynamic size, and yet runs 0 and 1.
            begin = 0 if least == 2 and not self.guarded else least
            is_bounded = isinstance(bounds.upper, sympy.Integer) and bounds.upper < 2**62
            return Size.symbol(expression.name, begin, int(bounds.upper) + 1 if is_bounded else None)
        name = type(expression).__name__
        if name in ("Pow", "PowByNatural") and expression.args[1] in range(1, 9):
            return functools.reduce(
                Size.__mul__, [self.of_expression(expression.args[0], shapes)] * int(expression.args[1])
            )
        if name not in _FOLDS:
            raise Error(f"tenfuse has no sizes such as {expression}")
        return functools.reduce(_FOLDS[name], [self.of_expression(each, shapes) for each in expression.args])


def dense_strides(sizes: list[Size], example: torch.Tensor) -> list[Size]:
    """Strides with no gap or overlap, in the example's order of axes."""
    steps = [each if isinstance(each, int) else each.node.hint or 0 for each in example.stride()]
    moving = [axis for axis, step in enumerate(steps) if step != 0]
    by_step = iter(sorted(moving, key=lambda axis: -steps[axis]))
    strides, step = [Size(0)] * len(sizes), Size(1)
    for axis in reversed([next(by_step) if axis in moving else axis for axis in range(len(sizes))]):
        strides[axis], step = step, step * sizes[axis]
    return strides
