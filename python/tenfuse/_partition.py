"""Splits a functional ATen graph into regions for tenfuse and the ops that stay with PyTorch."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from tenfuse import _core
from tenfuse._core import Error, has_op
from tenfuse._fx import COMPLEX_DTYPES, DTYPES, Reader, is_dense, kind_of, place_text, subgraphs_of, target_of
from tenfuse._region import Options, Region, is_size
from tenfuse._report import Fallback

Launcher = Callable[[Region, Callable[..., Any]], Callable[..., Any]]


# Views that show each element of their operand once.
_WHOLE_VIEWS = {
    f"aten::{name}" for name in ("view", "permute", "t", "transpose", "squeeze", "unsqueeze", "alias", "detach")
}
_NUMBER_CHECKS = {"aten::_assert_scalar", "aten::sym_constrain_range", "aten::sym_constrain_range_for_size"}


def _objection(node: Node) -> str | None:
    """Why PyTorch must run this op, where that shows without trying it."""
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    is_complex = any(tensor.dtype in COMPLEX_DTYPES for tensor in tensors)
    if not isinstance(node.target, OpOverload | HigherOrderOperator) or not _knows(target_of(node), is_complex):
        return "tenfuse lacks this op"
    for tensor in tensors:
        if tensor.device.type != "cpu":
            return f"it runs on {tensor.device}"
        if tensor.dtype not in DTYPES and tensor.dtype not in COMPLEX_DTYPES:
            return f"tenfuse has no {tensor.dtype}"
        if tensor.layout != torch.strided or tensor.is_neg():
            return "a tensor is not a plain, strided one"
    if kind_of(node) == "aten::mkldnn_rnn_layer" and any(user.args[1] == 3 and user.users for user in node.users):
        return "its gradient needs PyTorch's workspace"
    inner = (each for body in subgraphs_of(node) for each in body.graph.nodes if each.op == "call_function")
    for each in inner:
        if each.target is not operator.getitem and not _is_number(each) and (reason := _objection(each)):
            return f"{kind_of(each)} in it: {reason}"
    return None


@functools.cache
def _knows(target: str, is_complex: bool) -> bool:
    name = _core.kind_of(target)
    has_meaning = is_complex or name.startswith("higher_order::") or has_op(name)
    return has_meaning and name != "higher_order::wrap_with_autocast" and Reader(guarded=True).importer.knows(target)


def _is_complex(node: Node) -> bool:
    return any(torch.is_tensor(each) and each.is_complex() for each in tree_leaves(node.meta.get("val")))


def _is_check(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.name in _NUMBER_CHECKS


def _is_number(node: Node) -> bool:
    """PyTorch computes numbers, and so it checks them too."""
    return _is_check(node) or isinstance(
        node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float
    )


def _is_write(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def _is_view(node: Node) -> bool:
    producer: Any = node.args[0] if node.target is operator.getitem else node
    return isinstance(producer.target, OpOverload) and producer.target.is_view


def _root(node: Node) -> Node:
    """The node whose memory this one's result shares."""
    while _is_view(node):
        node = node.all_input_nodes[0]
    return node


def _is_part(node: Node) -> bool:
    """Whether it is a view with gaps, overlaps or an offset, which a tensor of its own would lack."""
    while _is_view(node):
        if kind_of(node) not in _WHOLE_VIEWS:
            return True
        node = node.all_input_nodes[0]
    return False


class Stage(NamedTuple):
    """A place in the order of execution. In each round PyTorch runs its ops, and then tenfuse a region."""

    round: int = 0
    is_ours: bool = False

    def for_torch(self) -> "Stage":
        """The first stage of PyTorch's from this one on."""
        return Stage(self.round + self.is_ours)

    def for_us(self) -> "Stage":
        return Stage(self.round, True)


