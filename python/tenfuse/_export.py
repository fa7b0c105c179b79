"""`tenfuse.compile`: a whole program, captured by `torch.export`."""

import inspect
import operator
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_map_only

from tenfuse._assumptions import add_assumptions
from tenfuse._compiled import Compiled, Signature
from tenfuse._core import Error, has_op
from tenfuse._decompositions import export_decompositions
from tenfuse._fx import Importer, arguments_of, kind_of, place_text
from tenfuse._sizes import Sizes
from tenfuse._tree import Constant, Leaf, Tree, from_spec

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


def compile_model(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], shapes: Any, tier: str, exact: bool
) -> Compiled:
    with torch.no_grad():
        program = _capture(_as_module(model), args, kwargs, shapes)
        if any(_missing(program)):
            program = program.run_decompositions(export_decompositions())
    if missing := {kind_of(node): place_text(node) for node in reversed(list(_missing(program)))}:
        lines = "".join(f"\n{place}: {kind}" if place else f"\n{kind}" for kind, place in sorted(missing.items()))
        raise Error(
            f'the model uses ops that tenfuse lacks:{lines}\ntorch.compile(backend="tenfuse") leaves them to PyTorch.'
        )
    importer = _ProgramImporter(program)
    return Compiled(importer.graph, tier=tier, exact=exact)._adopt(importer.signature)


def _is_numpy_array(value: Any) -> bool:
    """NumPy is optional, and its float64 scalar is a Python float."""
    return hasattr(value, "__array_interface__") and not isinstance(value, float)


def _capture(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], shapes: Any) -> ExportedProgram:
    args, kwargs = tree_map_only(_is_numpy_array, torch.tensor, (args, kwargs))
    try:
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes)
    except GuardOnDataDependentSymNode as error:
        raise Error(
            "the model branches on a tensor's values, which torch.export cannot capture; "
            'use torch.where or torch.cond, or torch.compile(backend="tenfuse")'
        ) from error


