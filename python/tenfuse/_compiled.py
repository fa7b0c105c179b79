"""A whole graph as a Python callable."""

import dataclasses
import itertools
import json
import os
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from tenfuse import _core
from tenfuse._core import Error, Graph, Returns
from tenfuse._report import QuantizedWeight, Report, median_kernels
from tenfuse._tree import Branch, Leaf, Tree, from_archive, to_archive

PICKLE_VERSION = 1

# For each buffer that calls change, by its `state_dict` key: a dict, and the buffer's key there.
Places = Mapping[str, tuple[dict[str, Any], str]]


@dataclass(frozen=True)
class Signature:
    """How a call's arguments become the graph's inputs, and its outputs the result."""

    positional: dict[str, Tree]
    keyword: dict[str, Tree]
    result: Tree
    # In a pickle, the buffers that calls change, by input name.
    state: dict[str, Any] = field(default_factory=dict)
    # The dtype of the autocast that the model was traced under, or "" for none. None if that makes no difference.
    autocast: str | None = None
    # The model may have gone by the order of a dict, and by that of the keywords which it takes as `**kwargs`.
    is_ordered: bool = False
    extra_keywords: tuple[str, ...] = ()
    # The model may have asked whether two arguments are one object.
    needs_distinct: bool = False

    @staticmethod
    def of(arguments: Tree, names: list[str], result: Tree) -> "Signature":
        """`arguments` is the pair `(args, kwargs)`."""
        match arguments:
            case Branch(children=(Branch() as args, Branch(context=list()) as kwargs)):
                names = names + [f"args[{i}]" for i in range(len(names), len(args.children))]
                keyword = dict(zip(kwargs.context, kwargs.children, strict=True))
                return Signature(dict(zip(names, args.children, strict=False)), keyword, result)
        raise Error("the program's arguments are not a pair of positional and keyword ones")

    @staticmethod
    def stored_in(model: _core.Model) -> "Signature | None":
        """That of a file's model. IR text has none."""
        if not model.inputs.tree:
            return None
        arguments, result = (from_archive(each.tree, each.constants) for each in (model.inputs, model.outputs))
        signature = Signature.of(arguments, model.argument_names, result)
        try:
            notes = json.loads(model.notes or "{}")
            return dataclasses.replace(
                signature,
                autocast=notes.get("autocast"),
                is_ordered=bool(notes.get("is_ordered")),
                extra_keywords=tuple(notes.get("extra_keywords", ())),
                needs_distinct=bool(notes.get("needs_distinct")),
            )
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise Error("the file is damaged: its notes on a call are not valid") from error

    def store_in(self, model: _core.Model) -> None:
        keywords = Branch(dict, list(self.keyword), tuple(self.keyword.values()))
        arguments = Branch(tuple, None, (Branch(tuple, None, tuple(self.positional.values())), keywords))
        model.inputs, model.outputs = (_core.Structure(*to_archive(tree)) for tree in (arguments, self.result))
        model.argument_names = list(self.positional)
        flags = ("autocast", "is_ordered", "extra_keywords", "needs_distinct")
        model.notes = json.dumps({name: getattr(self, name) for name in flags})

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


def linked(model: _core.Model, exact: bool, quantize: str | None = None) -> _core.Model:
    """With weights of its own, each in the one form that calls read."""
    return _core.link_models({"": model}, exact, quantize)[""]


def copied(state: Mapping[str, Any]) -> Places:
    copies = {key: _core.Tensor(values, key) for key, values in state.items()}
    return {key: (copies, key) for key in copies}


def stored_state(*models: _core.Model) -> dict[str, _core.Tensor]:
    return {model.key_of(name): values for model in models for name, values in model.state.items()}


