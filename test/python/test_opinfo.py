"""Runs PyTorch's own samples of each op, and checks every ATen call that they make and that the table has.

TENFUSE_OPINFO_SAMPLES is the number of samples for each op and dtype. Without it, a seeded few are drawn for each op.
A sample that is refused, or that IR text cannot hold, does not count, and another is drawn in its place.
"""

import contextlib
import os
import random
import re
from collections.abc import Sequence
from typing import Any

import pytest
import torch
from ir_text import DTYPES, SEED, GraphText, Unwritable, copy_of, difference, has_ties, largest_in, run_text, tensors_in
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
OTHER_NAMES |= {"grid_sample", "unique"}

# The forms that docs/ops.md lists as refused.
REFUSED = {
    "_native_batch_norm_legit batch_norm instance_norm native_batch_norm": "running statistics|expected a batch",
    "alpha_dropout dropout feature_alpha_dropout feature_dropout": "random numbers",
    "as_strided": "storage offset|gaps or overlaps",
    "cross_entropy_loss": "label smoothing|a class index for each sample",
    "embedding_dense_backward": "scale_grad_by_freq",
    "one_hot": "depend on the data",
    "linalg_norm": r"only Frobenius|expected \(",
    "narrow tensor_split": r"come from a tensor|expected \(",
    "scaled_dot_product_attention": "dropout is not",
    "upsample_bicubic2d upsample_bilinear2d _upsample_bicubic2d_aa _upsample_bilinear2d_aa": "found uint8",
}

# Where too few samples have a form that we take: how many do, for each dtype or for one.
FEWER = {
    "as_strided.partial_views": 1,
    "index_put": 2,
    "nn.functional.instance_norm": 1,
    ("nn.functional.interpolate.bicubic", torch.uint8): 0,
    ("nn.functional.interpolate.bilinear", torch.uint8): 0,
}
# These only share a name with an op of ours, make no call, or always give an offset.
NO_SAMPLES = {"as_strided", "contiguous", "sparse.mm.reduce"}


class Refused(Exception):
    pass


def may_refuse(op: Any, message: str) -> bool:
    name = op._schema.name.removeprefix("aten::").removesuffix("_")
    return any(name in names.split() and re.search(reason, message) for names, reason in REFUSED.items())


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
    if re.search("topk|kthvalue|median|sort$", op._schema.name) and not kwargs.get("stable") and has_ties(args[0]):
        # Which of equal elements eager names is open.
        if "argsort" in op._schema.name:
            raise Unwritable
        outputs, eager = outputs[:1], eager[:1]
    if "unique" in op._schema.name:
        # Eager and an export disagree on the results that were not asked for.
        asked = [0, *(k for k in (1, 2) if eager[k].numel())]
        outputs, eager = [outputs[k] for k in asked], [eager[k] for k in asked]
    text = graph.text(outputs)
    try:
        got = run_text(text, [copy_of(x) for x in graph.inputs])
    except tenfuse.Error as error:
        if may_refuse(op, str(error)):
            raise Refused from error
        return f"{error}\n{text}"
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
        # For each call, whether its values were compared.
        self.outcomes: list[bool] = []
        self._seen: dict[str, bool] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not op._schema.is_mutable and op._can_decompose():
            # The ops that this one is made of are what AOTAutograd hands us.
            copies = tree_map_only(torch.Tensor, torch.clone, args)
            with self, contextlib.suppress(RuntimeError, NotImplementedError):
                op.decompose(*copies, **kwargs)
        is_plain = all(x.layout == torch.strided for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor))
        if not is_compared(op) or not is_plain:
            return op(*args, **kwargs)
        form = f"{op}{tree_map_only(torch.Tensor, lambda x: (x.dtype, x.shape, x.stride()), (args, kwargs))}"
        before = tree_map_only(torch.Tensor, copy_of, (args, kwargs))
        result = op(*args, **kwargs)
        if form not in self._seen:
            self._seen[form] = False
            with contextlib.suppress(Unwritable, Refused):
                fault = fault_of(op, *before, result)
                self.faults += [fault] if fault else []
                self._seen[form] = True
        self.outcomes.append(self._seen[form])
        return result


def is_in_table(info: Any) -> bool:
    short = info.name.split(".")[-1].strip("_")
    names = {f"aten::{name}" for name in (short, f"_{short}", info.name.replace(".", "_"))}
    return short in OTHER_NAMES or (bool(names & TABLE) and "empty" not in short and info.full_name not in NO_SAMPLES)


def run_sample(info: Any, sample: Any, comparison: Comparison) -> bool:
    """Whether the sample was compared, up to the call that gave its result."""
    first = tree_map_only(torch.Tensor, torch.Tensor.detach, sample.input)
    comparison.outcomes.clear()
    # In inference mode, a composite op such as `linear` reaches the comparison whole.
    with torch.inference_mode(), comparison:
        info.op(first, *sample.args, **sample.kwargs)
    return comparison.outcomes[-1:] == [True]


def run_backward(info: Any, sample: Any, comparison: Comparison) -> None:
    results = tree_leaves(info.op(sample.input, *sample.args, **sample.kwargs))
    results = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad and x.layout == torch.strided]
    gradients = [torch.randn_like(x) for x in results]
    with comparison:
        torch.autograd.backward(results, gradients)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("info", [info for info in op_db if is_in_table(info)], ids=lambda info: info.full_name)
def test_samples_agree_with_eager(info: Any) -> None:
    draw = random.Random(f"{SEED} {info.full_name}")
    torch.manual_seed(SEED)
    dtypes = [dtype for dtype in DTYPES if dtype in info.supported_dtypes("cpu")]
    comparison = Comparison()
    wanted = SAMPLES or 2
    for dtype in dtypes if SAMPLES else draw.sample(dtypes, min(len(dtypes), 2)):
        with_gradient = dtype == torch.float64 and info.supports_autograd and "nn.functional" in info.name
        samples = list(info.sample_inputs("cpu", dtype, requires_grad=with_gradient))
        compared = 0
        for sample in draw.sample(samples, len(samples)):
            compared += run_sample(info, sample, comparison)
            if with_gradient:
                run_backward(info, sample, comparison)
            if compared == wanted:
                break
        assert not comparison.faults, f"{len(comparison.faults)} calls differ: {comparison.faults[0]}"
        # Past a few, the supply of samples that we take may end.
        least = FEWER.get((info.full_name, dtype), FEWER.get(info.full_name, 3))
        assert compared >= min(wanted, len(samples), least), f"{compared} samples of {dtype} were compared"
