"""A model's state in Python: attributes, closures and globals. An export freezes all of it."""

import contextlib
import dis
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tenfuse._core import Error

_SETTINGS = (bool, int, float, str)
# How far to follow objects that are no modules.
_MOST_DEPTH = 4
_ABSENT = object()
_MODULE_INTERNALS = set(vars(torch.nn.Module())) - {"training"}


class Snapshot:
    """What each dict, list and closure cell that the model can reach holds, one level deep."""

    def __init__(self, model: Callable[..., Any]) -> None:
        # Each holder by id, with its name and its entries.
        self._holders: dict[int, tuple[Any, str, dict[Any, Any]]] = {}
        self._seen: set[int] = set()
        self.codes: set[CodeType] = set()
        pending: list[tuple[Any, str, int]] = [(model, "", 0)]
        while pending:
            value, name, depth = pending.pop()
            if id(value) not in self._seen and depth <= _MOST_DEPTH:
                self._seen.add(id(value))
                pending += self._enter(value, name, depth + 1)

    def _hold(self, holder: Any, name: str, keys: Sequence[Any] | None = None) -> dict[Any, Any]:
        entries = _entries(holder)
        entries = entries if keys is None else {key: entries.get(key, _ABSENT) for key in keys}
        self._holders.setdefault(id(holder), (holder, name, {}))[2].update(entries)
        if keys is None:
            self._holders[id(holder)][2][_ABSENT] = _ABSENT
        return entries

    def _enter(self, value: Any, name: str, depth: int) -> Iterator[tuple[Any, str, int]]:
        prefix = f"{name}." if name else ""
        if isinstance(value, torch.nn.Module):
            yield value.forward, name, 0
            for holder in value._parameters, value._buffers:
                self._hold(holder, prefix)
            yield from ((child, prefix + key, 0) for key, child in value._modules.items())
            own = self._hold(vars(value), prefix).items()
            yield from ((each, prefix + key, 0) for key, each in own if key not in _MODULE_INTERNALS)
        elif inspect.ismethod(value):
            yield from ((value.__self__, name, 0), (value.__func__, name, 0))
        elif isinstance(value, FunctionType) and not str(value.__module__).startswith("torch."):
            self.codes.add(value.__code__)
            for key, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                yield from ((each, key, depth) for each in self._hold(cell, key).values())
            for key, each in self._hold(value.__globals__, "", value.__code__.co_names).items():
                if isinstance(each, list | dict | torch.nn.Module | FunctionType):
                    yield each, key, depth
        elif isinstance(value, dict | list | tuple):
            entries = dict(enumerate(value)) if isinstance(value, tuple) else self._hold(value, prefix)
            yield from (
                (each, f"{prefix}{key}", depth) for key, each in entries.items() if not isinstance(each, _SETTINGS)
            )
        elif not isinstance(value, torch.Tensor | type | FunctionType) and not inspect.ismodule(value):
            with contextlib.suppress(TypeError):
                yield vars(value), name, depth

    def changes(self) -> Iterator[tuple[Any, str, Any, Any]]:
        """The holder, the name, the old value and the new one of each entry that is another object now."""
        for holder, name, _, key, old, new in self._differences():
            yield holder, name if isinstance(holder, CellType) else f"{name}{key}", old, new

    def _differences(self) -> Iterator[tuple[Any, str, dict[Any, Any], Any, Any, Any]]:
        for holder, name, before in self._holders.values():
            now = _entries(holder) if _ABSENT in before or not isinstance(holder, dict) else holder
            for key in (before | now) if _ABSENT in before else before:
                old, new = before.get(key, _ABSENT), now.get(key, _ABSENT)
                if old is not new:
                    yield holder, name, before, key, old, new

    def restore(self) -> None:
        for holder, _, before, key, old, _ in list(self._differences()):
            if isinstance(holder, list):
                holder[:] = [each for index, each in before.items() if index is not _ABSENT]
            elif isinstance(holder, CellType):
                holder.cell_contents = old
            elif old is _ABSENT:
                del holder[key]
            else:
                holder[key] = old

    def changed_setting(self) -> str | None:
        """The name of a number, a flag, a string or a parameter that has changed."""
        kinds = (*_SETTINGS, torch.nn.Parameter)
        return next(
            (name for _, name, old, new in self.changes() if isinstance(old, kinds) and not _alike(old, new)), None
        )

    def compares_identities(self) -> bool:
        """Whether the model's code asks if two of its variables are one object."""
        for code in self.codes:
            steps = list(dis.get_instructions(code))
            if any(
                b.opname == "IS_OP" and a.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
                for a, b in itertools.pairwise(steps)
            ):
                return True
        return False


def _entries(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, CellType):
        try:
            return {0: holder.cell_contents}
        except ValueError:
            return {}
    # What it stores, since a subclass may make something else of each entry that is read.
    return dict(enumerate(list.__iter__(holder)) if isinstance(holder, list) else dict.items(holder))


def _alike(a: Any, b: Any) -> bool:
    """By value, as far as that can be told."""
    if a is _ABSENT or b is _ABSENT or type(a) is not type(b):
        return False
    left, right = tree_leaves(a), tree_leaves(b)
    if len(left) != len(right):
        return False
    for x, y in zip(left, right, strict=True):
        if isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor):
            if x.shape != y.shape or not ((x == y) | ((x != x) & (y != y))).all():
                return False
        elif isinstance(x, _SETTINGS) and repr(x) != repr(y):
            return False
    return True


def refuse_carried_state(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], buffers: list[torch.Tensor], changed: str
) -> None:
    """For a model whose call changes `changed`. Filling a cache does no harm; counting, or remembering an input, does.

    Eager tells the two apart: a result must not depend on earlier calls, and a repeated call must change nothing more.
    The graph itself carries `buffers` from call to call, so they are put back after each.
    """
    start, saved = Snapshot(module), [each.clone() for each in buffers]
    bound = [(each._buffers, dict(each._buffers)) for each in module.modules()]

    def call(vary: Callable[[torch.Tensor], torch.Tensor] = torch.clone) -> Any:
        given, named = tree_map_only(torch.Tensor, vary, (args, kwargs))
        try:
            return tree_map_only(torch.Tensor, torch.clone, tree_leaves(module(*given, **named)))
        finally:
            for holder, entries in bound:
                holder.update({key: each for key, each in entries.items() if each is not None})
            for buffer, values in zip(buffers, saved, strict=True):
                buffer.copy_(values)

    try:
        first = call()
        start.restore()
        # The model may refuse inputs that we make up.
        with contextlib.suppress(Exception):
            call(lambda x: x * 0.5 + 0.25 if x.is_floating_point() else torch.zeros_like(x))
        later = call()
        settled = Snapshot(module)
        call()
        moving = next((name for _, name, old, new in settled.changes() if not _alike(old, new)), None)
        if moving or not _alike(first, later):
            raise Error(
                f"the model carries '{moving or changed}' from one call to the next, which an export would freeze; "
                'keep it in a buffer, or use torch.compile(backend="tenfuse")'
            )
    finally:
        start.restore()
