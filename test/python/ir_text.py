"""Writes ATen calls as TorchScript IR text, and compares results with eager's."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import tenfuse

SEED = int(os.environ.get("TENFUSE_TEST_SEED", "0"))
TIER = os.environ.get("TENFUSE_TEST_TIER", "llvm")

# For each dtype: its name and its code in IR text, and the relative error that a result may have.
DTYPES: dict[torch.dtype, tuple[str, int, float]] = {
    torch.bool: ("Bool", 11, 0),
    torch.uint8: ("Byte", 0, 0),
    torch.int8: ("Char", 1, 0),
    torch.int16: ("Short", 2, 0),
    torch.int32: ("Int", 3, 0),
    torch.int64: ("Long", 4, 0),
    torch.float16: ("Half", 5, 2e-3),
    torch.bfloat16: ("BFloat16", 15, 1.6e-2),
    torch.float32: ("Float", 6, 1e-5),
    torch.float64: ("Double", 7, 1e-11),
}
CODES: dict[Any, int] = {dtype: code for dtype, (_, code, _) in DTYPES.items()} | {
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}


class Unwritable(Exception):
    """The call has an argument of a kind that tenfuse does not take, such as a complex number."""


def copy_of(x: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides and offset, gaps and overlaps included."""
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def tensors_in(result: Any) -> list[torch.Tensor]:
    """A number counts as the 0-d tensor that a graph returns for it."""
    leaves = (x for x in tree_leaves(result) if x is not None)
    return [torch.as_tensor(x, dtype=torch.float64 if isinstance(x, float) else None) for x in leaves]


class GraphText:
    """A graph whose inputs are the tensors that its calls use and did not make."""

    def __init__(self) -> None:
        self.inputs: list[torch.Tensor] = []
        self._parameters: list[str] = []
        self._lines: list[str] = []
        # Each tensor is kept, so that its id is not used again.
        self._names: dict[int, tuple[str, torch.Tensor]] = {}

    def call(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> list[str]:
        """Adds the call that gave `result`, and returns the names of its values."""
        values = []
        for k, parameter in enumerate(op._schema.arguments):
            value = args[k] if k < len(args) else kwargs.get(parameter.name, parameter.default_value)
            values.append(self._value(value))
        node = f"{op._schema.name}({', '.join(values)})"
        returns = op._schema.returns
        if len(returns) == 1 and isinstance(result, (list, tuple)):
            return self._define(result, f"prim::ListUnpack({self._line('Tensor[]', node)})")
        return self._define([result] if len(returns) == 1 else result or [], node)

    def name_of(self, x: torch.Tensor) -> str:
        return self._names[id(x)][0] if id(x) in self._names else self._input(x)

    def text(self, outputs: Sequence[str]) -> str:
        return "\n".join([f"graph({', '.join(self._parameters)}):", *self._lines, f"  return ({', '.join(outputs)})"])

    def _define(self, results: Sequence[Any], node: str) -> list[str]:
        names = [f"%v{len(self._lines)}.{k}" for k in range(len(results))]
        types = ["Tensor" if isinstance(x, torch.Tensor) else type(x).__name__ for x in results]
        self._lines.append(
            f"  {', '.join(f'{name} : {kind}' for name, kind in zip(names, types, strict=True))} = {node}"
        )
        self._names.update(
            {id(x): (name, x) for name, x in zip(names, results, strict=True) if isinstance(x, torch.Tensor)}
        )
        return [name for name, x in zip(names, results, strict=True) if x is not None]

    def _line(self, kind: str, node: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"  {name} : {kind} = {node}")
        return name

    def _input(self, x: torch.Tensor) -> str:
        if x.dtype not in DTYPES or x.layout != torch.strided or not x.is_cpu:
            raise Unwritable(x.dtype)
        shape = [*map(str, x.shape), f"strides={list(x.stride())}"] if x.dim() else []
        name = f"%x{len(self.inputs)}"
        self._parameters.append(f"{name} : {DTYPES[x.dtype][0]}({', '.join([*shape, 'device=cpu'])})")
        self._names[id(x)] = (name, x)
        self.inputs.append(x)
        return name

    def _value(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self.name_of(value)
        if isinstance(value, (list, tuple)):
            kinds = {type(x).__name__ if isinstance(x, (int, float)) else "Tensor?" for x in value}
            items = ", ".join([self._value(x) for x in value])
            return self._line(f"{min(kinds, default='int')}[]", f"prim::ListConstruct({items})")
        if value is None:
            return self._line("NoneType", "prim::Constant()")
        if isinstance(value, (str, torch.device)):
            return self._line("str" if isinstance(value, str) else "Device", f'prim::Constant[value="{value}"]()')
        if isinstance(value, (bool, int, float)):
            return self._line(
                type(value).__name__, f"prim::Constant[value={value + 0 if isinstance(value, bool) else value}]()"
            )
        if value not in CODES:
            raise Unwritable(value)
        return self._value(CODES[value])


def run_text(text: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return tensors_in(tenfuse.Compiled(tenfuse.Graph.parse(text), tier=TIER)(*inputs))


def layout(x: torch.Tensor) -> list[int]:
    """The axes that matter, from the outermost in memory to the innermost."""
    axes = [axis for axis in range(x.dim()) if x.numel() and x.size(axis) > 1]
    return sorted(axes, key=lambda axis: -x.stride(axis))


def largest_in(tensors: Sequence[torch.Tensor]) -> float:
    sizes = [float(x.double().abs().nan_to_num(0.0, 0.0).max()) for x in tensors if x.numel()]
    return max(sizes, default=0.0)


def is_close(got: torch.Tensor, wanted: torch.Tensor, scale: float) -> torch.Tensor:
    if not got.is_floating_point():
        return got == wanted
    tolerance = DTYPES[got.dtype][2] if scale else 0
    got, wanted = got.double(), wanted.double()
    near = (got - wanted).abs() <= tolerance * (wanted.abs() + scale)
    return (got == wanted) | (got.isnan() & wanted.isnan()) | (near & wanted.isfinite())


def difference(got: torch.Tensor, eager: torch.Tensor, scale: float, exact: torch.Tensor | None = None) -> str | None:
    """Says what is wrong with `got`.

    `scale` is the size of the terms that may have cancelled in it, or 0 where it must equal eager's. A float may
    instead be near `exact`, the same computation in double.
    """
    if (got.dtype, got.shape) != (eager.dtype, eager.shape):
        return f"{got.dtype} {list(got.shape)}, expected {eager.dtype} {list(eager.shape)}"
    right = is_close(got, eager, scale)
    if exact is not None and exact.shape == got.shape:
        right |= is_close(got, exact.to(got.dtype), scale)
    if not right.all():
        at = tuple((~right).nonzero()[0].tolist())
        count = int((~right).sum())
        return f"{count} of {right.numel()} wrong; at {list(at)}: {got[at].item()!r}, expected {eager[at].item()!r}"
    overlaps = len({eager.stride(axis) for axis in layout(eager)} - {0}) < len(layout(eager))
    if not overlaps and layout(got) != layout(eager):
        return f"strides {got.stride()}, expected {eager.stride()}"
    return None


def has_ties(x: torch.Tensor) -> bool:
    return x.double().nan_to_num().unique().numel() < x.numel()
