"""Storage offsets, by which AOTAutograd expresses inputs that share memory and are written to.

Compiled code sees tensors and not their storage, so an offset becomes a slice of a tensor that fills its storage."""

import copy
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tenfuse._fx import is_dense

aten = torch.ops.aten
_ARITY: dict[Any, int] = {aten.as_strided.default: 4, aten.as_strided_scatter.default: 5}


def without_offsets(module: GraphModule) -> tuple[GraphModule, list[int]]:
    """The same program wherever the inputs at the given positions start their storage."""
    if not any(map(_can_rewrite, module.graph.nodes)):
        return module, []
    module = GraphModule(module, copy.deepcopy(module.graph))
    for node in list(filter(_can_rewrite, module.graph.nodes)):
        with module.graph.inserting_before(node), node.meta["val"].fake_mode:
            node.replace_all_uses_with(_rewrite(node))
        module.graph.erase_node(node)
    module.recompile()
    inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    return module, [k for k, each in enumerate(inputs) if _fills_storage(each)]


def _fills_storage(tensor: Any) -> bool:
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        return False
    layout = *tensor.shape, *tensor.stride(), tensor.storage_offset(), tensor.untyped_storage().nbytes()
    is_static = all(type(each) is int for each in layout)
    return is_static and layout[-2:] == (0, tensor.nbytes) and is_dense(tensor)


def _can_rewrite(node: Node) -> bool:
    if len(node.args) != _ARITY.get(node.target) or type(node.args[-1]) is not int:
        return False
    return _fills_storage(node.all_input_nodes[0].meta.get("val"))


def _rewrite(node: Node) -> Node:
    def call(op: Any, *args: Any) -> Node:
        made = node.graph.call_function(op, args)
        made.meta = node.meta | {"val": op(*map_arg(args, lambda each: each.meta["val"]))}
        return made

    def window(flat: Node) -> Node:
        return call(aten.as_strided.default, call(aten.slice.Tensor, flat, 0, offset), sizes, strides)

    base, *source, sizes, strides, offset = node.args
    whole = node.all_input_nodes[0].meta["val"]
    layout = list(whole.shape), list(whole.stride())
    if (sizes, strides, offset) == (*layout, 0):
        return call(aten.copy.default, base, *source) if source else call(aten.alias.default, base)
    flat = call(aten.as_strided.default, base, [whole.numel()], [1])
    if not source:
        return window(flat)
    positions = window(call(aten.arange.default, whole.numel()))
    return call(aten.as_strided.default, call(aten.index_put.default, flat, [positions], *source), *layout)
