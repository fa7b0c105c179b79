"""Exports a model of transformers as entry points that take any batch and any length."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.export import Dim
from transformers.cache_utils import Cache, CacheLayerMixin, DynamicCache, EncoderDecoderCache
from transformers.masking_utils import sdpa_mask

from tenfuse._core import Error
from tenfuse._export import read_traced
from tenfuse._module import Source

# The examples' sizes differ, and are above 1, so that the export takes none for another or for a constant.
_BATCH, _SOURCE, _LENGTH, _KEPT = 2, 7, 5, 3


@dataclass
class Layout:
    """What the calls of the entry points need to know. It is saved as JSON."""

    max_length: int
    # The names of the inputs of "encode", the class of its result, and that one's fields.
    inputs: list[str] = field(default_factory=list)
    result: str = ""
    fields: list[str] = field(default_factory=list)
    # For the keys and then the values of each layer: the heads, and their size.
    cache: list[list[int]] = field(default_factory=list)
    takes_positions: bool = False


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any) -> Any:
    """As transformers' own, but with no branch on the length."""
    is_causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    mask, is_causal = attention_mask, is_causal and attention_mask is None
    if (bias := options.get("position_bias")) is not None:
        is_boolean = mask is not None and mask.dtype == torch.bool
        mask = bias if mask is None else bias.where(mask, torch.finfo(bias.dtype).min) if is_boolean else bias + mask
    result = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=is_causal, scale=options.get("scaling"), enable_gqa=True
    )
    return result.transpose(1, 2).clone(memory_format=torch.contiguous_format), None


def _mask(*args: Any, **options: Any) -> Any:
    return sdpa_mask(*args, **options | {"allow_is_causal_skip": False})


transformers.AttentionInterface.register("tenfuse", _attend)
transformers.AttentionMaskInterface.register("tenfuse", _mask)


class _Layer(CacheLayerMixin):
    """Keys and values that are inputs. Those of self-attention have room for all, and hold `length` so far."""

    is_sliding = False

    def __init__(self, keys: Tensor, values: Tensor, length: Tensor | None) -> None:
        super().__init__()
        self.keys, self.values, self._length, self.is_initialized = keys, values, length, True

    def lazy_initialization(self, *_: Any) -> None:
        raise NotImplementedError

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        assert self._length is not None
        places = torch.arange(keys.shape[2]) + self._length
        return self.keys.index_copy_(2, places, keys), self.values.index_copy_(2, places, values)

    def get_mask_sizes(self, _: int) -> tuple[int, int]:
        return self.keys.shape[2], 0

    def get_seq_length(self) -> Any:
        # The encoder's length only tells whether the layer is filled.
        return 1 if self._length is None else self._length

    def get_max_length(self) -> int:
        return self.keys.shape[2]


def _cache(tensors: Sequence[Tensor], length: Tensor | None) -> Any:
    return Cache(layers=[_Layer(*pair, length) for pair in zip(tensors[::2], tensors[1::2], strict=True)])


def tensors_in(cache: Any) -> list[Tensor]:
    return [each for layer in cache.layers for each in (layer.keys, layer.values)]


def sharing_weights(model: Any) -> Any:
    """A copy of all but the tensors."""
    return copy.deepcopy(model, {id(each): each for each in (*model.parameters(), *model.buffers())})


def _export(model: Any, function: Callable[..., Any], examples: Sequence[tuple[Tensor, dict[int, Any]]]) -> Source:
    """Each example comes with its dynamic axes."""
    entry = torch.nn.Module()
    entry.model, entry.forward = model, lambda *inputs: function(*inputs)
    inputs: Any = (tuple(example for example, _ in examples), {})
    reader, signature = read_traced(entry, inputs, inputs, (tuple(axes for _, axes in examples),), {})
    return reader.model, signature


