"""Ops that are written as tensor expressions."""

import contextvars
import functools
import importlib.util
import inspect
import re
import sys
import typing
from collections.abc import Callable, Sequence
from typing import Any

from tenfuse import _core
from tenfuse._core import DType, Error, SymbolicSizeError
from tenfuse._te_buffer import Buffer, buffer_of
from tenfuse._te_expr import Expr, Size, SizeLike, size_handle, size_of
from tenfuse._te_nest import CompiledNest, LoopNest

_SCHEMA_TYPES: dict[Any, str] = {
    inspect.Parameter.empty: "Tensor",
    Buffer: "Tensor",
    Buffer | None: "Tensor?",
    list[Buffer]: "Tensor[]",
    int: "SymInt",
    list[int]: "SymInt[]",
    float: "float",
    bool: "bool",
    str: "str",
}
# The sizes and settings for which an op keeps its code for eager calls.
_MOST_VARIANTS = 128

Require = Callable[[_core.Size, _core.Size, str], None]
_require: contextvars.ContextVar[Require | None] = contextvars.ContextVar("require", default=None)


def require_le(a: SizeLike, b: SizeLike, fault: str) -> None:
    """Within an op's function: `a <= b` is proved now, refused now with `fault`, or checked at every call."""
    x, y = size_handle(a), size_handle(b)
    if require := _require.get():
        require(x, y, fault)
    elif not x.provably_le(y):
        raise Error(fault)


def require_equal(a: SizeLike, b: SizeLike, fault: str) -> None:
    """The same, for `a == b`."""
    require_le(a, b, fault)
    require_le(b, a, fault)


class _Op:
    def __init__(self, name: str, function: Callable[..., Any], results: int) -> None:
        self.name, self.function, self.results = name, function, results
        self.signature = inspect.signature(function, eval_str=True)
        self.types = [_schema_type(parameter) for parameter in self.signature.parameters.values()]
        parameters = [
            f"{kind} {parameter.name}{_schema_default(parameter)}"
            for kind, parameter in zip(self.types, self.signature.parameters.values(), strict=True)
        ]
        self.schema = f"({', '.join(parameters)}) -> " + (
            "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
        )
        self.compiled = functools.lru_cache(_MOST_VARIANTS)(self._compile)

    def nest(self, arguments: Sequence[Any], require: Require | None = None) -> LoopNest:
        token = _require.set(require)
        try:
            nest = self.function(*arguments)
        finally:
            _require.reset(token)
        if not isinstance(nest, LoopNest):
            nest = LoopNest(nest if isinstance(nest, tuple | list) else [nest])
            nest.auto_schedule()
        if len(nest.outputs) != self.results:
            raise Error(f"its function gave {len(nest.outputs)} results; pass that number to te.op as results=")
        return nest

    def in_graph(self, given: _core.OpArguments) -> _core.LoopNest:
        readers: dict[str, Callable[[int], Any]] = {
            "Tensor": lambda k: buffer_of(given.tensor(k)),
            "Tensor?": lambda k: None if given.is_none(k) else buffer_of(given.tensor(k)),
            "Tensor[]": lambda k: [buffer_of(each) for each in given.tensors(k)],
            "SymInt": lambda k: size_of(given.size(k)),
            "SymInt[]": lambda k: [size_of(each) for each in given.sizes(k)],
            "float": lambda k: Expr(given.number(k, DType.float64), is_number=True),
            "bool": given.flag,
            "str": given.text,
        }
        return self.nest([readers[kind](k) for k, kind in enumerate(self.types)], given.require_le)._handle

    def _describe(
        self, args: Sequence[Any], kwargs: dict[str, Any], size: Callable[[Any], SizeLike]
    ) -> tuple[tuple[Any, ...], list[Any]]:
        """All of a call that its code depends on, and the inputs of that code."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        inputs: list[Any] = []

        def tensor(name: str, value: Any) -> Any:
            if not hasattr(value, "shape"):
                raise TypeError(f"{self.name}: '{name}' must be an array or a tensor, not {type(value).__name__}")
            inputs.append(value)
            return str(value.dtype), tuple(map(size, value.shape))

        def describe(kind: str, name: str, value: Any) -> Any:
            if kind == "float":
                return inputs.append(value)
            if kind.endswith("[]"):
                return tuple(describe(kind[:-2], name, each) for each in value)
            if kind.startswith("Tensor"):
                return None if value is None and kind == "Tensor?" else tensor(name, value)
            return size(value) if kind == "SymInt" else value

        return tuple(
            describe(kind, *item) for kind, item in zip(self.types, bound.arguments.items(), strict=True)
        ), inputs

    def _stand_ins(self, described: tuple[Any, ...]) -> tuple[list[Any], list[Buffer]]:
        """The function's arguments, and the buffers among them."""
        inputs: list[Buffer] = []

        def make(kind: str, name: str, item: Any) -> Any:
            if kind.endswith("[]"):
                return [make(kind[:-2], f"{name}{k}", each) for k, each in enumerate(item)]
            if kind == "float":
                inputs.append(Buffer(name, "float64", []))
                return Expr(inputs[-1][()]._handle, is_number=True)
            if not kind.startswith("Tensor") or item is None:
                return item
            inputs.append(Buffer(name, *item))
            return inputs[-1]

        return list(map(make, self.types, self.signature.parameters, described)), inputs

    def _compile(self, described: tuple[Any, ...]) -> CompiledNest:
        arguments, inputs = self._stand_ins(described)
        return self.nest(arguments).compile(inputs)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        described, inputs = self._describe(args, kwargs, int)
        try:
            return self.compiled(described)(*inputs)
        except Error as error:
            raise type(error)(f"{self.name}: {error}").with_traceback(error.__traceback__) from None

    def fake(self, /, *args: Any, **kwargs: Any) -> Any:
        """Empty results, for PyTorch to trace with."""
        import torch

        symbols: dict[str, tuple[str, Any]] = {}

        def symbolic(size: Any) -> SizeLike:
            if isinstance(size, int):
                return size
            name = symbols.setdefault(str(size), (f"size{len(symbols)}", size))[0]
            return (
                Size.symbol(name, 0)
                if torch.fx.experimental.symbolic_shapes.statically_known_true(size >= 0)
                else Size.symbol(name, -(2**63) + 1)
            )

        def outputs(size: Callable[[Any], SizeLike], require: Require | None) -> list[Buffer]:
            return self.nest(self._stand_ins(self._describe(args, kwargs, size)[0])[0], require).outputs

        try:
            # The call checks what is required.
            results = outputs(symbolic, lambda *_: None)
        except SymbolicSizeError:
            results = outputs(int, None)
        # A size prints as Python's arithmetic.
        names = {"__builtins__": {}, "min": torch.sym_min, "max": torch.sym_max, **dict(symbols.values())}
        tensors = [
            torch.empty([eval(str(size), names) for size in result.sizes], dtype=getattr(torch, result.dtype))
            for result in results
        ]
        return tensors[0] if self.results == 1 else tuple(tensors)


