"""`Graph.from_torchscript`."""

import re
from typing import Any

import torch

from tenfuse._core import Graph

_NUMBERS = (torch.float64, torch.int64, torch.bool)
_MARK = "tenfuse constant "


def graph_of(traced: Any) -> Graph:
    """PyTorch's text has the graph, and the live objects have every digit of its tensors."""
    if not isinstance(traced, torch.Graph) and not hasattr(traced, "inlined_graph"):
        raise TypeError(f"expected the result of torch.jit.trace or torch.jit.script, not {type(traced).__name__}")
    graph: Any = (traced if isinstance(traced, torch.Graph) else traced.inlined_graph).copy()
    attributes = _attributes(graph, traced) if isinstance(traced, torch.jit.ScriptModule) else {}
    _unpack_layers(graph, attributes)
    weights: dict[str, Any] = {}
    texts = []
    for node in graph.findAllNodes("prim::Constant"):
        if not node.hasAttribute("value") or node.kindOf("value") != "t":
            continue
        tensor = node.t("value")
        if tensor.dim() == 0 and tensor.dtype in _NUMBERS:
            # A trace holds a Python number so. With a key, it would promote as a tensor.
            texts.append(f"{{{tensor.item():.17e}}}" if tensor.is_floating_point() else f"{{{int(tensor.item())}}}")
        else:
            texts.append(f'<Tensor "literal.{len(weights)}">')
            weights[f"literal.{len(weights)}"] = tensor
        node.s_("value", f"{_MARK}{len(texts) - 1}")
    text = re.sub(rf'"{_MARK}(\d+)"', lambda found: texts[int(found[1])], str(graph))
    for key, value in attributes.values():
        if isinstance(value, torch.Tensor):
            weights[key] = value
        elif isinstance(value, bool | int | float):
            weights[key] = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return Graph.parse(text).with_examples(weights)


def _attributes(graph: Any, module: torch.jit.ScriptModule) -> dict[int, tuple[str, Any]]:
    """All that the graph reads from the module: for each value's number, its key and the live object."""
    found: dict[int, tuple[str, Any]] = {next(graph.inputs()).unique(): ("", module)}
    for node in graph.findAllNodes("prim::GetAttr"):
        if node.input().unique() in found:
            prefix, owner = found[node.input().unique()]
            found[node.output().unique()] = (
                f"{prefix}.{node.s('name')}".removeprefix("."),
                getattr(owner, node.s("name")),
            )
    return found


def _unpack_layers(graph: Any, attributes: dict[int, tuple[str, Any]]) -> None:
    """A quantized layer's weight is an opaque object. The op that would have made it takes its place."""
    for node in graph.findAllNodes("prim::GetAttr") + graph.findAllNodes("prim::Constant"):
        value = node.output()
        kind = re.fullmatch(r"__torch__\.torch\.classes\.quantized\.(Linear|Conv2d)PackedParamsBase", str(value.type()))
        if not kind:
            continue
        packed = attributes[value.unique()][1] if value.unique() in attributes else value.toIValue()
        if packed is None:
            continue
        weight, bias = torch.ops.quantized.linear_unpack(packed) if kind[1] == "Linear" else packed.unpack()
        if not weight.is_quantized or (
            weight.qscheme() != torch.per_tensor_affine and weight.q_per_channel_zero_points().any()
        ):
            continue
        window = [] if kind[1] == "Linear" else [packed.stride(), packed.padding(), packed.dilation(), packed.groups()]
        is_whole = weight.qscheme() == torch.per_tensor_affine
        scale, zero_point = (weight.q_scale(), weight.q_zero_point()) if is_whole else (1.0, 0)
        with graph.insert_point_guard(node):
            codes = [graph.insertConstant(each) for each in (weight.int_repr(), scale, zero_point)]
            rest = [
                bias if bias is None else bias.detach(),
                *window,
                None if is_whole else weight.q_per_channel_scales().float(),
            ]
            inputs = [graph.insertNode(graph.create("aten::_make_per_tensor_quantized_tensor", codes)).output()]
            inputs += [graph.insertConstant(each) for each in rest]
            made = graph.insertNode(graph.create(f"quantized::{kind[1].lower()}_prepack", inputs)).output()
        value.replaceAllUsesWith(made.setType(value.type()))
        node.destroy()
