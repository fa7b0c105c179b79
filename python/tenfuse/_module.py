"""Entry points that share their weights and state, and the files that hold them."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from tenfuse import _core
from tenfuse._compiled import Compiled, Signature, copied, linked, stored_state
from tenfuse._core import Error
from tenfuse._versions import using_pytorch

Source = tuple[_core.Model, Signature | None]


class Module:
    """Several compiled graphs, called as `module.step(x)` or `module["step"](x)`.

    Equal weights are one copy. A buffer that any entry point changes is one state for all that have its name.
    """

    def __init__(
        self,
        entries: Mapping[str, Any],
        *,
        tier: str = "tiered",
        exact: bool = False,
        quantize: str | None = None,
        mmap: bool = False,
        accept_rounded: bool = False,
        threads: int | None = None,
    ) -> None:
        """Each entry point is an `ExportedProgram`, or the path of a file with one graph."""
        if (
            not isinstance(entries, Mapping)
            or not entries
            or not all(name and isinstance(name, str) for name in entries)
        ):
            raise TypeError("expected a dict of entry points by their names, such as {'step': exported}")
        _core.check_threads(threads)
        self._start(
            {name: _source(each, mmap, accept_rounded) for name, each in entries.items()}, tier, exact, quantize
        )
        self.threads = threads

    @staticmethod
    def _of(sources: Mapping[str, Source], tier: str, exact: bool, quantize: str | None) -> "Module":
        module = Module.__new__(Module)
        module._start(sources, tier, exact, quantize)
        return module

    def _start(self, sources: Mapping[str, Source], tier: str, exact: bool, quantize: str | None) -> None:
        models = _core.link_models({name: model for name, (model, _) in sources.items()}, exact, quantize)
        self._places = copied(stored_state(*models.values()))
        self._entries = {name: Compiled._of(models[name], tier, sources[name][1], self._places) for name in sources}

    def __getitem__(self, name: str) -> Compiled:
        if name not in self._entries:
            raise KeyError(f"the module has no entry point {name!r}; it has {', '.join(self._entries)}")
        return self._entries[name]

    def __getattr__(self, name: str) -> Compiled:
        entries: dict[str, Compiled] = vars(self).get("_entries", {})
        if name not in entries:
            raise AttributeError(f"the module has no entry point {name!r}; it has {', '.join(entries)}")
        return entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._entries]

    def __repr__(self) -> str:
        return (
            "<tenfuse.Module" + "".join(f"\n  {name}{each._describe()}" for name, each in self._entries.items()) + ">"
        )

    @property
    def threads(self) -> int | None:
        """The most that a call uses. Setting it sets that of each entry point."""
        return next(iter(self._entries.values())).threads

    @threads.setter
    def threads(self, count: int | None) -> None:
        for each in self._entries.values():
            each.threads = count

    @property
    def state(self) -> Mapping[str, Any]:
        """The buffers that calls change, by name. `torch.from_dlpack` or NumPy's gives a view of one."""
        return MappingProxyType({key: holder[name] for key, (holder, name) in self._places.items()})

    def fork(self) -> "Module":
        """The same weights and code with a copy of the state, for another conversation or thread."""
        other = Module.__new__(Module)
        other._places = copied(self.state)
        other._entries = {name: each._on(other._places) for name, each in self._entries.items()}
        return other

    def reset(self) -> None:
        """Restores the state that the module was made or loaded with."""
        state = self.state
        for key, values in stored_state(*(each._model for each in self._entries.values())).items():
            values._copy_to(state[key], key)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graphs, the weights and the present state, for `tenfuse.load`."""
        _core.save_models(path, _core.link_models({name: each._to_save() for name, each in self._entries.items()}))

    def save_object(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Compiles the entry points and the present state into one object file, with `Graph.save_object`'s options."""
        _core.save_object({name: each._to_save() for name, each in self._entries.items()}, path, **options)

    def wait_for_final_tier(self) -> None:
        for each in self._entries.values():
            each.wait_for_final_tier()

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "module.tenfuse"))
            return _unpickle, (path.read_bytes(), next(iter(self._entries.values()))._tier)


def _unpickle(saved: bytes, tier: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "module.tenfuse")).write_bytes(saved)
        return load(path, tier=tier)


def _source(entry: Any, mmap: bool, accept_rounded: bool) -> Source:
    if isinstance(entry, str | os.PathLike):
        model, *others = _core.load_models(entry, mmap, accept_rounded).values()
        if others:
            raise Error(f"{entry} has several entry points; tenfuse.load reads such a file")
        return model, Signature.stored_in(model)
    if type(entry).__name__ != "ExportedProgram":
        raise TypeError(f"expected an ExportedProgram or a file's path, not {type(entry).__name__}")
    with using_pytorch():
        from tenfuse._export import read_exported

        return read_exported(entry)


def compile_exported(program: Any, tier: str, exact: bool, quantize: str | None) -> Compiled:
    model, signature = _source(program, False, False)
    return Compiled._of(linked(model, exact, quantize), tier, signature)


def load(
    path: str | os.PathLike[str],
    *,
    tier: str = "tiered",
    exact: bool = False,
    quantize: str | None = None,
    mmap: bool = False,
    accept_rounded: bool = False,
    threads: int | None = None,
) -> Any:
    """Compiles an archive of `torch.export.save`, an ONNX model, IR text, or what `save` wrote. It needs no PyTorch.

    The result is a `Module` if one was saved, and else a `Compiled`. With `mmap`, the weights are read from the file as
    they are needed, and it must not be overwritten meanwhile. `accept_rounded` takes constants that PyTorch printed
    with too few digits as they stand.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a file's path, not {type(path).__name__}; tenfuse.compile takes a module")
    _core.check_threads(threads)
    models = _core.load_models(path, mmap, accept_rounded)
    module = Module._of(
        {name: (model, Signature.stored_in(model)) for name, model in models.items()}, tier, exact, quantize
    )
    module.threads = threads
    return module[""] if list(module) == [""] else module
