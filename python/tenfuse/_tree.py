"""Nested arguments and results, as PyTorch's pytrees but with no need of PyTorch."""

import json
import sys
from collections import OrderedDict, defaultdict, namedtuple
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tenfuse._core import Error

# In place of a constant: an output that is a Python number.
_NUMBER = "number"

_BUILT_IN = {
    "builtins.tuple": tuple,
    "builtins.list": list,
    "builtins.dict": dict,
    "collections.OrderedDict": OrderedDict,
}


@dataclass(frozen=True)
class Leaf:
    """One of the graph's inputs or outputs."""

    is_number: bool = False

    def flatten(self, value: Any, name: str, reordered: list[Any]) -> Iterator[Any]:
        yield value

    def nest(self, values: Iterator[Any]) -> Any:
        return next(values).item() if self.is_number else next(values)


@dataclass(frozen=True)
class Constant:
    """A value that is part of the graph."""

    value: Any

    def flatten(self, value: Any, name: str, reordered: list[Any]) -> Iterator[Any]:
        if type(value) is not type(self.value) or repr(value) != repr(self.value):
            raise Error(f"'{name}' was {self.value!r} in the example and is now {value!r}; pass it as a tensor")
        return iter(())

    def nest(self, values: Iterator[Any]) -> Any:
        return self.value


@dataclass(frozen=True)
class Branch:
    """`kind` and `context` are those of a pytree node."""

    kind: Any
    context: Any
    children: tuple["Tree", ...]

    def dict_keys(self) -> list[Any] | None:
        return (
            self.context[1] if self.kind is defaultdict else self.context if self.kind in (dict, OrderedDict) else None
        )

    def keys(self) -> list[Any] | None:
        """Those of a dict, or the fields of a class."""
        if self.kind is namedtuple:
            return list(self.context._fields)
        return self.dict_keys() or _fields_in(self.context, len(self.children))

    def has_order(self) -> bool:
        """Whether a dict within it could come in another order."""
        return len(self.dict_keys() or ()) > 1 or any(
            isinstance(each, Branch) and each.has_order() for each in self.children
        )

    def flatten(self, value: Any, name: str, reordered: list[Any]) -> Iterator[Any]:
        """Adds to `reordered` the kind, the name and the keys of each dict whose order is not the example's."""
        if (keys := self.dict_keys()) is not None:
            if not isinstance(value, Mapping) or set(value) != set(keys):
                raise TypeError(f"'{name}' must be a dict with the keys {keys}")
            if list(value) != keys:
                reordered.append((self.kind, name, tuple(value)))
            items = [value[key] for key in keys]
        elif self.kind in (tuple, list, namedtuple):
            items = list(value) if isinstance(value, tuple | list) else [None] * (len(self.children) + 1)
            if self.kind is namedtuple and getattr(value, "_fields", self.context._fields) != self.context._fields:
                raise TypeError(f"'{name}' must have the fields {self.context._fields}")
        elif type(value) is self.kind:
            items, context = _registered(self.kind).flatten_fn(value)
            if _plain(context) != _plain(self.context):
                raise Error(f"'{name}' had the structure {self.context} in the example, and now has {context}")
        else:
            raise TypeError(f"'{name}' must be a {self.kind.__name__}, not {type(value).__name__}")
        if len(items) != len(self.children):
            raise TypeError(f"'{name}' must be a sequence of {len(self.children)}, as in the example")
        for child, item in zip(self.children, items, strict=True):
            yield from child.flatten(item, name, reordered)

    def nest(self, values: Iterator[Any]) -> Any:
        items = [child.nest(values) for child in self.children]
        if self.kind in (tuple, list):
            return self.kind(items)
        if self.kind in (dict, OrderedDict):
            return self.kind(zip(self.context, items, strict=True))
        return _registered(self.kind).unflatten_fn(items, self.context)


Tree = Leaf | Constant | Branch


