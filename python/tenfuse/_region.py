"""A part of a graph from Dynamo, all of which tenfuse compiles."""

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from tenfuse import _core
from tenfuse._compiled import linked
from tenfuse._core import Returns, SymbolicSizeError
from tenfuse._fx import Reader, attribute_of

# A region keeps this many compilations for other weights or sizes, and then drops the oldest.
MAX_VARIANTS = 64
# The program may write to a buffer anywhere, so a frozen one is compared at each call. A larger one is not frozen.
MAX_FROZEN_BUFFER_BYTES = 64 * 1024
# In an input's `meta`: it is one of the plain tensors inside a parameter of a subclass, such as torchao's.
IN_PARAMETER = "tenfuse_in_parameter"


@dataclass(frozen=True)
class Options:
    freeze: bool = False
    strict: bool = False
    exact: bool = False
    tier: str = "tiered"
    quantize: str | None = None

    def __post_init__(self) -> None:
        _core.check_quantize(self.quantize)


def is_size(node: Node) -> bool:
    """An int that follows from the inputs' sizes. It needs no node, since its expression tells all."""
    value = node.meta.get("val")
    if not isinstance(value, torch.SymInt):
        return False
    if "tenfuse_is_size" not in node.meta:
        node.meta["tenfuse_is_size"] = not free_unbacked_symbols(value) and _has_plain_formula(node)
    return bool(node.meta["tenfuse_is_size"])


def _has_plain_formula(node: Node) -> bool:
    # SymPy merges divisions as if their divisors were positive.
    if node.target in (operator.floordiv, operator.mod):
        divisor: Any = node.args[1]
        if not statically_known_true((divisor.meta["val"] if isinstance(divisor, Node) else divisor) > 0):
            return False
    if any(isinstance(each.meta.get("val"), torch.SymInt) and not is_size(each) for each in node.all_input_nodes):
        return False
    try:
        Reader(guarded=True).argument(node.meta["val"])
    except SymbolicSizeError:
        return False
    return True


