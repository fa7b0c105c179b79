"""Hands FX graphs of ATen ops to the C++ importer, with what PyTorch recorded of each node."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from tenfuse import _core
from tenfuse._core import Error, Kind, Recorded

DTYPES = {getattr(torch, dtype.name): dtype for dtype in _core.DType}

# The dtypes of their parts.
COMPLEX_DTYPES = {torch.complex64: _core.DType.float32, torch.complex128: _core.DType.float64}
_MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_UNBOUNDED = 2**63 - 1

# Where a tensor lies in memory, and how.
Identity = tuple[Any, ...]


def target_of(node: Node) -> str:
    """As an archive spells it."""
    target: Any = node.target
    if isinstance(target, OpOverload):
        return f"torch.ops.{target}"
    if isinstance(target, HigherOrderOperator):
        # An op with effects is only wrapped, to keep its order.
        is_wrapped = target.name() == "with_effects"
        return f"torch.ops.{node.args[1]}" if is_wrapped else f"torch.ops.higher_order.{target.name()}"
    return f"{getattr(target, '__module__', None)}.{getattr(target, '__name__', target)}"


def kind_of(node: Node) -> str:
    """The op's name in the table."""
    return _core.kind_of(target_of(node))


def reads_inner_tensor(node: Node) -> bool:
    return node.op == "call_function" and kind_of(node) == "export::access_subclass_inner_tensor"


def is_dense(tensor: torch.Tensor) -> bool:
    axes = sorted(zip(map(example_of, tensor.stride()), map(example_of, tensor.shape), strict=True))
    reach = 1
    for stride, size in axes:
        if size > 1 and stride != reach:
            return any(size == 0 for _, size in axes)
        reach *= size
    return True


def attribute_of(node: Node) -> Any:
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def subgraphs_of(node: Node) -> list[GraphModule]:
    attributes = [attribute_of(each) for each in node.all_input_nodes if each.op == "get_attr"]
    return [each for each in attributes if isinstance(each, GraphModule)]


def _stack_trace(node: Node) -> str:
    # A path need not be UTF-8.
    return str(node.meta.get("stack_trace") or "").encode(errors="backslashreplace").decode()


def place_text(node: Node) -> str:
    return _core.place_of(_stack_trace(node))


def arguments_of(node: Node) -> list[Any]:
    """In the order of the op's schema, with the defaults filled in."""
    if not isinstance(node.target, OpOverload):
        return list(node.args)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def example_of(size: int | torch.SymInt) -> int:
    """A size that comes from data has none, and counts as 2."""
    hint = size if isinstance(size, int) else size.node.hint
    return 2 if hint is None else int(hint)


@functools.lru_cache(4096)
def _formula(expression: Any) -> str:
    return str(sympy.srepr(expression))


def _name_of(symbol: Any, shapes: Any) -> str:
    """`s41_length` for a `Dim("length")`. Errors show the end, and the start keeps it apart from loops' variables."""
    for source in shapes.var_to_sources.get(symbol, ()) if shapes else ():
        label = shapes.source_name_to_debug_name.get(source.name, "")
        if label.isascii() and label.isidentifier():
            return f"{symbol.name}_{label}"
    return str(symbol.name)


def _range_of(symbols: dict[str, tuple[Any, Any]], name: str) -> tuple[int, int]:
    symbol, shapes = symbols[name]
    bounds = shapes.var_to_range.get(symbol)
    least, most = (bounds.lower, bounds.upper) if bounds else (None, None)
    return (
        max(int(least), -_UNBOUNDED) if isinstance(least, sympy.Integer) else -_UNBOUNDED,
        min(int(most), _UNBOUNDED) if isinstance(most, sympy.Integer) else _UNBOUNDED,
    )