class Exporter:
    def __init__(self, model: Any, max_length: int) -> None:
        self._model = sharing_weights(model).eval()
        if self._model.config._attn_implementation == "sdpa":
            self._model.set_attn_implementation("tenfuse")
        self._parameters = inspect.signature(model.forward).parameters
        self.layout = Layout(max_length)

    def export(self) -> dict[str, Source]:
        model = self._model
        with torch.no_grad():
            if not model.can_generate():
                if model.config.is_encoder_decoder and "decoder_input_ids" in self._parameters:
                    raise Error(f"{type(model).__name__} has a decoder but no `generate`; take a class that has one")
                return {"encode": self._encoder(model)[0]}
            if not model.config.is_encoder_decoder:
                return {"step": self._step(None)}
            encode, hidden = self._encoder(model.get_encoder())
            return {"encode": encode, "cross": self._cross(hidden), "step": self._step(hidden)}

    def _encoder_examples(self, encoder: Any) -> dict[str, tuple[Tensor, dict[int, Any]]]:
        name, config = self._model.main_input_name, encoder.config
        if name == "input_ids":
            names = [
                name,
                "attention_mask",
                *{"token_type_ids"}.intersection(inspect.signature(encoder.forward).parameters),
            ]
            axes = dict.fromkeys((0, 1), Dim.DYNAMIC)
            return {each: (torch.full((_BATCH, _SOURCE), int(each != "token_type_ids")), axes) for each in names}
        if name == "input_features" and hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
            sizes = config.num_mel_bins, 2 * config.max_source_positions
            return {name: (torch.zeros(_BATCH, *sizes, dtype=self._model.dtype), {0: Dim.DYNAMIC})}
        raise Error(f"the model takes {name}, and is neither one of text nor of Whisper's kin; use tenfuse.compile")

    def _encoder(self, encoder: Any) -> tuple[Source, Tensor]:
        examples, layout = self._encoder_examples(encoder), self.layout
        layout.inputs = list(examples)
        options = {"use_cache": False} if "use_cache" in inspect.signature(encoder.forward).parameters else {}

        def encode(*inputs: Tensor) -> Any:
            return encoder(**dict(zip(examples, inputs, strict=True)), **options, return_dict=True)

        result = encode(*(example[:1] for example, _ in examples.values()))
        if not all(isinstance(each, Tensor) for each in result.values()):
            raise Error("the model's config asks for attentions or hidden states, which tenfuse does not return")
        layout.result, layout.fields = type(result).__name__, list(result)
        source = _export(self._model, lambda *inputs: encode(*inputs).to_tuple(), list(examples.values()))
        return source, torch.cat([result[0]] * _BATCH)

    def _source_axes(self) -> dict[int, Any]:
        return dict.fromkeys((0, 1) if "attention_mask" in self.layout.inputs else (0,), Dim.DYNAMIC)

    def _first_cache(self, hidden: Tensor | None) -> Any:
        """What the model leaves in an ordinary cache after one token."""
        tokens = torch.zeros(_BATCH if hidden is None else hidden.shape[0], 1, dtype=torch.int64)
        cache = DynamicCache() if hidden is None else EncoderDecoderCache(DynamicCache(), DynamicCache())
        inputs = (
            {"input_ids": tokens}
            if hidden is None
            else {"decoder_input_ids": tokens, "encoder_outputs": _encoded(hidden)}
        )
        self._model(**inputs, cache=cache, use_cache=True)
        return cache

    def _cross(self, hidden: Tensor) -> Source:
        def project(hidden: Tensor) -> tuple[Tensor, ...]:
            tensors = tensors_in(self._first_cache(hidden).cross_attention_cache)
            return tuple(each.clone(memory_format=torch.contiguous_format) for each in tensors)

        return _export(self._model, project, [(hidden, self._source_axes())])

    def _step(self, hidden: Tensor | None) -> Source:
        layout, prefix = self.layout, "" if hidden is None else "decoder_"
        kinds = set(getattr(self._model.config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
        if "cache" not in self._parameters or kinds:
            raise Error(f"{type(self._model).__name__} has other state than a cache of keys and values")
        first = self._first_cache(hidden)
        own = tensors_in(first if hidden is None else first.self_attention_cache)
        layout.cache = [[each.shape[1], each.shape[3]] for each in own]
        layout.takes_positions = f"{prefix}position_ids" in self._parameters
        can_keep = "logits_to_keep" in self._parameters

        def step(tokens: Tensor, positions: Tensor, mask: Tensor, length: Tensor, kept: Tensor, *rest: Tensor) -> Any:
            cache = _cache(rest[: len(own)], length)
            inputs: dict[str, Any] = {f"{prefix}input_ids": tokens, f"{prefix}attention_mask": mask}
            inputs |= {f"{prefix}position_ids": positions} if layout.takes_positions else {}
            inputs |= {"logits_to_keep": kept} if can_keep else {}
            if hidden is not None:
                encoded, source_mask, *cross = rest[len(own) :]
                cache = EncoderDecoderCache(cache, _cache(cross, None))
                inputs |= {"encoder_outputs": _encoded(encoded), "attention_mask": source_mask}
            logits = self._model(**inputs, cache=cache, use_cache=True, return_dict=True).logits
            return logits if can_keep else logits[:, kept]

        batch, both = {0: Dim.DYNAMIC}, dict.fromkeys((0, 1), Dim.DYNAMIC)
        examples = [(torch.zeros(_BATCH, _LENGTH, dtype=torch.int64), both) for _ in range(2)]
        examples += [(torch.ones(_BATCH, layout.max_length, dtype=torch.int64), batch), (torch.tensor(0), {})]
        examples += [(torch.arange(_KEPT), batch)]
        examples += [(x.new_empty(_BATCH, x.shape[1], layout.max_length, x.shape[3]), batch) for x in own]
        if hidden is not None:
            axes = self._source_axes()
            examples += [(hidden, axes), (torch.ones(hidden.shape[:2], dtype=torch.int64), axes)]
            examples += [
                (x.contiguous(), {2 * k: Dim.DYNAMIC for k in axes}) for x in tensors_in(first.cross_attention_cache)
            ]
        return _export(self._model, step, examples)


def _encoded(hidden: Tensor) -> Any:
    return transformers.modeling_outputs.BaseModelOutput(last_hidden_state=hidden)