def _is_parameter(node: Node, tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or IN_PARAMETER in node.meta


def _can_freeze(node: Node, tensor: torch.Tensor) -> bool:
    if _is_parameter(node, tensor):
        return True
    return tensor.nbytes <= MAX_FROZEN_BUFFER_BYTES and tensor.is_contiguous() and tensor.numel() > 0


@dataclass
class Region:
    """`inputs` are the call's arguments, which the nodes need not all use."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]
    options: Options
    frozen: set[Node] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._used = {each for node in self.nodes for each in node.all_input_nodes}
        self._frozen_positions = [i for i, node in enumerate(self.inputs) if node in self.frozen and node in self._used]
        self._variants: dict[Any, _Variant] = {}
        self._is_symbolic = True

    def build(self, args: Sequence[Any] | None = None) -> tuple[_core.Model, list[int], list[int]]:
        """The graph, the positions of its inputs, and those of its frozen weights.

        `args` gives the weights, and any sizes that we fix.
        """
        values = None if self._is_symbolic or args is None else self._symbol_values(args)
        reader = Reader(guarded=True, fixed=values)
        tensors = {i: node for i, node in enumerate(self.inputs) if node in self._used and not is_size(node)}
        positions, weights = [], []
        for position, node in tensors.items():
            if args is not None and position in self._frozen_positions:
                reader.add_weight(node, node.name, args[position])
                weights.append(position)
            else:
                reader.add_input(node)
                positions.append(position)
        for position in self._needed_sizes([self.inputs[i] for i in positions]) if values is None else []:
            reader.add_input(self.inputs[position])
            positions.append(position)
        reader.add_nodes([*(node for node in self._used if node.op == "get_attr"), *self.nodes])
        return reader.finish(self.outputs), positions, weights

    def compile(self, examples: Sequence[Any] | None) -> Callable[..., Any]:
        """With no `examples`, frozen weights are taken from the first call. Raises `Error` if it cannot be done."""
        try:
            if examples is not None or not self._frozen_positions:
                return self._remember(examples or [None] * len(self.inputs))
            self.build()[0].graph.run_passes()
        except SymbolicSizeError:
            # Our rules could not prove what Dynamo's guards assure, so each set of sizes gets its own code.
            self._is_symbolic = False
            self.check_with_hints()
        return self.dispatch

    def check_with_hints(self) -> None:
        hints = {symbol: symbol.xreplace(shapes.backed_var_to_val) for symbol, shapes in self._symbols().items()}
        reader = Reader(guarded=True, fixed=hints)
        for node in self._used.difference(self.nodes):
            if node.op == "get_attr":
                reader.add_nodes([node])
            elif not is_size(node):
                reader.add_input(node)
        reader.add_nodes(self.nodes)
        reader.finish(self.outputs).graph.run_passes()

    def dispatch(self, *args: Any) -> Any:
        return self.variant(args)(*args)

    def variant(self, args: Sequence[Any]) -> Any:
        variant = self._variants.get(self._key(args))
        if variant and (changed := variant._changed()):
            self._frozen_positions = [each for each in self._frozen_positions if each not in changed]
            self._variants.clear()
            variant = None
        return variant or self._remember(args)

    def run_in_pytorch(self, args: Sequence[Any]) -> tuple[Any, ...]:
        values = dict(zip(self.inputs, args, strict=True))
        symbols = self._symbol_values(args)

        def value_of(node: Node) -> Any:
            if node in values:
                return values[node]
            if node.op == "get_attr":
                return attribute_of(node)
            return int(node.meta["val"].node.expr.xreplace(symbols))

        for node in self.nodes:
            function: Any = node.target
            values[node] = function(*map_arg(node.args, value_of), **map_arg(node.kwargs, value_of))
        return tuple(values[node] for node in self.outputs)

    def _key(self, args: Sequence[Any]) -> Any:
        # Dynamo shares a graph among all the modules of one class.
        weights = tuple(id(args[position]) for position in self._frozen_positions)
        return weights, None if self._is_symbolic else tuple(self._symbol_values(args).values())

    def _remember(self, args: Sequence[Any]) -> Callable[..., Any]:
        self._frozen_positions = [each for each in self._frozen_positions if _can_freeze(self.inputs[each], args[each])]
        model, positions, weights = self.build(args)
        graph = linked(model, self.options.exact, self.options.quantize).graph
        variant = _Variant(graph, self.options.tier, self.options.exact)
        variant.quantized = _core.quantized_weights_of(graph)
        variant._connect(list(positions), len(self.inputs), Returns.TUPLE, is_region=True)
        for position in weights:
            tensor = args[position]
            if _is_parameter(self.inputs[position], tensor):
                variant._freeze(position, tensor, None if tensor.is_inference() else tensor._version, None)
            else:
                variant._freeze(position, tensor, None, _core.Tensor(tensor, "a buffer"))
        # Dynamo keeps a graph's code for good, so the weights go when the model's do.
        forget = functools.partial(_forget, weakref.ref(variant), self._key(args))
        variant.watchers = [weakref.ref(args[position], forget) for position in weights]
        variant.region = self
        if len(self._variants) >= MAX_VARIANTS:
            self._variants.pop(next(iter(self._variants)), None)
        self._variants[self._key(args)] = variant
        return variant

    def _symbols(self) -> dict[Any, Any]:
        """Each symbol that the nodes mention, with its `ShapeEnv`."""
        symbols: dict[Any, Any] = {}
        for node in self._used.union(self.nodes):
            for size in _sizes_in(node.meta.get("val")):
                symbols.update(dict.fromkeys(size.node.expr.free_symbols, size.node.shape_env))
        return symbols

    def _needed_sizes(self, tensors: list[Node]) -> list[int]:
        """The positions of the ints that give a symbol which no tensor's size does."""
        examples = [node.meta["val"] for node in tensors]
        shapes = [size for each in examples if isinstance(each, torch.Tensor) for size in each.shape]
        needed = self._symbols().keys() - {size.node.expr for size in _sizes_in(shapes)}
        sizes = {node.meta["val"].node.expr: i for i, node in enumerate(self.inputs) if is_size(node)}
        return [position for symbol, position in sizes.items() if symbol in needed]

    def _symbol_values(self, args: Sequence[Any]) -> dict[Any, int]:
        values = {}
        for node, value in zip(self.inputs, args, strict=True):
            example = node.meta.get("val")
            pairs = [(example, value)]
            if isinstance(example, torch.Tensor):
                pairs = list(zip((*example.shape, *example.stride()), (*value.shape, *value.stride()), strict=True))
            for symbolic, actual in reversed(pairs):
                if isinstance(symbolic, torch.SymInt) and symbolic.node.expr.is_Symbol:
                    values[symbolic.node.expr] = actual
        return values


def _sizes_in(value: Any) -> list[torch.SymInt]:
    if isinstance(value, torch.Tensor):
        value = (*value.shape, *value.stride())
    if isinstance(value, list | tuple):
        return [size for each in value for size in _sizes_in(each)]
    return [value] if isinstance(value, torch.SymInt) else []


def _forget(reference: "weakref.ref[_Variant]", key: Any, _: Any) -> None:
    if variant := reference():
        variant._release()
        variant.watchers = []
        if variant.region._variants.get(key) is variant:
            del variant.region._variants[key]


class _Variant(_core.Function):
    region: Region
    watchers: list[Any]
    quantized: list[tuple[str, str, list[int]]]

    def _redirect(self, *args: Any) -> Any:
        return self.region.variant(args)._run(args)

    def _recover(self, error: Exception, args: tuple[Any, ...], kwargs: None) -> Any:
        # The gradients of `is_grads_batched` and of `vmap` have no memory of their own.
        if any(isinstance(each, torch.Tensor) and not torch._C._has_storage(each) for each in args):
            return self.region.run_in_pytorch(args)
        raise error
