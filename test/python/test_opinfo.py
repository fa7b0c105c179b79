"""Runs PyTorch's own samples of each op, and checks every ATen call that they make and that the table has.

TENFUSE_OPINFO_SAMPLES is the number of samples for each op and dtype. Without it, a seeded few are drawn for each op.
"""

import contextlib
import os
import random
import re
from collections.abc import Sequence
from typing import Any

import pytest
import torch
from ir_text import DTYPES, SEED, GraphText, Unwritable, copy_of, difference, largest_in, run_text, tensors_in
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import tenfuse
from tenfuse._core import op_names

TABLE = set(op_names())
SAMPLES = int(os.environ.get("TENFUSE_OPINFO_SAMPLES", "0"))
MOST_ELEMENTS = 100_000

# Samples that reach the table under another name.
OTHER_NAMES = {"T", "cross_entropy", "float", "getitem", "interpolate", "logsigmoid", "long", "normalize", "softmin"}

# The forms that docs/ops.md lists as refused.
REFUSED = re.compile(
    "random numbers|dropout is not|running statistics|would depend on the data|cannot depend on the data|storage offset"
    "|gaps or overlaps|only Frobenius|label smoothing|come from a tensor|changes the element size|scale_grad_by_freq"
    "|gradient of a transposed|a class index for each sample|dtype with code|upsample.*found uint8"
    "|batch_norm: expected a batch|(narrow|tensor_split|repeat_interleave|linalg_norm): expected \\("
)


def is_compared(op: Any) -> bool:
    name = op._schema.name
    in_table = name in TABLE or (name.endswith("_") and name[:-1] in TABLE)
    return in_table and "empty" not in name and not any(parameter.is_out for parameter in op._schema.arguments)


def fault_of(op: Any, args: Any, kwargs: Any, result: Any) -> str | None:
    graph = GraphText()
    outputs = graph.call(op, args, kwargs, result)
    eager = tensors_in(result)
    if any(x.dtype not in DTYPES for x in eager) or sum(x.numel() for x in graph.inputs) > MOST_ELEMENTS:
        raise Unwritable
    if "embedding_bag" in op._schema.name:
        # Eager leaves the other results unset unless a gradient is wanted.
        outputs, eager = outputs[:1], eager[:1]
    text = graph.text(outputs)
    try:
        got = run_text(text, [copy_of(x) for x in graph.inputs])
    except tenfuse.Error as error:
        return None if REFUSED.search(str(error)) else f"{error}\n{text}"
    exact: Sequence[torch.Tensor | None] = [None] * len(eager)
    with contextlib.suppress(RuntimeError):
        wide = tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, (args, kwargs))
        exact = tensors_in(op(*wide[0], **wide[1]))[: len(eager)]
    # A sum's error follows its terms, which may be larger than any result.
    terms = [x for x in graph.inputs if x.is_floating_point()]
    pointwise = torch.Tag.pointwise in op.tags and "backward" not in op._schema.name
    scale = min(largest_in(eager), 1.0) if pointwise else largest_in(terms or eager)
    faults = (difference(ours, theirs, scale, wide) for ours, theirs, wide in zip(got, eager, exact, strict=True))
    return next((f"{fault}\n{text}" for fault in faults if fault), None)


class Comparison(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.faults: list[str] = []
        self.count = 0
        self._seen: set[str] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not op._schema.is_mutable and op._can_decompose():
            # The ops that this one is made of are what AOTAutograd hands us.
            with self, contextlib.suppress(RuntimeError, NotImplementedError):
                op.decompose(*tree_map_only(torch.Tensor, torch.clone, args), **kwargs)
        is_plain = all(x.layout == torch.strided for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor))
        if not is_compared(op) or not is_plain:
            return op(*args, **kwargs)
        form = f"{op}{tree_map_only(torch.Tensor, lambda x: (x.dtype, x.shape, x.stride()), (args, kwargs))}"
        before = tree_map_only(torch.Tensor, copy_of, (args, kwargs))
        result = op(*args, **kwargs)
        if form not in self._seen:
            self._seen.add(form)
            with contextlib.suppress(Unwritable):
                fault = fault_of(op, *before, result)
                self.faults += [fault] if fault else []
                self.count += 1
        return result


def is_in_table(info: Any) -> bool:
    short = info.name.split(".")[-1].strip("_")
    names = {f"aten::{name}" for name in (short, f"_{short}", info.name.replace(".", "_"))}
    return short in OTHER_NAMES or (bool(names & TABLE) and "empty" not in short)


def run_sample(info: Any, sample: Any, comparison: Comparison) -> None:
    # In inference mode, a composite op such as `linear` reaches the comparison whole.
    with torch.inference_mode(), comparison:
        info.op(tree_map_only(torch.Tensor, torch.Tensor.detach, sample.input), *sample.args, **sample.kwargs)


def run_backward(info: Any, sample: Any, comparison: Comparison) -> None:
    results = tree_leaves(info.op(sample.input, *sample.args, **sample.kwargs))
    results = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad and x.layout == torch.strided]
    gradients = [torch.randn_like(x) for x in results]
    with comparison:
        torch.autograd.backward(results, gradients)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("info", [info for info in op_db if is_in_table(info)], ids=lambda info: info.full_name)
def test_samples_agree_with_eager(info: Any, record_property: Any) -> None:
    draw = random.Random(f"{SEED} {info.full_name}")
    torch.manual_seed(SEED)
    dtypes = [dtype for dtype in DTYPES if dtype in info.supported_dtypes("cpu")]
    comparison = Comparison()
    for dtype in dtypes if SAMPLES else draw.sample(dtypes, min(len(dtypes), 2)):
        with_gradient = dtype == torch.float64 and info.supports_autograd and "nn.functional" in info.name
        samples = list(info.sample_inputs("cpu", dtype, requires_grad=with_gradient))
        for sample in draw.sample(samples, min(len(samples), SAMPLES or 2)):
            run_sample(info, sample, comparison)
            if with_gradient:
                run_backward(info, sample, comparison)
    record_property("calls", comparison.count)
    assert not comparison.faults, f"{len(comparison.faults)} of {comparison.count} calls: {comparison.faults[0]}"
