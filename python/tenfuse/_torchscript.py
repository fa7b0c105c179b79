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
    if isinstance(traced, torch.jit.ScriptModule):
        weights |= _attributes(graph, traced)
    return Graph.parse(text).with_examples(weights)


def _attributes(graph: Any, module: torch.jit.ScriptModule) -> dict[str, Any]:
    """The tensors and numbers that the graph reads from the module, by key."""
    objects = {next(graph.inputs()).unique(): ("", module)}
    found = {}
    for node in graph.findAllNodes("prim::GetAttr"):
        if node.input().unique() in objects:
            prefix, owner = objects[node.input().unique()]
            key, value = prefix + node.s("name"), getattr(owner, node.s("name"))
            objects[node.output().unique()] = (f"{key}.", value)
            if isinstance(value, torch.Tensor):
                found[key] = value
            elif isinstance(value, bool | int | float):
                found[key] = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return found