def leaf_names(tree: Tree, path: str = "", has_key: bool = False) -> Iterator[str]:
    """For each leaf, the keys and indices that lead to it, as in "heads.0"; or "" if none is a key."""
    if isinstance(tree, Leaf):
        yield path if has_key else ""
    elif isinstance(tree, Branch):
        keys = tree.keys()
        for key, child in zip(keys or range(len(tree.children)), tree.children, strict=True):
            yield from leaf_names(child, f"{path}.{key}" if path else str(key), has_key or bool(keys))


def _fields_in(context: Any, count: int) -> list[Any] | None:
    """A class's context is mostly its fields, or begins with them."""
    fields = context[0] if isinstance(context, list) and context and isinstance(context[0], list) else context
    return fields if isinstance(fields, list) and len(fields) == count else None


def _registered(kind: Any) -> Any:
    from torch.utils._pytree import SUPPORTED_NODES

    return SUPPORTED_NODES[kind]


def _plain(context: Any) -> Any:
    """An archive has lists for tuples."""
    return [_plain(each) for each in context] if isinstance(context, tuple | list) else context


def from_spec(spec: Any, leaves: Iterator[Tree]) -> Tree:
    """From PyTorch's `TreeSpec`."""
    if spec.is_leaf():
        return next(leaves)
    return Branch(spec.type, spec.context, tuple(from_spec(child, leaves) for child in spec.children()))


def from_archive(text: str, constants: list[str]) -> Tree:
    """From a .pt2 archive's structure. It imports nothing that the archive names."""
    leaves: Iterator[Tree] = (
        Leaf(bool(each)) if each in ("", _NUMBER) else Constant(json.loads(each)) for each in constants
    )
    try:
        return _from_json(json.loads(text)[1], leaves)
    except (ValueError, LookupError, TypeError, StopIteration, RecursionError) as error:
        raise Error("the archive is damaged: its arguments and results have no valid structure") from error


def to_archive(tree: Tree) -> tuple[str, list[str]]:
    """What `from_archive` reads."""
    constants: list[str] = []
    return json.dumps([1, _to_json(tree, constants)]), constants


def _to_json(tree: Tree, constants: list[str]) -> dict[str, Any]:
    if not isinstance(tree, Branch):
        constants.append(json.dumps(tree.value) if isinstance(tree, Constant) else _NUMBER if tree.is_number else "")
        return {"type": None}
    kind = {namedtuple: tuple, defaultdict: dict}.get(tree.kind, tree.kind)
    context = None if kind is tuple else tree.context if tree.dict_keys() is None else tree.dict_keys()
    name = next((name for name, each in _BUILT_IN.items() if each is kind), None)
    if name is None:
        from torch.utils._pytree import NO_SERIALIZED_TYPE_NAME_FOUND, SUPPORTED_SERIALIZED_TYPES

        name = SUPPORTED_SERIALIZED_TYPES[kind].serialized_type_name
        # Every class that was registered with no name has this one.
        name = kind.__qualname__ if name == NO_SERIALIZED_TYPE_NAME_FOUND else name
    text = json.dumps(context, default=repr)
    if json.loads(text) != (context if name in _BUILT_IN else _plain(context)):
        raise Error(
            f"a {kind.__name__} with the structure {context!r} cannot be saved; use strings and numbers as keys"
        )
    return {"type": name, "context": text, "children_spec": [_to_json(each, constants) for each in tree.children]}


def _from_json(node: dict[str, Any], leaves: Iterator[Tree]) -> Tree:
    if node["type"] is None:
        return next(leaves)
    children = tuple([_from_json(child, leaves) for child in node["children_spec"]])
    if node["type"] == "collections.namedtuple":
        return Branch(tuple, None, children)
    if node["type"] == "collections.defaultdict":
        return Branch(dict, node["context"]["dict_context"], children)
    context = json.loads(node["context"]) if isinstance(node["context"], str) else None
    if node["type"] in _BUILT_IN:
        return Branch(_BUILT_IN[node["type"]], context, children)
    pytree = sys.modules.get("torch.utils._pytree")
    if pytree and (kind := pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(node["type"])) and context is not None:
        return Branch(kind, context, children)
    # A class that this process lacks gives way to a dict of its fields.
    fields = _fields_in(context, len(children))
    return Branch(tuple, None, children) if fields is None else Branch(dict, fields, children)
