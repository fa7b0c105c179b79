"""A whole graph as a Python callable."""

import dataclasses
import os
from collections import OrderedDict
from collections.abc import Callable, Mapping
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
    # The dtype of the autocast that the model was traced under, or "" for none. None if that makes no difference.
    autocast: str | None = None
    # The model may have gone by the order of a dict, and by that of the keywords which it takes as `**kwargs`.
    is_ordered: bool = False
    extra_keywords: tuple[str, ...] = ()
    # The model may have asked whether two arguments are one object.
    needs_distinct: bool = False

    @staticmethod
    def of(arguments: Tree, names: list[str], result: Tree, state: dict[str, Any]) -> "Signature":
        """`arguments` is the pair `(args, kwargs)`."""
        match arguments:
            case Branch(children=(Branch() as args, Branch(context=list()) as kwargs)):
                names = names + [f"args[{i}]" for i in range(len(names), len(args.children))]
                keyword = dict(zip(kwargs.context, kwargs.children, strict=True))
                return Signature(dict(zip(names, args.children, strict=False)), keyword, result, state)
        raise Error("the program's arguments are not a pair of positional and keyword ones")

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], list[str]]:
        """The graph's inputs, and how the call's form differs from the example's where the model could tell."""
        parameters = self.positional | self.keyword
        given = dict(zip(self.positional, args, strict=False)) | kwargs
        if given.keys() != parameters.keys() or len(args) + len(kwargs) != len(given):
            expected = ", ".join([*self.positional, *(f"{name}=" for name in self.keyword)])
            found = f"{len(args)} by position" + (f" and {list(kwargs)} by keyword" if kwargs else "")
            raise TypeError(f"expected the example's arguments ({expected}), but got {found}")
        reordered: list[Any] = []
        leaves = tuple(leaf for name, tree in parameters.items() for leaf in tree.flatten(given[name], name, reordered))
        if (extra := tuple(name for name in kwargs if name in self.extra_keywords)) != self.extra_keywords:
            reordered.append((dict, "**kwargs", extra))
        forms = [
            f"'{name}' has its keys in the order {keys}"
            for kind, name, keys in reordered
            if self.is_ordered or kind is OrderedDict
        ]
        if self.needs_distinct:
            firsts: dict[int, int] = {}
            repeats = [(firsts.setdefault(id(leaf), k), k) for k, leaf in enumerate(leaves) if hasattr(leaf, "shape")]
            forms += [f"inputs {first} and {k} are one object" for first, k in repeats if first != k]
        return leaves, forms

    def has_forms(self) -> bool:
        trees = [*self.positional.values(), *self.keyword.values()]
        has_dict = any(isinstance(tree, Branch) and tree.has_order() for tree in trees)
        return self.needs_distinct or (self.is_ordered and (has_dict or len(self.extra_keywords) > 1))

    def arity(self) -> int:
        """The number of arguments where they need no flattening, or else -1."""
        is_flat = not self.keyword and all(isinstance(tree, Leaf) for tree in self.positional.values())
        return len(self.positional) if is_flat and not self.needs_distinct else -1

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
        self._names = [name for name, _, _ in self._inputs()]
        # For each buffer that calls change, a dict and its key there.
        self._places: dict[str, tuple[dict[str, Any], str]] = {}
        self._trace_again: Callable[[Error, tuple[Any, ...], dict[str, Any]], Compiled] | None = None
        self._connect(list(range(len(self._names))), len(self._names), Returns.SINGLE)

    @property
    def graph(self) -> Graph:
        """The graph before any pass."""
        return self._graph

    @property
    def state(self) -> Mapping[str, Any]:
        """The buffers that calls change, by name. `torch.from_dlpack` or NumPy's gives a view of one."""
        return MappingProxyType({name: _detached(holder[key]) for name, (holder, key) in self._places.items()})

    def _adopt(self, signature: Signature | None, places: Mapping[str, tuple[dict[str, Any], str]] = {}) -> "Compiled":
        if signature:
            self._signature = dataclasses.replace(signature, state={})
            arguments = len(self._names) - len(signature.state)
            self._places = {
                name: places.get(name) or ({name: signature.state[name]}, name) for name in self._names[arguments:]
            }
            self._connect([*range(arguments), *self._places.values()], signature.arity(), signature.returns())
        return self

    def _redirect(self, /, *args: Any, **kwargs: Any) -> Any:
        signature = self._signature or Signature(dict.fromkeys(self._names, Leaf()), {}, Leaf())
        leaves, forms = signature.flatten(args, kwargs)
        if forms:
            raise Error(f"{forms[0]}, unlike in the example; compile the model with an example like this call")
        return self._run(leaves)

    def _recover(self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        if not isinstance(error, Error) or not self._trace_again or isinstance(error, _ModeError):
            raise error
        return self._trace_again(error, args, kwargs or {})(*args, **(kwargs or {}))

    def _check_modes(self, inputs: list[Any]) -> None:
        import torch

        traced = self._signature.autocast if self._signature else None
        if traced is not None and torch.is_autocast_enabled("cpu") and traced != str(torch.get_autocast_dtype("cpu")):
            raise _ModeError(
                f"the call is under torch.autocast to {torch.get_autocast_dtype('cpu')}, and the model was compiled "
                f"{'for ' + traced if traced else 'without it'}; call tenfuse.compile under the same autocast"
            )
        if not self._gives_floats() and not any(written for _, written, _ in self._inputs()):
            return
        for name, each in zip(self._names, inputs, strict=True):
            if isinstance(each, torch.Tensor) and name not in self._places:
                has_tangent = torch.autograd.forward_ad.unpack_dual(each).tangent is not None
                if has_tangent or (each.requires_grad and torch.is_grad_enabled()):
                    raise _ModeError(
                        f"'{name}' needs a gradient, which this call would cut; detach it, call under torch.no_grad(), "
                        'or use torch.compile(backend="tenfuse")'
                    )

    def _nest(self, outputs: tuple[Any, ...]) -> Any:
        assert self._signature
        return self._signature.result.nest(iter(outputs))

    def __reduce__(self) -> tuple[Any, ...]:
        # Machine code would not suit another host, so the receiver compiles.
        state = {name: _core.Tensor(each, name) for name, each in self.state.items()}
        signature = self._signature and dataclasses.replace(self._signature, state=state)
        return _unpickle, (PICKLE_VERSION, self._graph, self._options, signature)


class _ModeError(Error):
    """No other trace would help."""


def _detached(tensor: Any) -> Any:
    return tensor.detach() if getattr(tensor, "requires_grad", False) else tensor


def _unpickle(version: int, *parts: Any) -> Compiled:
    if version != PICKLE_VERSION:
        raise Error(f"the pickle has format {version}, and this tenfuse reads format {PICKLE_VERSION}; upgrade it")
    graph, options, signature = parts
    return Compiled(graph, **options)._adopt(signature)


def load(
    path: str | os.PathLike[str],
    *,
    tier: str = "tiered",
    exact: bool = False,
    mmap: bool = False,
    accept_rounded: bool = False,
) -> Compiled:
    """Compiles an archive of `torch.export.save`, or a file of IR text. It needs no PyTorch.

    With `mmap`, the weights are read from the file as they are needed, and it must not be overwritten meanwhile.
    `accept_rounded` takes constants that PyTorch printed with too few digits as they stand.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a file's path, not {type(path).__name__}; tenfuse.compile takes a module")
    model = _core.load_model(path, mmap, accept_rounded)
    compiled = Compiled(model.graph, tier=tier, exact=exact)
    if not model.inputs.tree:
        return compiled
    arguments, result = (from_archive(each.tree, each.constants) for each in (model.inputs, model.outputs))
    return compiled._adopt(Signature.of(arguments, model.argument_names, result, model.state))