class Compiled(_core.Function):
    """Native code for a whole graph. Threads may call it at once, unless it has state; each then takes a `fork`.

    It takes PyTorch tensors or NumPy arrays, and returns the same kind. `Compiled(graph)` takes the graph's inputs in
    order, and returns its one output or a tuple.
    """

    def __init__(self, graph: Graph, *, tier: str = "tiered", exact: bool = False, quantize: str | None = None) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"expected a Graph, not {type(graph).__name__}; tenfuse.compile takes a module")
        model = linked(_core.Model(graph), exact, quantize)
        super().__init__(model.graph, tier, exact)
        self._attach(model, tier, None, {})

    @staticmethod
    def _of(model: _core.Model, tier: str, signature: Signature | None, places: Places | None = None) -> "Compiled":
        """`model` is linked. With no `places`, the state is a copy of its own."""
        compiled = Compiled.__new__(Compiled)
        _core.Function.__init__(compiled, model.graph, tier, model.exact)
        compiled._attach(model, tier, signature, copied(stored_state(model)) if places is None else places)
        return compiled

    def _on(self, places: Places) -> "Compiled":
        """The same code and weights, with another state."""
        other = Compiled.__new__(Compiled)
        _core.Function.__init__(other, self)
        other._attach(self._model, self._tier, self._signature, places)
        other._trace_again = self._trace_again
        return other

    def _attach(self, model: _core.Model, tier: str, signature: Signature | None, places: Places) -> None:
        self._model, self._tier, self._signature = model, tier, signature
        self._names = [name for name, _, _ in self._inputs()]
        self._trace_again: Callable[[Error, tuple[Any, ...], dict[str, Any]], Compiled] | None = None
        count = len(self._names) - len(model.state)
        # By input name.
        self._places = {name: places[model.key_of(name)] for name in self._names[count:]}
        arity, returns = (signature.arity(), signature.returns()) if signature else (count, Returns.SINGLE)
        self._connect([*range(count), *self._places.values()], arity, returns)

    @property
    def graph(self) -> Graph:
        """The graph before any pass; or after them, if layers run on integers. Each use copies the weights."""
        return _core.unpack_weights(self._model.graph)

    @property
    def state(self) -> Mapping[str, Any]:
        """The buffers that calls change, by name. `torch.from_dlpack` or NumPy's gives a view of one."""
        return MappingProxyType({name: _detached(holder[key]) for name, (holder, key) in self._places.items()})

    def fork(self) -> "Compiled":
        """The same weights and code with a copy of the state, for another conversation or thread."""
        return self._on(copied({self._model.key_of(name): values for name, values in self.state.items()}))

    def reset(self) -> None:
        """Restores the state that it was compiled or loaded with."""
        stored = self._model.state
        for name, target in self.state.items():
            stored[name]._copy_to(target, name)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph, the weights and the present state, for `tenfuse.load`."""
        _core.save_models(path, _core.link_models({"": self._to_save()}))

    def save_object(self, path: str | os.PathLike[str], **options: Any) -> None:
        """As `Graph.save_object`, with the names of the model's results."""
        _core.save_object({"": self._to_save()}, path, **options)

    def profile(self, /, *args: Any, **kwargs: Any) -> Report:
        """Times each kernel of a call with these arguments, on LLVM's code. Inputs and state stay as they are."""
        self.wait_for_final_tier()
        compiled, kwargs = self._with_threads_of(kwargs)
        leaves = self._leaves(args, kwargs)
        weights = _core.quantized_weights_of(self._model.graph)
        quantized = tuple(QuantizedWeight(name, form, tuple(sizes)) for name, form, sizes in weights)
        return Report(1, median_kernels(lambda: compiled._profile(leaves)), (), quantized)

    def __repr__(self) -> str:
        return f"<tenfuse.Compiled {self._describe()}>"

    def _describe(self) -> str:
        input_types, output_types = self._types()
        inputs = [
            f"{name}: {each}" for name, each in zip(self._names, input_types, strict=True) if name not in self._places
        ]
        names = itertools.chain(self._model.output_names, itertools.repeat(""))
        outputs = [f"{name}: {each}" if name else each for name, each in zip(names, output_types, strict=False)]
        result = outputs[0] if outputs == output_types[:1] and outputs else f"({', '.join(outputs)})"
        return f"({', '.join(inputs)}) -> {result}"

    def _to_save(self) -> _core.Model:
        model = _core.Model(self._model)
        model.state = {name: _core.Tensor.borrow(values, name) for name, values in self.state.items()}
        if self._signature:
            self._signature.store_in(model)
        return model

    def _call_signature(self) -> Signature:
        return self._signature or Signature(
            {name: Leaf() for name in self._names if name not in self._places}, {}, Leaf()
        )

    def _leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        leaves, forms = self._call_signature().flatten(args, kwargs)
        if forms:
            raise Error(f"{forms[0]}, unlike in the example; compile the model with an example like this call")
        return leaves

    def _is_given_threads(self, kwargs: dict[str, Any] | None) -> bool:
        """The keyword is ours unless the model has such an argument."""
        if not kwargs or "threads" not in kwargs:
            return False
        signature = self._call_signature()
        return "threads" not in signature.positional | signature.keyword

    def _with_threads_of(self, kwargs: dict[str, Any]) -> tuple["Compiled", dict[str, Any]]:
        """What runs a call with these keywords, and those of them that are the model's."""
        if not self._is_given_threads(kwargs):
            return self, kwargs
        other = self._on(self._places_by_key())
        other.threads = kwargs["threads"]
        return other, {name: value for name, value in kwargs.items() if name != "threads"}

    def _places_by_key(self) -> Places:
        return {self._model.key_of(name): place for name, place in self._places.items()}

    def _redirect(self, /, *args: Any, **kwargs: Any) -> Any:
        compiled, kwargs = self._with_threads_of(kwargs)
        return self._run(self._leaves(args, kwargs)) if compiled is self else compiled(*args, **kwargs)

    def _recover(self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        is_final = isinstance(error, _ModeError) or self._is_given_threads(kwargs)
        if not isinstance(error, Error) or not self._trace_again or is_final:
            raise error
        other = self._trace_again(error, args, kwargs or {})
        own = self._places_by_key()
        if not own.keys() >= stored_state(other._model).keys():
            raise Error(f"{error}. For such a call, the model would change buffers that it did not for the example")
        if own or self.threads:
            other = other._on(own)
            other.threads = self.threads
        return other(*args, **(kwargs or {}))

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
        return _unpickle, (PICKLE_VERSION, self.graph, {"tier": self._tier, "exact": self._model.exact}, signature)


class _ModeError(Error):
    """No other trace would help."""


def _detached(tensor: Any) -> Any:
    return tensor.detach() if getattr(tensor, "requires_grad", False) else tensor


def _unpickle(version: int, *parts: Any) -> Compiled:
    if version != PICKLE_VERSION:
        raise Error(f"the pickle has format {version}, and this tenfuse reads format {PICKLE_VERSION}; upgrade it")
    graph, options, signature = parts
    model = _core.Model(graph)
    if signature:
        model.state = {name: _core.Tensor.borrow(each, name) for name, each in signature.state.items()}
        signature = dataclasses.replace(signature, state={})
    return Compiled._of(linked(model, options["exact"]), options["tier"], signature)