def _as_module(model: Callable[..., Any]) -> torch.nn.Module:
    if isinstance(model, torch.nn.Module):
        return model
    if not callable(model):
        raise TypeError(f"expected a module or a function, not {type(model).__name__}; tenfuse.load takes a file")

    def forward(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    module = torch.nn.Module()
    module.forward = forward
    if inspect.ismethod(model):
        # Export names the inputs, and matches `dynamic_shapes`, by the signature.
        forward.__signature__ = inspect.signature(model)  # type: ignore[attr-defined]
    elif inspect.isfunction(model):
        # It records the lines only of functions that have this name.
        code = model.__code__.replace(co_name="forward")
        renamed = FunctionType(code, model.__globals__, None, model.__defaults__, model.__closure__)
        renamed.__kwdefaults__, renamed.__dict__ = model.__kwdefaults__, model.__dict__
        module.forward = renamed
    return module


def _calls(program: ExportedProgram) -> Iterator[Node]:
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            yield from (node for node in module.graph.nodes if node.op == "call_function")


def _is_inlined(node: Node) -> bool:
    """The casts of an enabled autocast appear only when the program is traced again."""
    kind = kind_of(node)
    return kind in ("wrap_with_set_grad_enabled", "cond") or (kind == "wrap_with_autocast" and not node.args[2])


def _missing(program: ExportedProgram) -> Iterator[Node]:
    for node in _calls(program):
        is_out = isinstance(node.target, OpOverload) and any(each.is_out for each in node.target._schema.arguments)
        if is_out or not (node.target is operator.getitem or has_op(kind_of(node)) or _is_inlined(node)):
            yield node


def _storage(node: Any) -> StorageWeakRef | None:
    example = node.meta.get("val") if isinstance(node, Node) else None
    return StorageWeakRef(example.untyped_storage()) if isinstance(example, torch.Tensor) else None


def _written(module: GraphModule) -> set[StorageWeakRef | None]:
    """The memory that in-place ops change. A subgraph's examples may be others than its caller's."""
    written = set()
    for node in module.graph.nodes:
        if isinstance(node.target, OpOverload) and torch.Tag.inplace_view not in node.target.tags:
            for parameter, value in zip(node.target._schema.arguments, arguments_of(node), strict=True):
                if parameter.alias_info and parameter.alias_info.is_write:
                    written.add(_storage(value))
        elif node.op == "call_function" and kind_of(node).startswith("wrap_with_"):
            body, operands = _body_of(node)
            inner = _written(body)
            pairs = zip(body.graph.find_nodes(op="placeholder"), operands, strict=True)
            written |= {_storage(outer) for parameter, outer in pairs if _storage(parameter) in inner}
    return written - {None}


def _subgraph(node: Any) -> GraphModule:
    return node.graph.owning_module.get_submodule(node.target)


def _body_of(wrapper: Node) -> tuple[GraphModule, tuple[Any, ...]]:
    position = next(i for i, each in enumerate(wrapper.args) if isinstance(each, Node) and each.op == "get_attr")
    return _subgraph(wrapper.args[position]), wrapper.args[position + 1 :]


class _ProgramImporter(Importer):
    def __init__(self, program: ExportedProgram) -> None:
        super().__init__(Sizes(guarded=False))
        self._program = program
        self._by_target: dict[str | None, Node] = {}
        inputs, state = self._add_inputs()
        add_assumptions(self, program)
        self.add_nodes(program.graph.nodes)
        results, outputs = self._add_outputs()
        self.graph = self.finish(outputs)
        call = program.module_call_graph[0].signature
        assert call
        arguments, result = from_spec(call.in_spec, iter(inputs)), from_spec(call.out_spec, iter(results))
        self.signature = Signature.of(arguments, list(call.forward_arg_names or []), result, state)

    def _add_inputs(self) -> tuple[list[Tree], dict[str, Any]]:
        program = self._program
        leaves: list[Tree] = []
        weights: list[tuple[Node, str]] = []
        for node, spec in zip(
            program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
        ):
            self._by_target[spec.target or node.name] = node
            if spec.kind in _WEIGHTS:
                weights.append((node, str(spec.target)))
            elif spec.kind != InputKind.USER_INPUT:
                raise Error(f"the program has an input of the kind {spec.kind.name}; tenfuse takes tensors and numbers")
            elif isinstance(spec.arg, ConstantArgument):
                self.values[node] = spec.arg.value
                leaves.append(Constant(spec.arg.value))
            else:
                self.add_input(node, node.name, node.meta["val"])
                leaves.append(Leaf())

        written = _written(program.graph_module)
        written |= {
            _storage(self._by_target[s.target]) for s in program.graph_signature.output_specs if s.kind in _WRITES
        }
        stored: dict[str, Any] = program.constants | program.state_dict
        state: dict[str, Any] = {}
        for node, key in weights:
            if _storage(node) not in written:
                if node.users:
                    self.add_weight(node, key, stored[key])
            elif twin := next((name for name, tensor in state.items() if tensor is stored[key]), None):
                self.values[node] = self.values[self._by_target[twin]]
            else:
                # As in eager, a call changes the module's own buffer.
                self.add_input(node, key, stored[key])
                state[key] = stored[key]
        return leaves, {key: tensor.detach() for key, tensor in state.items()}

    def _add_outputs(self) -> tuple[list[Tree], list[Any]]:
        leaves: list[Tree] = []
        outputs, writes = [], []
        values: Any = self._program.graph.output_node().args[0]
        for value, spec in zip(values, self._program.graph_signature.output_specs, strict=True):
            if spec.kind in _WRITES:
                # The new value may be the old one of another target, so all are read before any is written.
                copy = self.builder.op("aten::clone", [self.argument(value)], 1)
                writes.append([self.values[self._by_target[spec.target]], *copy])
            elif spec.kind != OutputKind.USER_OUTPUT:
                raise Error(f"the program has an output of the kind {spec.kind.name}")
            elif isinstance(spec.arg, ConstantArgument):
                leaves.append(Constant(spec.arg.value))
            else:
                leaves.append(Leaf(is_number=not isinstance(spec.arg, TensorArgument)))
                outputs.append(value)
        for write in writes:
            self.builder.op("aten::copy_", write, 1)
        return leaves, outputs

    def _add_op(self, node: Node) -> Any:
        if not _is_inlined(node):
            return super()._add_op(node)
        if kind_of(node) != "cond":
            return self._inline(*_body_of(node))
        # The branches are pure and their results alike, so both may run.
        condition = self.builder.op("aten::squeeze", [self.argument(node.args[0])], 1)
        taken, other = (self._inline(_subgraph(branch), node.args[3]) for branch in node.args[1:3])
        return [self.builder.op("aten::where", [*condition, *pair], 1)[0] for pair in zip(taken, other, strict=True)]

    def _inline(self, body: GraphModule, operands: Any) -> Any:
        self.values.update(zip(body.graph.find_nodes(op="placeholder"), self.argument(operands), strict=True))
        self.add_nodes(body.graph.nodes)
        return self.argument(body.graph.output_node().args[0])
