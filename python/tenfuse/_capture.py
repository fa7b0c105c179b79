"""Runs `torch.export`, in a way that leaves nothing which the program relies on unnoticed."""

import contextlib
import inspect
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any
from unittest import mock

import torch
from torch._library.fake_impl import FakeImplCtx
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_map_only

from tenfuse._core import Error
from tenfuse._decompositions import export_decompositions
from tenfuse._fx import Reader, kind_of, reads_inner_tensor, target_of
from tenfuse._python_state import Snapshot
from tenfuse._watch import Watch


@dataclass(frozen=True)
class Capture:
    program: ExportedProgram
    # On sizes, as SymPy relations. PyTorch has no guard for these.
    conditions: list[Any]
    depends_on_strides: bool
    # The name of something in Python that the call changed.
    changed: str | None
    # See `Signature`.
    autocast: str | None


def as_module(model: Callable[..., Any]) -> torch.nn.Module:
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


def _is_numpy_array(value: Any) -> bool:
    """NumPy's float64 scalar is a Python float."""
    return hasattr(value, "__array_interface__") and not isinstance(value, float)


def with_tensors(arguments: Any) -> Any:
    """With a tensor in place of each NumPy array."""

    def tensor(array: Any) -> torch.Tensor:
        return torch.tensor(array.astype(array.dtype.newbyteorder("="), "K"))

    return tree_map_only(_is_numpy_array, tensor, arguments)


def stand_in(example: torch.Tensor) -> torch.Tensor:
    """An export takes one tensor for one input, wherever else it occurs: as another argument, or as a buffer."""
    if (
        type(example) not in (torch.Tensor, torch.nn.Parameter)
        or example.layout != torch.strided
        or example.is_quantized
    ):
        return example.detach().clone()
    blank = torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device=example.device)
    # Dimensions that are marked as dynamic.
    vars(blank).update({name: each for name, each in vars(example).items() if name.startswith("_dynamo_")})
    return blank


def capture(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], shapes: Any) -> Capture:
    watch, changed, before = Watch(), list[str](), Snapshot(module)
    try:
        with _around_forward(module, lambda: _noticing(module, watch, changed)), _sizes_from_zero():
            program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes)
    except GuardOnDataDependentSymNode as error:
        raise Error(
            "the model branches on a tensor's values, which torch.export cannot capture; "
            'use torch.where or torch.cond, or torch.compile(backend="tenfuse")'
        ) from error
    finally:
        before.restore()
    autocast = str(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else ""
    return prepared(program, list(watch.conditions()), watch.reads_strides, next(iter(changed), None), autocast)


def prepared(
    program: ExportedProgram, conditions: list[Any], depends_on_strides: bool, changed: str | None, autocast: str
) -> Capture:
    """With the ops that we lack decomposed, and the casts of autocast spelled out."""
    ops = [node.target for node in _calls(program) if isinstance(node.target, OpOverload)]
    has_casts = bool(autocast) or any(map(_enters_autocast, _calls(program)))
    if has_casts or _needs_decomposing(program):
        # Which writes show through which views is settled here, for the example's strides.
        depends_on_strides |= any(op._schema.is_mutable for op in ops) and any(map(_may_copy, ops))
        # If PyTorch cannot, the importer names what we lack.
        with contextlib.suppress(Exception):
            _pin([*_unused_views(program), *(_hidden_casts(program) if has_casts else ())])
            program = program.run_decompositions(export_decompositions())
    is_cast = any(_has_autocast(op) or _hides_autocast(op) for op in ops)
    return Capture(program, conditions, depends_on_strides, changed, autocast if is_cast else None)


def _sizes_from_zero() -> Any:
    """Torchvision's `nms` would have the export assume that two boxes or more are kept."""
    return mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size)


