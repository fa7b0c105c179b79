"""The back end of `torch.compile`."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from tenfuse._core import Error
from tenfuse._decompositions import decompositions
from tenfuse._offsets import without_offsets
from tenfuse._partition import Launcher, Partition
from tenfuse._region import IN_PARAMETER, Options
from tenfuse._report import Fallback


def backend(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, **others: Any
) -> Callable[..., Any]:
    """What else PyTorch passes, such as Inductor's `mode` or a `name`, has no meaning here."""
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := [name for name in options or {} if name not in known]:
        raise ValueError(f"tenfuse has no option {unknown[0]!r}; it has {', '.join(known)}")
    chosen = Options(**(options or {}))
    return compile_graph(module, examples, chosen, _refuse if chosen.strict else _warn, lambda region, call: call)


def _refuse(fallbacks: list[Fallback]) -> None:
    lines = "".join(f"\n{each}" for each in dict.fromkeys(fallbacks))
    raise Error(f"these ops cannot be compiled, and the option 'strict' forbids leaving them to PyTorch:{lines}")


def _warn(fallbacks: list[Fallback]) -> None:
    ops = ", ".join(dict.fromkeys(each.op for each in fallbacks))
    warnings.warn(f"tenfuse leaves {ops} to PyTorch and compiles the rest; tenfuse.explain tells why", stacklevel=1)


def compile_graph(
    module: GraphModule,
    examples: Sequence[Any],
    options: Options,
    report: Callable[[list[Fallback]], None],
    launcher: Launcher,
) -> Callable[..., Any]:
    """AOTAutograd traces the graph to functional ATen ops, and wraps what we make of them."""
    bare: list[Callable[..., Any]] = []

    def compile_aten(aten: GraphModule, frozen: Sequence[int] = (), real: Sequence[Any] | None = None) -> Any:
        plain, at_start = without_offsets(aten)
        partition = Partition(plain, options, frozen, real)
        compiled = partition.compile(launcher)
        if at_start:
            compiled = _unless_shifted(at_start, compiled, aten)
        if partition.fallbacks:
            report(partition.fallbacks)
        return compiled, partition.fallbacks

    def for_inference(aten: GraphModule, inputs: Sequence[Any]) -> Any:
        metadata = TracingContext.get().fw_metadata
        keeps_inputs = _keeps_inputs(metadata, inputs, examples)
        frozen = metadata.static_input_indices if (options.freeze or options.quantize) and metadata else ()
        if frozen:
            _mark_inner_tensors(aten, examples)
        compiled, fallbacks = compile_aten(aten, frozen, examples if keeps_inputs else None)
        # PyTorch's own ops need the wrapper too: it turns off autocast and gradients.
        if keeps_inputs and _keeps_outputs(metadata) and not fallbacks:
            bare.append(compiled)
        return make_boxed_func(compiled)

    def for_training(aten: GraphModule, inputs: Sequence[Any]) -> Any:
        if options.quantize:
            warnings.warn(
                "tenfuse quantizes nothing in a call that records gradients; use torch.no_grad()", stacklevel=1
            )
        return make_boxed_func(compile_aten(aten)[0])

    wrapped = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=for_training,
        bw_compiler=for_training,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, examples)
    # The wrapper costs more than a small kernel, so it goes where it has nothing to do.
    return bare[0] if bare else wrapped


def _unless_shifted(positions: list[int], compiled: Callable[..., Any], aten: GraphModule) -> Callable[..., Any]:
    """Dynamo does not guard on storage offsets."""
    return lambda *args: (aten if any(args[k].storage_offset() for k in positions) else compiled)(*args)


def _mark_inner_tensors(aten: GraphModule, examples: Sequence[Any]) -> None:
    """AOTAutograd passes a tensor of a subclass as the plain ones inside it."""
    owners = [each for each in examples for _ in _plain_parts(each)]
    inputs = aten.graph.find_nodes(op="placeholder")
    for node, owner in zip(inputs, owners, strict=True) if len(inputs) == len(owners) else ():
        if isinstance(owner, torch.nn.Parameter) and is_traceable_wrapper_subclass(owner):
            node.meta[IN_PARAMETER] = True


def _plain_parts(value: Any) -> list[Any]:
    if not is_traceable_wrapper_subclass(value):
        return [value]
    return [part for name in value.__tensor_flatten__()[0] for part in _plain_parts(getattr(value, name))]


def _keeps_inputs(metadata: Any, inputs: Sequence[Any], examples: Sequence[Any]) -> bool:
    """Whether the ATen graph takes just the arguments that Dynamo passes."""
    if metadata is None or metadata.tokens or len(inputs) != len(examples):
        return False
    is_plain = all(
        type(each) in (torch.Tensor, torch.nn.Parameter) for each in examples if isinstance(each, torch.Tensor)
    )
    is_flat = not any(isinstance(each, list | tuple | dict) for each in examples)
    return is_plain and is_flat and not any(each.mutates_data or each.mutates_metadata for each in metadata.input_info)


def _keeps_outputs(metadata: Any) -> bool:
    """Whether it returns just what Dynamo expects: plain tensors that share no memory."""
    fresh = (OutputType.non_alias, OutputType.unsafe_view_alias)
    is_plain = all(type(each).__name__ == "PlainTensorMeta" for each in metadata.subclass_fw_graph_out_meta)
    is_fresh = all(each.output_type in fresh for each in metadata.output_info)
    return is_plain and is_fresh and not metadata.num_intermediate_bases and metadata.grad_enabled_mutation is None
