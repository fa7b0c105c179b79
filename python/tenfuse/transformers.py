"""Models of Hugging Face's transformers on native code, with their own `generate` and `forward`."""

import dataclasses
import gc
import inspect
import itertools
import json
import mmap
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import CausalLMOutputWithPast, Seq2SeqLMOutput

from tenfuse._core import Error, check_quantize
from tenfuse._module import Module
from tenfuse._module import load as load_module
from tenfuse._versions import using_pytorch

with using_pytorch():
    from tenfuse._transformers_trace import Exporter, Layout, sharing_weights, tensors_in

__all__ = ["compile", "load"]

FORMAT = 1
_MODULE, _LAYOUT = "model.tenfuse", "tenfuse.json"
_LEAST_MAX_LENGTH = 8


def compile(
    model: Any, max_length: int = 2048, quantize: str | None = None, *, tier: str = "tiered", exact: bool = False
) -> Any:
    """A stand-in for `model`, of its class, whose calls and `generate` run native code. It holds no PyTorch weight.

    `max_length` bounds the tokens of one sequence that is generated, its prompt included.
    """
    if not isinstance(model, transformers.PreTrainedModel):
        raise TypeError(f"expected a model of transformers, not {type(model).__name__}")
    if not isinstance(max_length, int) or max_length < _LEAST_MAX_LENGTH:
        raise ValueError(f"max_length must be a whole number of at least {_LEAST_MAX_LENGTH}, not {max_length!r}")
    check_quantize(quantize)
    exporter = Exporter(model, max_length)
    sources = exporter.export()

    def build(quantize: str | None) -> Any:
        return _stand_in(
            sharing_weights(model), Module._of(sources, tier, exact, quantize), exporter.layout, model.dtype
        )

    if not model.can_generate():
        return build(quantize)
    # Rounded weights would hide a small fault, so the check is on the model's own.
    fast = build(None)
    _check_steps(sharing_weights(model).eval(), fast)
    if quantize is None:
        return fast
    del fast
    gc.collect()
    return build(quantize)


def load(folder: str | os.PathLike[str], *, tier: str = "tiered", mmap: bool = False) -> Any:
    """Reads what a stand-in's `save` wrote. It runs no code from the folder."""
    try:
        saved = json.loads(Path(folder, _LAYOUT).read_bytes())
        if saved["format"] != FORMAT:
            raise Error(f"{folder} has format {saved['format']}, and this tenfuse reads format {FORMAT}; upgrade it")
        kind, layout, dtype = (
            getattr(transformers, saved["class"]),
            Layout(**saved["layout"]),
            getattr(torch, saved["dtype"]),
        )
        if not issubclass(kind, transformers.PreTrainedModel) or not isinstance(dtype, torch.dtype):
            raise TypeError("it names no model")
        config = kind.config_class.from_dict(saved["config"], attn_implementation="eager")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise Error(f"{folder} holds no model that tenfuse.transformers saved: {error}") from error
    with torch.device("meta"):
        model = kind(config)
    if model.can_generate():
        model.generation_config = transformers.GenerationConfig.from_dict(saved["generation_config"])
    return _stand_in(model, load_module(Path(folder, _MODULE), tier=tier, mmap=mmap), layout, dtype)


def _stand_in(model: Any, module: Module, layout: Layout, dtype: torch.dtype) -> Any:
    """Changes `model`. With its tensors gone, no other way into it can give an answer."""
    kind, native = type(model), _Native(module, layout, dtype, sys.modules[type(model).__module__])
    for each in model.eval().modules():
        each._parameters.clear()
        each._buffers.clear()
    if not model.can_generate():
        _replace_forward(model, native.encode)
    elif model.config.is_encoder_decoder:
        _replace_forward(model.get_encoder(), native.encode)
        _replace_forward(model, native.translate)
    else:
        _replace_forward(model, native.continue_text)
    model.native, model.layout = module, layout

    def refuse(*_: Any, **__: Any) -> None:
        raise Error("a compiled model has no PyTorch weights; use its save(folder), or the model that it was made from")

    members = {"device": torch.device("cpu"), "dtype": dtype, "save": _save, "__module__": kind.__module__}
    model.__class__ = type(kind.__name__, (kind,), members | {"save_pretrained": refuse, "state_dict": refuse})
    return model


