"""`tenfuse.compile`: a whole program, captured by `torch.export`."""

import dataclasses
import inspect
import os
import re
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.export import AdditionalInputs, Dim, ExportedProgram, ShapesCollection
from torch.utils._pytree import tree_map_only

from tenfuse import _core
from tenfuse._capture import as_module, capture, prepared, stand_in, with_tensors
from tenfuse._compiled import Compiled, Signature, linked, stored_state
from tenfuse._core import Error
from tenfuse._fx import Identity, example_of
from tenfuse._program import ProgramReader, shape_env_of
from tenfuse._python_state import Snapshot, refuse_carried_state
from tenfuse._versions import using_pytorch


def compile_model(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    shapes: Any,
    tier: str,
    exact: bool,
    quantize: str | None,
) -> Compiled:
    module = as_module(model)
    args, kwargs = with_tensors((args, kwargs))
    # These know the examples by identity, which their stand-ins lack.
    if isinstance(shapes, ShapesCollection | AdditionalInputs):
        shapes = shapes.dynamic_shapes(module, args, kwargs)
    tracer = _Tracer(module, tier, exact, quantize)
    compiled, reader = tracer.trace((args, kwargs), tree_map_only(torch.Tensor, stand_in, (args, kwargs)), shapes)
    signature = compiled._signature
    assert signature
    needs_strides = any(needs for _, _, needs in compiled._inputs())
    # Only then is the model kept.
    if reader.takes_two_or_more or needs_strides or signature.has_forms():
        tracer.watch_weights()
        compiled._trace_again = _Variants(tracer, signature, list(reader.examples.values()), needs_strides).find
    return compiled


def read_exported(program: ExportedProgram) -> tuple[_core.Model, Signature | None]:
    """An export that the user made. The model borrows its weights."""
    shapes = shape_env_of(program)
    if program._guards_code and not (shapes and shapes.guards):
        # It was loaded, and has its conditions only as the text that an archive has.
        with tempfile.TemporaryDirectory() as folder:
            torch.export.save(program, path := os.path.join(folder, "program.pt2"))
            model = _core.load_models(path, False, False)[""]
        return model, Signature.stored_in(model)
    with torch.no_grad():
        traced = prepared(program, [], False, None, "")
        reader = ProgramReader(traced.program, [], traced.depends_on_strides or None, {})
    return reader.model, reader.signature


@using_pytorch()
def read_traced(
    module: torch.nn.Module, examples: Any, stand_ins: Any, shapes: Any, known: Mapping[Identity, _core.Tensor]
) -> tuple[ProgramReader, Signature]:
    with torch.no_grad():
        traced = _core.showing_stage("exporting the model", lambda: capture(module, stand_ins[0], stand_ins[1], shapes))
        reader = ProgramReader(traced.program, traced.conditions, traced.depends_on_strides, known)
        if traced.changed:
            refuse_carried_state(module, examples[0], examples[1], list(reader.state.values()), traced.changed)
    return reader, dataclasses.replace(reader.signature, autocast=traced.autocast)


class _Tracer:
    """Compiles traces of one model. All have the weights that the first one copied."""

    def __init__(self, module: torch.nn.Module, tier: str, exact: bool, quantize: str | None) -> None:
        self.module, self._tier, self._exact, self._quantize = module, tier, exact, quantize
        self._first: _core.Model | None = None
        self._sources: dict[Identity, tuple[str, torch.Tensor]] = {}
        self._checksums: dict[Identity, int] = {}
        # All traces draw from one stream.
        self._random: dict[str, torch.Tensor] = {}

    def watch_weights(self) -> None:
        """Of weights that became integers or were stacked there is no copy, so a later trace needs them unchanged."""
        assert self._first
        if self._quantize or re.search("tenfuse::(integer|expert)_", str(self._first.graph)):
            state = stored_state(self._first)
            self._checksums = {
                identity: _checksum(tensor) for identity, (key, tensor) in self._sources.items() if key not in state
            }

    def trace(self, examples: Any, stand_ins: Any, shapes: Any) -> tuple[Compiled, ProgramReader]:
        copies = _core.weights_of(_core.unpack_weights(self._first.graph)) if self._first else {}
        known = {identity: copies[key] for identity, (key, _) in self._sources.items() if key in copies}
        for identity, checksum in self._checksums.items():
            key, tensor = self._sources[identity]
            if identity not in known and _checksum(tensor) != checksum:
                raise Error(f"the weight '{key}' has changed since the model was quantized")
        reader, signature = read_traced(self.module, examples, stand_ins, shapes, known)
        parameters = inspect.signature(self.module.forward).parameters
        is_first = self._first is None
        signature = dataclasses.replace(
            signature,
            is_ordered=is_first,
            extra_keywords=tuple(name for name in signature.keyword if name not in parameters),
            needs_distinct=is_first and len(reader.examples) > 1 and Snapshot(self.module).compares_identities(),
        )
        model = linked(reader.model, self._exact, self._quantize)
        if is_first:
            self._first, self._sources = model, reader.sources
        # As in eager, a call changes the module's own buffer.
        if _core.RANDOM_STATE in reader.state:
            self._random.setdefault(_core.RANDOM_STATE, reader.state[_core.RANDOM_STATE])
        places = {key: self._place_of(key, tensor) or ({key: tensor}, key) for key, tensor in reader.state.items()}
        places |= {key: (self._random, key) for key in self._random}
        return Compiled._of(model, self._tier, signature, places), reader

    def _place_of(self, key: str, tensor: torch.Tensor) -> tuple[dict[str, Any], str] | None:
        """Where the model keeps a buffer. A call looks there, since the user may have given it another tensor."""
        path, _, name = key.rpartition(".")
        owner = dict(self.module.named_modules(remove_duplicate=False)).get(path)
        for holder in (owner._buffers, owner._parameters, vars(owner)) if owner else ():
            if isinstance(holder.get(name), torch.Tensor) and holder[name].data_ptr() == tensor.data_ptr():
                return holder, name
        return None