class Reader:
    """Builds one graph. `values` has what each FX node stands for.

    `guarded` says that Dynamo checks what PyTorch assumed of the inputs. `fixed` makes constants of the symbols.
    `known` has values to use in place of the model's own. The graph borrows the others, until it is linked.
    """

    def __init__(
        self,
        *,
        guarded: bool,
        fixed: Mapping[sympy.Symbol, int] | None = None,
        known: Mapping[Identity, _core.Tensor] = {},
    ) -> None:
        self._fixed = fixed
        self._weights = dict(known)
        # The first key of each weight, and the tensor, which keeps its address taken.
        self.sources: dict[Identity, tuple[str, torch.Tensor]] = {}
        self._symbols: dict[str, tuple[Any, Any]] = {}
        self._sizes: dict[Any, Any] = {}
        default_float = DTYPES.get(torch.get_default_dtype())
        self.seed = torch.initial_seed() % 2**63
        self.importer = _core.Importer(guarded, functools.partial(_range_of, self._symbols), default_float, self.seed)
        self.values: dict[Node, Any] = {}
        # The weights of tensor subclasses, with their keys. Only the tensors inside them have values.
        self._wrappers: dict[Node, tuple[str, torch.Tensor]] = {}

    def formula(self, expression: Any, shapes: Any) -> str:
        text = _formula(expression)
        for symbol in expression.free_symbols:
            name = _name_of(symbol, shapes)
            self._symbols[name] = symbol, shapes
            text = text.replace(f"'{symbol.name}'", f"'{name}'")
        return text

    def size(self, size: int | torch.SymInt) -> Any:
        if isinstance(size, int):
            return size
        expression = size.node.expr
        if expression not in self._sizes:
            value = sympy.sympify(expression.xreplace(self._fixed)) if self._fixed else expression
            self._sizes[expression] = (
                int(value) if value.is_Integer else (example_of(size), self.formula(value, size.node.shape_env))
            )
        return self._sizes[expression]

    def recorded(self, example: Any) -> Recorded:
        if isinstance(example, torch.Tensor):
            dtype = DTYPES.get(example.dtype, COMPLEX_DTYPES.get(example.dtype))
            if dtype is None or example.layout != torch.strided or example.is_nested:
                return Recorded(Kind.OTHER_TENSOR)
            sizes, strides = ([self.size(each) for each in shape] for shape in (example.shape, example.stride()))
            return Recorded(Kind.COMPLEX_TENSOR if example.is_complex() else Kind.TENSOR, dtype, sizes, strides)
        if isinstance(example, torch.SymBool | bool):
            return Recorded(Kind.BOOL)
        if isinstance(example, torch.SymInt | int):
            return Recorded(Kind.INT, sizes=[self.size(example)])
        return Recorded(Kind.FLOAT if isinstance(example, torch.SymFloat | float) else Kind.UNKNOWN)

    def add_input(self, node: Node) -> None:
        self.values[node] = self.importer.input(node.name, self.recorded(node.meta["val"]))

    def add_weight(self, node: Node, key: str, tensor: torch.Tensor) -> None:
        if is_traceable_wrapper_subclass(tensor):
            self._wrappers[node] = key, tensor
            return
        if tensor.dtype in COMPLEX_DTYPES:
            with unset_fake_temporarily():
                self.add_weight(node, key, torch.view_as_real(tensor.resolve_conj()))
            self.values[node] = self._add_complex("view_as_complex", [self.values[node]], tensor.dtype)
            return
        with unset_fake_temporarily():
            # The importer tells tied weights by their addresses, so it must see the model's own memory.
            original = tensor if tensor.is_cpu and not tensor.is_neg() else tensor.cpu().resolve_neg()
            identity = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_neg())
            if identity not in self._weights:
                self._weights[identity] = _core.Tensor.borrow(original, key)
            self.sources.setdefault(identity, (key, tensor))
            values = self._weights[identity]
            self.values[node] = self.importer.weight(key, values, original if original is tensor else values)

    def add_nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.target is operator.getitem:
                self.values[node] = self.argument(node.args[0])[node.args[1]]
            elif reads_inner_tensor(node) and node.all_input_nodes[0] in self._wrappers:
                key, wrapper = self._wrappers[node.all_input_nodes[0]]
                self.add_weight(node, f"{key}.{node.args[1]}", getattr(wrapper, str(node.args[1])))
            elif node.op == "get_attr" and node not in self.values and torch.is_tensor(attribute_of(node)):
                self.add_weight(node, node.name, attribute_of(node))
            elif node.op == "call_function":
                self.values[node] = self._add_op(node)

    def finish(self, outputs: Sequence[Any]) -> _core.Model:
        return self.importer.finish(self.argument(outputs))

    def argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            if value in self.values:
                return self.values[value]
            if value.op == "get_attr":
                return functools.partial(self._add_subgraph, attribute_of(value))
            value = value.meta["val"]
        if isinstance(value, list | tuple):
            return [self.argument(each) for each in value]
        if isinstance(value, torch.dtype):
            if value not in DTYPES and value not in COMPLEX_DTYPES:
                raise Error(f"tenfuse has no {value}")
            return (DTYPES | COMPLEX_DTYPES)[value]
        if isinstance(value, complex):
            return self._add_complex("complex", [value.real, value.imag], torch.complex128)
        if isinstance(value, torch.memory_format):
            return _MEMORY_FORMATS.index(value)
        if isinstance(value, torch.device):
            return "cpu"
        if isinstance(value, torch.SymInt):
            return self.importer.size(self.size(value))
        return 0 if value is torch.strided else value

    def _add_complex(self, op: str, arguments: list[Any], dtype: torch.dtype) -> Any:
        result = "", Recorded(Kind.COMPLEX_TENSOR, COMPLEX_DTYPES[dtype])
        return self.importer.add(f"torch.ops.aten.{op}.default", "", arguments, [result], False)[0]

    def _add_subgraph(self, body: GraphModule, operands: list[_core.Value]) -> Any:
        self.values.update(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
        self.add_nodes(body.graph.nodes)
        results = body.graph.output_node().args[0]
        return self.argument(results if isinstance(results, list | tuple) else [results])

    def _add_op(self, node: Node) -> Any:
        target = target_of(node)
        example: Any = node.meta.get("val")
        is_many = isinstance(example, list | tuple)
        returns = node.target._schema.returns if isinstance(node.target, OpOverload) else None
        examples = list(example) if is_many else [example] * (1 if returns is None else len(returns))
        is_list = bool(is_many and returns and isinstance(returns[0].type, torch.ListType))
        arguments = arguments_of(node) if self.importer.knows(target) else []
        if kind_of(node) == "higher_order::wrap_with_autocast":
            # Its casts show in the results' dtypes.
            arguments = arguments[4:]
        results = [(node.name, self.recorded(each)) for each in examples]
        try:
            values = self.importer.add(target, _stack_trace(node), self.argument(arguments), results, is_list)
        except Error as error:
            if kind_of(node) in str(error) or node.target.__class__ is not OpOverload:
                raise
            raise type(error)(": ".join(filter(None, [place_text(node), kind_of(node), str(error)]))) from None
        return values if is_many or len(values) != 1 else values[0]