def _replace_forward(module: Any, native: Callable[[dict[str, Any]], Any]) -> None:
    signature = inspect.signature(module.forward)
    names = list(signature.parameters)

    def forward(*args: Any, **kwargs: Any) -> Any:
        given = {name: value for name, value in (*zip(names, args, strict=False), *kwargs.items()) if value is not None}
        wants_dict = given.pop("return_dict", True)
        result = native(given)
        return result if wants_dict else result.to_tuple()

    # `generate` passes what it finds here.
    forward.__signature__ = signature  # type: ignore[attr-defined]
    module.forward = forward


def _save(model: Any, folder: str | os.PathLike[str]) -> None:
    """Writes all that `load` needs. Other files in the folder, such as a tokenizer's, stay."""
    kind = type(model).__base__
    if getattr(transformers, type(model).__name__, None) is not kind:
        raise Error(f"{type(model).__name__} is not one of transformers' own classes, so it could not be loaded")
    saved = {"format": FORMAT, "class": type(model).__name__, "dtype": str(model.dtype).removeprefix("torch.")}
    saved |= {"layout": dataclasses.asdict(model.layout), "config": json.loads(model.config.to_json_string())}
    if model.can_generate():
        saved["generation_config"] = json.loads(model.generation_config.to_json_string())
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder) as scratch:
        model.native.save(Path(scratch, _MODULE))
        Path(scratch, _LAYOUT).write_text(json.dumps(saved, indent=2))
        for name in (_MODULE, _LAYOUT):
            os.replace(Path(scratch, name), Path(folder, name))


def _refuse_others(given: dict[str, Any]) -> None:
    if others := [name for name, value in given.items() if value is not False]:
        raise Error(f"a compiled model does not take '{others[0]}'; call the model that it was made from")


class _Native:
    """Each method takes the arguments of a `forward`."""

    def __init__(self, module: Module, layout: Layout, dtype: torch.dtype, namespace: Any) -> None:
        self._module, self._layout, self._dtype = module, layout, dtype
        self._result: Any = getattr(namespace, layout.result, None) or getattr(
            transformers.modeling_outputs, layout.result, None
        )
        if layout.inputs and not (
            isinstance(self._result, type) and issubclass(self._result, transformers.utils.ModelOutput)
        ):
            raise Error(f"the model's result is a {layout.result}, which its module does not name")

    def encode(self, given: dict[str, Any]) -> Any:
        first, *others = self._layout.inputs
        if first not in given:
            raise Error(f"a compiled model needs '{first}'")
        inputs = [given.pop(first).to(torch.int64 if others else self._dtype)]
        for name in others:
            inputs.append(
                given.pop(name).long() if name in given else torch.full_like(inputs[0], name == "attention_mask")
            )
        # Whisper's encoder ignores its mask, and SentenceTransformer passes on all that it knows of a batch.
        _refuse_others({name: given[name] for name in given.keys() - {"attention_mask", "modality", "use_cache"}})
        return self._result(**dict(zip(self._layout.fields, self._module["encode"](*inputs), strict=True)))

    def continue_text(self, given: dict[str, Any]) -> Any:
        cache = given.pop("cache") if "cache" in given else DynamicCache()
        keeps_cache = given.pop("use_cache", True)
        return CausalLMOutputWithPast(logits=self._step(given, "", cache, []), cache=cache if keeps_cache else None)

    def translate(self, given: dict[str, Any]) -> Any:
        source = {name: given.pop(name) for name in (*self._layout.inputs, "attention_mask") if name in given}
        hidden = (given.pop("encoder_outputs") if "encoder_outputs" in given else self.encode(dict(source)))[0]
        cache = given.pop("cache") if "cache" in given else EncoderDecoderCache(DynamicCache(), DynamicCache())
        if cache.cross_attention_cache.get_seq_length() == 0:
            _fill(cache.cross_attention_cache, self._module["cross"](hidden))
            cache.is_updated = dict.fromkeys(range(len(cache.cross_attention_cache.layers)), True)
        is_masked = "attention_mask" in source and "attention_mask" in self._layout.inputs
        mask = source["attention_mask"].long() if is_masked else torch.ones(hidden.shape[:2], dtype=torch.int64)
        keeps_cache = given.pop("use_cache", True)
        logits = self._step(
            given, "decoder_", cache.self_attention_cache, [hidden, mask, *tensors_in(cache.cross_attention_cache)]
        )
        return Seq2SeqLMOutput(logits=logits, cache=cache if keeps_cache else None, encoder_last_hidden_state=hidden)

    def _step(self, given: dict[str, Any], prefix: str, cache: Any, encoded: list[Tensor]) -> Tensor:
        tokens, mask, positions = (
            given.pop(prefix + name, None) for name in ("input_ids", "attention_mask", "position_ids")
        )
        kept = given.pop("logits_to_keep", 0)
        _refuse_others(given)
        if tokens is None:
            raise Error(f"a compiled model needs '{prefix}input_ids'")
        if type(cache) is not DynamicCache:
            raise Error(
                f"a compiled model keeps its own cache in a DynamicCache, and cannot take a {type(cache).__name__}"
            )
        (batch, count), length, most = tokens.shape, cache.get_seq_length(), self._layout.max_length
        if length + count > most:
            raise Error(f"the sequence would have {length + count} tokens; compile with a max_length above {most}")
        if mask is not None and mask.shape != (batch, length + count):
            raise Error(f"the attention mask must have the sizes {[batch, length + count]}, not {list(mask.shape)}")
        if positions is None and self._layout.takes_positions and mask is not None and not mask.all():
            raise Error("a padded batch needs its position_ids, as `generate` passes them")
        whole_mask = torch.zeros(batch, most, dtype=torch.int64)
        whole_mask[:, : length + count] = 1 if mask is None else mask
        positions = (torch.arange(length, length + count) if positions is None else positions).expand(batch, count)
        kept = torch.arange(count)[-kept:] if isinstance(kept, int) else kept
        stacks, room = self._room_in(cache, batch, length)
        inputs = tokens.long(), positions.long(), whole_mask, torch.tensor(length), kept, *room, *encoded
        logits: Tensor = self._module["step"](*inputs)
        views = [view for stack in stacks for view in stack.narrow(3, 0, length + count).unbind()]
        cache.tenfuse_room = stacks, room, views
        _fill(cache, views)
        return logits

    def _room_in(self, cache: Any, batch: int, length: int) -> tuple[list[Tensor], list[Tensor]]:
        """Room for each of the cache's tensors, in stacks and one by one. A stack's views take one call to make.

        The cache's tensors are such views until it is cropped or reordered. They are then copied.
        """
        stacks, room, views = getattr(cache, "tenfuse_room", ([], [], []))
        held = tensors_in(cache) if length else []
        are_views = held and list(map(id, held)) == list(map(id, views))
        if are_views and room[0].shape[2] == self._layout.max_length:
            return stacks, room
        stacks = [
            _lazy_zeros((len(list(alike)), batch, heads, self._layout.max_length, size), self._dtype)
            for (heads, size), alike in itertools.groupby(self._layout.cache)
        ]
        room = [each for stack in stacks for each in stack.unbind()]
        for target, source in zip(room, held, strict=bool(held)):
            if source.shape[2] != length:
                raise Error("a compiled model cannot go on from a cache whose window has slid")
            target[:, :, :length] = source
        return stacks, room


