"""Notices what a model's Python relies on while `torch.export` traces it, and the export does not record."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch.overrides import TorchFunctionMode

# An extreme takes the order of its operands for granted too.
_RELATIONS = {
    "__eq__": sympy.Eq,
    "__ne__": sympy.Ne,
    "__lt__": sympy.Lt,
    "__le__": sympy.Le,
    "__gt__": sympy.Gt,
    "__ge__": sympy.Ge,
    "__sym_min__": sympy.Le,
    "__sym_max__": sympy.Ge,
}
_LAYOUT_QUERIES = {torch.Tensor.stride, torch.Tensor.is_contiguous, torch.Tensor.dim_order}
# The patches are to classes that every thread sees.
_PATCHING = threading.RLock()


class Watch(TorchFunctionMode):
    """PyTorch takes every dynamic size to be at least 2, and so decides `n > 1` with no guard. It also records no
    `contiguous()` that does nothing, and no question about strides."""

    def __init__(self) -> None:
        super().__init__()
        self.reads_strides = False
        self._comparisons: dict[tuple[Any, Any, Any], Any] = {}
        self._thread = threading.get_ident()
        # What happens within PyTorch's own functions is the meaning of an op, which holds at any size.
        self._is_in_pytorch = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        self.reads_strides |= function in _LAYOUT_QUERIES and not isinstance(args[0], torch.nn.Parameter)
        if function is torch.Tensor.contiguous:
            function = torch.ops.aten.contiguous.default
        is_op = function not in (torch.sym_min, torch.sym_max) and not isinstance(
            function, torch._ops.HigherOrderOperator
        )
        outer, self._is_in_pytorch = self._is_in_pytorch, is_op
        try:
            return function(*args, **(kwargs or {}))
        finally:
            self._is_in_pytorch = outer

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with _PATCHING, contextlib.ExitStack() as undo, self:
            for kind in torch.SymInt, torch.SymFloat:
                for name, relation in _RELATIONS.items():
                    original = getattr(kind, name)
                    undo.callback(setattr, kind, name, original)
                    setattr(kind, name, self._noting(original, relation))
            yield

    def _noting(self, method: Callable[[Any, Any], Any], relation: Any) -> Callable[[Any, Any], Any]:
        @functools.wraps(method)
        def compare(a: Any, b: Any) -> Any:
            if self._is_in_pytorch or threading.get_ident() != self._thread:
                return method(a, b)
            if isinstance(b, torch.SymInt | torch.SymFloat | int | float):
                right = sympy.sympify(b) if isinstance(b, int | float) else b.node.expr
                self._comparisons[relation, a.node.expr, right] = a.node.shape_env
            self._is_in_pytorch = True
            try:
                return method(a, b)
            finally:
                self._is_in_pytorch = False

        return compare

    def conditions(self) -> Iterator[Any]:
        """The comparisons that the symbols' ranges decided, each as it came out."""
        for (relation, left, right), shapes in self._comparisons.items():
            sides = [shapes.replace(each) for each in (left, right)]
            if any(side.free_symbols for side in sides):
                outcome = shapes._maybe_evaluate_static(relation(*sides))
                if outcome is not None:
                    stated = relation(*sides, evaluate=False)
                    yield stated if outcome else sympy.Not(stated, evaluate=False)