class _Variants:
    """Further traces, for calls on which Python may take another path than for the example: those with a dynamic size
    of 0 or 1, with other strides, with dicts in another order, or with one tensor for two arguments."""

    def __init__(self, tracer: _Tracer, signature: Signature, examples: list[Any], needs_strides: bool) -> None:
        self._tracer, self._signature = tracer, signature
        # For each tensor: its dtype, its sizes with None for the dynamic ones, and the order of its strides.
        self._types = [_type_of(each) if isinstance(each, torch.Tensor) else None for each in examples]
        self._needs_strides = needs_strides
        self._state, self._default_dtype = Snapshot(tracer.module), torch.get_default_dtype()
        self._traces: dict[Any, Compiled] = {}
        self._lock = threading.Lock()

    def find(self, error: Error, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Compiled:
        """Raises `error` unless another trace may avoid it."""
        leaves, forms = self._signature.flatten(args, kwargs)
        key = (tuple(forms), *self._peculiarities(error, leaves))
        if key == ((),):
            raise error
        with self._lock:
            if key not in self._traces:
                self._traces[key] = self._trace(error, args, kwargs)
            return self._traces[key]

    def _peculiarities(self, error: Error, leaves: tuple[Any, ...]) -> Iterator[Any]:
        for position, (leaf, expected) in enumerate(zip(leaves, self._types, strict=True)):
            if expected is None:
                continue
            dtype, sizes, order = expected
            if str(getattr(leaf, "dtype", "")).removeprefix("torch.") != dtype or len(leaf.shape) != len(sizes):
                raise error
            for axis, (found, size) in enumerate(zip(leaf.shape, sizes, strict=True)):
                if size not in (None, found):
                    raise error
                if size is None and found < 2:
                    yield position, axis, found
            if self._needs_strides and (found := _order_of(leaf)) != order:
                yield position, found

    def _trace(self, error: Error, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Compiled:
        changed = (
            "the default dtype" if torch.get_default_dtype() != self._default_dtype else self._state.changed_setting()
        )
        if changed:
            raise Error(
                f"{error}. The model cannot be traced again for this call, since {changed} has changed"
            ) from None
        examples = with_tensors((args, kwargs))
        kept: dict[int, torch.Tensor] = {}
        repeats = self._signature.needs_distinct
        stand_ins = tree_map_only(
            torch.Tensor, lambda x: kept.setdefault(id(x), stand_in(x)) if repeats else stand_in(x), examples
        )
        shapes = ShapesCollection()
        for leaf, expected in zip(self._signature.flatten(*stand_ins)[0], self._types, strict=True):
            if expected:
                shapes[leaf] = {
                    axis: Dim.AUTO for axis, size in enumerate(expected[1]) if size is None and leaf.size(axis) > 1
                }
        dtype = self._signature.autocast
        try:
            with torch.autocast("cpu", getattr(torch, dtype.removeprefix("torch.")) if dtype else None, bool(dtype)):
                dynamic = shapes.dynamic_shapes(self._tracer.module, *stand_ins)
                return self._tracer.trace(examples, stand_ins, dynamic)[0]
        except Exception as failure:
            raise error from failure


def _checksum(tensor: torch.Tensor) -> int:
    return zlib.crc32(tensor.detach().resolve_neg().cpu().contiguous().flatten().view(torch.uint8).numpy().data)


def _order_of(array: Any) -> tuple[int, ...]:
    """The axes from the outermost in memory."""
    strides = [example_of(each) for each in array.stride()] if isinstance(array, torch.Tensor) else array.strides
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def _type_of(example: torch.Tensor) -> tuple[str, list[int | None], tuple[int, ...]]:
    is_dynamic = [isinstance(size, torch.SymInt) and not size.node.expr.is_number for size in example.shape]
    sizes = [None if dynamic else example_of(size) for dynamic, size in zip(is_dynamic, example.shape, strict=True)]
    return str(example.dtype).removeprefix("torch."), sizes, _order_of(example)