@contextlib.contextmanager
def _around_forward(module: torch.nn.Module, context: Callable[[], Any]) -> Iterator[None]:
    """Enters the context within the export's own, so that it sees the model's Python alone."""
    with contextlib.ExitStack() as hooks, contextlib.ExitStack() as entered:
        hooks.enter_context(module.register_forward_pre_hook(lambda *_: entered.enter_context(context()), prepend=True))
        hooks.enter_context(module.register_forward_hook(lambda *_: entered.close(), always_call=True))
        yield


@contextlib.contextmanager
def _noticing(module: torch.nn.Module, watch: Watch, changed: list[str]) -> Iterator[None]:
    before = Snapshot(module)
    with watch.watching():
        yield
    # The export itself follows a buffer that is given another tensor.
    buffers = {id(each._buffers) for each in module.modules()}
    changed += [
        name for holder, name, old, _ in before.changes() if id(holder) not in buffers or not torch.is_tensor(old)
    ]


def _calls(program: ExportedProgram) -> Iterator[Node]:
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            yield from (node for node in module.graph.nodes if node.op == "call_function")


def _enters_autocast(node: Node) -> bool:
    return kind_of(node) == "higher_order::wrap_with_autocast" and bool(node.args[2])


def _needs_decomposing(program: ExportedProgram) -> bool:
    """Tracing again replaces ops that we lack. It also spells out the casts of autocast."""
    importer = Reader(guarded=False).importer
    unwrapped = _inner_tensors_of_weights(program)
    if unwrapped is None:
        return True
    for node in _calls(program):
        is_out = isinstance(node.target, OpOverload) and any(each.is_out for each in node.target._schema.arguments)
        if is_out or not (node.target is operator.getitem or node in unwrapped or importer.knows(target_of(node))):
            return True
    return False


def _inner_tensors_of_weights(program: ExportedProgram) -> set[Node] | None:
    """The nodes that only take a weight of a tensor subclass apart. None if an op takes such a weight whole."""
    found = set[Node]()
    for node in program.graph.nodes:
        is_weight = node.op == "placeholder" and node.name not in program.graph_signature.user_inputs
        if (is_weight or node in found) and is_traceable_wrapper_subclass(node.meta.get("val")):
            if not all(map(reads_inner_tensor, node.users)):
                return None
            found.update(node.users)
    return found


def _pin(nodes: list[Node]) -> None:
    """Tracing again keeps these results, and fails if it would change their dtypes."""
    for node in nodes:
        if isinstance(result := node.meta.get("val"), torch.Tensor):
            with node.graph.inserting_after(node):
                node.graph.call_function(
                    torch.ops.aten._assert_tensor_metadata.default, (node, None, None, result.dtype)
                )
    for module in filter(None, {node.graph.owning_module for node in nodes}):
        module.recompile()


def _unused_views(program: ExportedProgram) -> Iterator[Node]:
    """Python may have read the size of `x[:2]`, and the importer must see that view to check it."""
    unused = set[Node]()
    for node in reversed(program.graph.nodes):
        if node.op == "call_function" and not node.is_impure() and unused.issuperset(node.users):
            if node.target is operator.getitem or getattr(node.target, "is_view", False):
                yield node
            else:
                unused.add(node)


def _hidden_casts(program: ExportedProgram) -> Iterator[Node]:
    """PyTorch loses these when it traces again."""
    return (node for node in _calls(program) if isinstance(node.target, OpOverload) and _hides_autocast(node.target))


def _may_copy(op: OpOverload) -> bool:
    return op._schema.name.removeprefix("aten::") in ("reshape", "reshape_as", "flatten", "ravel", "contiguous")


def _has_autocast(op: OpOverload) -> bool:
    return op.has_kernel_for_dispatch_key(torch._C.DispatchKey.AutocastCPU)


def _hides_autocast(op: OpOverload) -> bool:
    """An op that is made of others may be made of one that autocast knows."""
    return not _has_autocast(op) and op._can_decompose() and not op.is_view and torch.Tag.pointwise not in op.tags
