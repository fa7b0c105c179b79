"""A whole graph as a Python callable."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from tenfuse import _core
from tenfuse._core import Error, Graph, Returns
from tenfuse._tree import Branch, Leaf, Tree, from_archive

PICKLE_VERSION = 1


@dataclass(frozen=True)
class Signature:
    """How a call's arguments become the graph's inputs, and its outputs the result."""

    positional: dict[str, Tree]
    keyword: dict[str, Tree]
    result: Tree
    # The buffers that calls change, by input name.
    state: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(arguments: Tree, names: list[str], result: Tree, state: dict[str, Any]) -> "Signature":
        """`arguments` is the pair `(args, kwargs)`."""
        match arguments:
            case Branch(children=(Branch() as args, Branch(context=list()) as kwargs)):
                names = names + [f"args[{i}]" for i in range(len(names), len(args.children))]
                keyword = dict(zip(kwargs.context, kwargs.children, strict=True))
                return Signature(dict(zip(names, args.children, strict=False)), keyword, result, state)
        raise Error("the program's arguments are not a pair of positional and keyword ones")

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        parameters = self.positional | self.keyword
        given = dict(zip(self.positional, args, strict=False)) | kwargs
        if given.keys() != parameters.keys() or len(args) + len(kwargs) != len(given):
            expected = ", ".join([*self.positional, *(f"{name}=" for name in self.keyword)])
            found = f"{len(args)} by position" + (f" and {list(kwargs)} by keyword" if kwargs else "")
            raise TypeError(f"expected the example's arguments ({expected}), but got {found}")
        return tuple(leaf for name, tree in parameters.items() for leaf in tree.flatten(given[name], name))

    def arity(self) -> int:
        """The number of arguments where they need no flattening, or else -1."""
        is_flat = not self.keyword and all(isinstance(tree, Leaf) for tree in self.positional.values())
        return len(self.positional) if is_flat else -1

    def returns(self) -> Returns:
        if self.result == Leaf():
            return Returns.SINGLE
        if isinstance(self.result, Branch) and all(child == Leaf() for child in self.result.children):
            return {tuple: Returns.TUPLE, list: Returns.LIST}.get(self.result.kind, Returns.NESTED)
        return Returns.NESTED


class Compiled(_core.Function):
    """Native code for a whole graph. Threads may call it at once, unless it has state.

    It takes PyTorch tensors or NumPy arrays, and returns the same kind. `Compiled(graph)` takes the graph's inputs in
    order, and returns its one output or a tuple.
    """

    def __init__(self, graph: Graph, *, tier: str = "tiered", exact: bool = False) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"expected a Graph, not {type(graph).__name__}; tenfuse.compile takes a module")
        super().__init__(graph, tier, exact)
        self._graph, self._options = graph, {"tier": tier, "exact": exact}
        self._signature: Signature | None = None
        count = len(self._input_names())
        self._connect(list(range(count)), count, {}, Returns.SINGLE, _tensor_type())

    @property
    def graph(self) -> Graph:
        """The graph before any pass."""
        return self._graph

    @property
    def state(self) -> Mapping[str, Any]:
        """The buffers that calls change, by name. `torch.from_dlpack` or NumPy's gives a view of one."""
        return MappingProxyType(self._signature.state if self._signature else {})

    def _adopt(self, signature: Signature | None) -> "Compiled":
        if signature:
            self._signature = signature
            arguments = len(self._input_names()) - len(signature.state)
            sources = [*range(arguments), *(signature.state[name] for name in self._input_names()[arguments:])]
            self._connect(sources, signature.arity(), {}, signature.returns(), _tensor_type())
        return self

    def _redirect(self, /, *args: Any, **kwargs: Any) -> Any:
        signature = self._signature or Signature(dict.fromkeys(self._input_names(), Leaf()), {}, Leaf())
        return self._run(signature.flatten(args, kwargs))

    def _nest(self, outputs: tuple[Any, ...]) -> Any:
        assert self._signature
        return self._signature.result.nest(iter(outputs))

    def __reduce__(self) -> tuple[Any, ...]:
        # Machine code would not suit another host, so the receiver compiles.
        return _unpickle, (PICKLE_VERSION, self._graph, self._options, self._signature)


def _unpickle(version: int, *parts: Any) -> Compiled:
    if version != PICKLE_VERSION:
        raise Error(f"the pickle has format {version}, and this tenfuse reads format {PICKLE_VERSION}; upgrade it")
    graph, options, signature = parts
    return Compiled(graph, **options)._adopt(signature)


def _tensor_type() -> type | None:
    """What a call with no tensor argument returns, where `None` means NumPy's arrays."""
    return getattr(sys.modules.get("torch"), "Tensor", None)


def load(path: str | os.PathLike[str], *, tier: str = "tiered", exact: bool = False) -> Compiled:
    """Compiles an archive of `torch.export.save`, or a file of IR text. It needs no PyTorch."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a file's path, not {type(path).__name__}; tenfuse.compile takes a module")
    model = _core.load_model(path)
    compiled = Compiled(model.graph, tier=tier, exact=exact)
    if not model.inputs.tree:
        return compiled
    arguments, result = (from_archive(each.tree, each.constants) for each in (model.inputs, model.outputs))
    return compiled._adopt(Signature.of(arguments, model.argument_names, result, model.state))