def _fill(cache: Any, tensors: Any) -> None:
    if len(cache.layers) * 2 != len(tensors) or any(type(layer) is not DynamicLayer for layer in cache.layers):
        cache.layers = [DynamicLayer() for _ in tensors[::2]]
    for layer, keys, values in zip(cache.layers, tensors[::2], tensors[1::2], strict=True):
        if not layer.is_initialized:
            layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values


def _lazy_zeros(sizes: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Only the pages that are written take memory."""
    pages = mmap.mmap(-1, torch.Size(sizes).numel() * dtype.itemsize, mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=dtype).view(sizes)


def _check_steps(model: Any, fast: Any) -> None:
    """A model may go by its cache's length in a way that a cache with room for more misleads."""
    inputs: dict[str, Any] = {}
    if is_pair := model.config.is_encoder_decoder:
        width, length = model.config.hidden_size, getattr(model.config, "max_source_positions", 3)
        inputs["encoder_outputs"] = (torch.arange(length * width).sin().view(1, length, width).to(model.dtype),)
    name, tokens = "decoder_input_ids" if is_pair else "input_ids", torch.arange(1, 5)[None]
    with torch.no_grad():
        expected = model(**inputs, **{name: tokens}, use_cache=False, return_dict=True).logits[:, -1].float()
        cache = fast(**inputs, **{name: tokens[:, :-1]}).cache
        found = fast(**inputs, **{name: tokens[:, -1:]}, cache=cache).logits[:, -1].float()
    tolerance = max(1e-3, 16 * torch.finfo(model.dtype).eps)
    if not (found - expected).norm() <= tolerance * expected.norm():
        raise Error(f"{type(model).__name__} gives other logits on a cache of fixed size; use torch.compile")