def _schema_type(parameter: inspect.Parameter) -> str:
    annotation = Buffer | None if parameter.annotation == typing.Optional[Buffer] else parameter.annotation  # noqa: UP045
    if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD or annotation not in _SCHEMA_TYPES:
        raise TypeError(
            f"an op cannot take '{parameter}'; it takes plain parameters of the types te.Buffer, te.Buffer | None, "
            "list[te.Buffer], int, list[int], float, bool and str"
        )
    return _SCHEMA_TYPES[annotation]


def _schema_default(parameter: inspect.Parameter) -> str:
    value = parameter.default
    if value is parameter.empty:
        return ""
    return f'="{value}"' if isinstance(value, str) else f"={list(value) if isinstance(value, tuple) else value}"


def op(name: str, *, results: int = 1) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes an op, such as "my::blur", of a function from buffers to buffers or a `LoopNest`.

    The op takes arrays or tensors, and compiles within a graph on every route. Buffers get
    `auto_schedule` and fuse with their neighbours; a nest keeps its schedule. The annotations give the schema, and a
    parameter with none is a tensor. In the function, an `int` may be a `Size`, and a `float` is an `Expr`.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII) or name.startswith(
        ("aten::", "prim::", "tenfuse::")
    ):
        raise ValueError(f"an op's name needs a namespace of your own, as in 'my::blur', not {name!r}")

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        own = _Op(name, function, results)
        _core.add_op(name + own.schema, own.in_graph)
        if partition := sys.modules.get("tenfuse._partition"):
            partition._knows.cache_clear()
        if importlib.util.find_spec("torch") is None:
            return functools.wraps(function)(lambda *args, **kwargs: own.run(*args, **kwargs))
        import torch

        in_torch = torch.library.custom_op(name, own.run, mutates_args=(), device_types="cpu", schema=own.schema)
        in_torch.register_fake(own.fake)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            values = [*args, *kwargs.values()]
            flat = [each for value in values for each in (value if isinstance(value, list | tuple) else [value])]
            return (in_torch if any(isinstance(each, torch.Tensor) for each in flat) else own.run)(*args, **kwargs)

        return call

    return register