class Partition:
    """`frozen` are the positions of the inputs that are constants; `examples` are real arguments, if we have them."""

    def __init__(self, module: GraphModule, options: Options, frozen: Sequence[int], examples: Sequence[Any] | None):
        self._module, self._options, self._examples = module, options, examples
        self._inputs: list[Node] = list(module.graph.find_nodes(op="placeholder"))
        self._calls = [node for node in module.graph.nodes if node.op == "call_function"]
        # In order, so that each finds the answers for its operands.
        for node in self._calls:
            is_size(node)
        self._results = list(cast(Sequence[Any], module.graph.output_node().args[0]))
        written = {node.args[0] for node in self._calls if _is_write(node)}
        self._frozen = {self._inputs[position] for position in frozen} - written
        results = {each for each in self._results if isinstance(each, Node)}
        roots = Counter(map(_root, results))
        # PyTorch gets these whole, and makes their views itself.
        self._shared = {root for root, count in roots.items() if count > 1} | set(map(_root, filter(_is_part, results)))
        ops = [node for node in self._calls if node.target is not operator.getitem and not _is_number(node)]
        self._objections = {node: reason for node in ops if (reason := _objection(node))}
        for root in roots.keys() & ops:
            example = root.meta.get("val")
            if isinstance(example, torch.Tensor) and not _is_write(root) and not is_dense(example):
                self._objections.setdefault(root, "its result has gaps or overlaps")

    @property
    def fallbacks(self) -> list[Fallback]:
        ordered = [node for node in self._calls if node in self._objections]
        return [Fallback(kind_of(node), self._objections[node], place_text(node)) for node in ordered]

    def compile(self, launcher: Launcher) -> Callable[..., Any]:
        """A function of the graph's inputs that returns its outputs."""
        while True:
            stages = self._stages()
            if self._give_up_complex(stages):
                continue
            regions = self._regions(stages)
            compiled = {}
            for stage, region in regions.items():
                try:
                    compiled[stage] = launcher(region, region.compile(self._examples_for(region)))
                except Error as error:
                    self._blame(region, error)
            if len(compiled) == len(regions):
                break
        if len(regions) == 1 and (region := next(iter(regions.values()))).inputs is self._inputs:
            return next(iter(compiled.values()))
        return self._stitch(stages, regions, compiled)

    def _give_up_complex(self, stages: dict[Node, Stage]) -> bool:
        """A complex tensor cannot enter or leave a region. Hands PyTorch the ops where one would, if any."""
        count = len(self._objections)
        for node in filter(_is_complex, self._module.graph.nodes):
            ends = [each for each in (node, *node.users) if not _is_number(each)]
            if len({stages.get(each) for each in ends}) > 1:
                for each in ends:
                    if each.op == "call_function":
                        op: Any = each.args[0] if each.target is operator.getitem else each
                        self._objections.setdefault(op, "a complex tensor passes between it and PyTorch")
        return len(self._objections) > count

    def _examples_for(self, region: Region) -> list[Any] | None:
        if self._examples is None:
            return None
        known = dict(zip(self._inputs, self._examples, strict=True))
        return [known.get(node) for node in region.inputs]

    def _blame(self, region: Region, error: Error) -> None:
        """Hands to PyTorch each op that does not compile alone, or else the whole region."""
        ops = [node for node in region.nodes if node.target is not operator.getitem]
        # These cannot be tried alone, so they go first.
        guilty = {node: str(error) for node in ops if any(map(_is_complex, (node, *node.all_input_nodes)))}
        for node in [] if guilty else ops:
            results = [user for user in node.users if user.target is operator.getitem]
            outputs = results or ([node] if isinstance(node.meta.get("val"), torch.Tensor) else [])
            try:
                Region(node.all_input_nodes, [node, *results], outputs, self._options).check_with_hints()
            except Error as own:
                guilty[node] = str(own).removeprefix(f"{place_text(node)}: ").removeprefix(f"{kind_of(node)}: ")
        self._objections |= guilty or dict.fromkeys(ops, str(error))

    def _stages(self) -> dict[Node, Stage]:
        """When each call runs: as early as it can."""
        stages: dict[Node, Stage] = {}
        latest_in_torch = Stage()
        for node in self._calls:
            operands = [each for each in node.all_input_nodes if _is_number(node) or not is_size(each)]
            ready = max((stages.get(each, Stage()) for each in operands), default=Stage())
            if node.target is operator.getitem:
                stages[node] = ready
            elif _is_write(node):
                # An input changes only after all who read it.
                last = max(stages.values(), default=Stage())
                stages[node] = latest_in_torch = last.for_torch() if self._objections else last.for_us()
            elif node in self._objections:
                # In their own order, since they may draw random numbers.
                ready = max(latest_in_torch, *(stages.get(each, Stage()) for each in node.all_input_nodes), Stage())
                stages[node] = latest_in_torch = ready.for_torch()
            else:
                stages[node] = ready.for_torch() if _is_number(node) else ready.for_us()
        return stages

    def _regions(self, stages: dict[Node, Stage]) -> dict[Stage, Region]:
        sizes = [node for node in self._inputs if is_size(node)]
        needed = self._needed_by_torch(stages)
        regions = {}
        for stage in sorted({stage for stage in stages.values() if stage.is_ours}):
            own = [node for node in self._calls if stages[node] == stage]
            outputs = [node for node in own if node in needed and not self._is_redone(node, stages)]
            nodes = self._with_views(own, stages)
            inside = set(nodes)
            operands = dict.fromkeys(each for node in nodes for each in node.all_input_nodes if each not in inside)
            inputs = [each for each in operands if each.op != "get_attr" and not is_size(each)] + sizes
            is_whole = not self._objections and needed.issubset([*outputs, *self._inputs])
            if is_whole and set(outputs) == set(self._results) and len(outputs) == len(self._results):
                inputs, outputs = self._inputs, list(self._results)
            if outputs or any(map(_is_write, own)):
                regions[stage] = Region(inputs, nodes, outputs, self._options, self._frozen)
        return regions

    def _is_redone(self, node: Node, stages: dict[Node, Stage]) -> bool:
        """Whoever needs a view of memory that PyTorch holds makes it again. That is free, and it stays a view."""
        if not (stages.get(node, Stage()).is_ours and _is_view(node)):
            return False
        base = node.all_input_nodes[0]
        return base in self._shared or stages.get(base, Stage()) != stages[node] or self._is_redone(base, stages)

    def _with_views(self, own: list[Node], stages: dict[Node, Stage]) -> list[Node]:
        wanted, pending = set(own), list(own)
        while pending:
            for each in pending.pop().all_input_nodes:
                if each not in wanted and self._is_redone(each, stages):
                    wanted.add(each)
                    pending.append(each)
        return [node for node in self._calls if node in wanted]

    def _needed_by_torch(self, stages: dict[Node, Stage]) -> set[Node]:
        """The values that must exist as Python objects."""
        needed = {each for each in self._results if isinstance(each, Node)}
        for node in reversed(self._calls):
            if not stages[node].is_ours or self._is_redone(node, stages):
                if node in needed or node in self._objections or _is_write(node) or _is_check(node):
                    needed.update([node, *node.all_input_nodes])
                continue
            pending = list(node.all_input_nodes)
            while pending:
                each = pending.pop()
                if self._is_redone(each, stages):
                    pending += each.all_input_nodes
                elif stages.get(each, Stage()) != stages[node] and each.op != "get_attr" and not is_size(each):
                    needed.add(each)
        return needed

    def _stitch(
        self, stages: dict[Node, Stage], regions: dict[Stage, Region], compiled: dict[Stage, Callable[..., Any]]
    ) -> Callable[..., Any]:
        graph, needed = Graph(), self._needed_by_torch(stages)
        copies = {
            node: graph.node_copy(node) for node in self._module.graph.nodes if node.op in ("placeholder", "get_attr")
        }
        launchers = {}
        for stage in sorted(set(stages.values())):
            if region := regions.get(stage):
                launchers[f"region_{stage.round}"] = compiled[stage]
                arguments = tuple(copies[node] for node in region.inputs)
                call = graph.call_method(f"region_{stage.round}", (graph.get_attr("regions"), *arguments))
                copies |= {
                    node: graph.call_function(operator.getitem, (call, i)) for i, node in enumerate(region.outputs)
                }
            for node in self._calls:
                if stages[node] == stage and node in needed and node not in copies:
                    copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[each] if isinstance(each, Node) else each for each in self._results))
        self._module.regions = SimpleNamespace(**launchers)  # type: ignore[assignment]
        return GraphModule(self._module, graph).forward
