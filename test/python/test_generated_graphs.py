"""The C++ generator's graphs, which draw on the whole op table, node by node beside PyTorch eager.

After each node, eager's results take our values, so that no later op magnifies a difference in rounding. Eager's
strides and aliases stay its own. TENFUSE_RANDOM_GRAPHS says how many graphs.
"""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torchao  # noqa: F401 (for its ops)
from ir_text import CODES, SEED, TIER, copy_of, difference, has_ties, largest_in, tensors_in
from safetensors.torch import load_file
from torch.utils._pytree import tree_leaves, tree_map_only

import tenfuse
from tenfuse._core import InternalError

GRAPHS = int(os.environ.get("TENFUSE_RANDOM_GRAPHS", "200"))
BATCH = 100
EXPORTER = os.environ.get("TENFUSE_RANDOM_EXPORT", Path(__file__).parents[2] / "build/release/test/random_export")

DTYPE_OF = {code: dtype for dtype, code in CODES.items() if isinstance(dtype, torch.dtype)}
DTYPE_OF |= {12: torch.qint8, 13: torch.quint8, 14: torch.qint32}
FORMAT_OF = {code: form for form, code in CODES.items() if isinstance(form, torch.memory_format)}

# Infinities and NaN meet the zeros of a padding or a stride here, or are dropped by eager's own comparisons.
OPEN_ON_NAN = re.compile("conv|_norm|_mean|addmm|addmv|baddbmm|hardtanh_backward|qparams")
# The strides of these follow from the steps that eager happens to take.
OPEN_LAYOUT = re.compile("einsum|_cell|_backward")


class EagerRefuses(Exception):
    """The table takes some arguments that eager does not."""


def given_values(graph, memory):
    values = {}
    for key, given in graph["given"].items():
        x = memory[key].clone()
        if "quantization" in given:
            x = torch._make_per_tensor_quantized_tensor(x, *given["quantization"])
        x = x.as_strided(given["sizes"], given["strides"])
        values[int(key)] = x.item() if given["is_number"] else x
    return values


def integers_of(x):
    """A quantized tensor's integers, in its own strides."""
    if not isinstance(x, torch.Tensor) or not x.is_quantized:
        return x
    return torch.empty(0, dtype=x.int_repr().dtype).set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())


def operand(name, value, values):
    if isinstance(value, dict):
        return values[value["variable"]]
    if isinstance(value, list):
        return [operand(name, item, values) for item in value]
    if value is not None and name.endswith("dtype"):
        return DTYPE_OF[value]
    return FORMAT_OF[value] if value is not None and name == "memory_format" else value


def call_of(node, values):
    namespace, name = node["kind"].split("::")
    op = getattr(getattr(torch.ops, namespace), name)
    args, kwargs = [], {}
    for argument in node["arguments"]:
        value = operand(argument["name"], argument["value"], values)
        if argument["by_keyword"]:
            kwargs[argument["name"]] = value
        else:
            args.append(value)
    # These forms are TorchScript's own, and Python would take their arguments for those of another.
    named = dict(zip([argument["name"] for argument in node["arguments"]], args, strict=False)) | kwargs
    if name == "to" and "memory_format" not in named:
        return torch.Tensor.to, args[:1], {"dtype": named.get("dtype"), "copy": named["copy"]}
    if name == "to" and isinstance(named.get("other"), torch.Tensor):
        return op.other, args, kwargs
    if name == "to" and "other" in named:
        raise TypeError("IR text takes this number for a dtype")
    if name == "tensor":
        return torch.tensor, args, {"dtype": named["dtype"]}
    if name == "abs":
        return torch.abs, args, {}
    schemas = [getattr(op, overload)._schema for overload in op.overloads()]
    takes_number = any(x.name == "other" and x.type.kind() == "NumberType" for s in schemas for x in s.arguments)
    if isinstance(named.get("other"), int | float) and not takes_number:
        raise TypeError("expected a tensor")
    return op, args, kwargs


def widened(x):
    return x.to(torch.float64 if x.is_floating_point() else None, copy=True)


def is_open(kind, operands):
    """Whether docs/numerics.md lets these values differ from eager's, or eager itself has no one answer."""
    name = kind.split("::")[1].strip("_")
    is_finite = all(x.isfinite().all() for x in operands)
    if name in ("to", "to_copy", "type_as", "copy"):
        return any(x.is_floating_point() for x in operands) and not (is_finite and largest_in(operands) < 100)
    if "empty" in name:
        return True
    if is_pointwise(kind) and "backward" not in kind:
        # A quotient may overflow.
        return name in ("fmod", "remainder") and any(is_extreme(x.double()) for x in operands)
    # What overflows depends on the order of a sum.
    return largest_in(operands) > 1e9 or (not is_finite and bool(OPEN_ON_NAN.search(name)))


def is_unspecified(kind, result, args, kwargs):
    """Eager's workspaces, the results that it leaves unset unless asked, and the orders that it leaves open."""
    if "topk" in kind and not args[4]:
        return True
    if re.search("topk|kthvalue|median|sort$", kind) and not kwargs.get("stable") and (result or "argsort" in kind):
        return has_ties(integers_of(args[0]))
    if "unique" in kind and result:
        return bool(args[0].isnan().any())
    if kind.endswith("_aa"):
        return args[0].size(-1) == 1
    return ("embedding_bag" in kind and result > 0) or ("mkldnn" in kind and result == 3)


def is_extreme(x):
    return bool(((x.abs() > 1e30) | ((x != 0) & (x.abs() < 1e-30))).any())


def is_pointwise(kind):
    namespace, name = kind.split("::")
    op = getattr(getattr(torch.ops, namespace), name)
    return any(torch.Tag.pointwise in getattr(op, overload).tags for overload in op.overloads())


def scale_of(kind, operands, result):
    """The size of the terms that may have cancelled in `result`."""
    if is_pointwise(kind) and "backward" not in kind:
        return min(largest_in([result]), 1.0) or 1.0
    scale = 1 + largest_in([*operands, result])
    if re.search("(layer|group|instance|batch)_norm", kind) and operands[0].numel():
        # The rounding of the mean is divided by the deviation too.
        scale *= max(1.0, largest_in([(operands[0].var(-1, correction=0) + 1e-5).rsqrt()]))
    return scale


class Replay:
    """One graph in eager, beside our results for each of its nodes."""

    def __init__(self, graph, memory):
        self.graph, self.values = graph, given_values(graph, memory)
        self.compared = 0
        # We lay results out as for a symbolic size above 1.
        self.has_layout = all(size > 1 for size in graph["symbols"])

    def fault(self):
        graph = self.graph
        given = [self.values[variable] for variable in graph["inputs"]]
        inputs = tree_map_only(torch.Tensor, lambda x: copy_of(integers_of(x)), given)
        try:
            got = tensors_in(tenfuse.Compiled(tenfuse.Graph.parse(graph["text"]), tier=TIER)(*inputs))
        except tenfuse.Error as error:
            # The C++ campaign holds the back ends to the same refusals.
            return str(error) if isinstance(error, InternalError) else None
        copies = iter(got[len(graph["outputs"]) :])
        for node in graph["nodes"]:
            ours = [next(copies) for _ in node["results"]]
            try:
                if fault := self.step(node, ours):
                    return f"{node['kind']}, which gives variable {node['results'][0]}: {fault}"
            except EagerRefuses:
                if node["may_alias"] or node["is_quantized"]:
                    return None
                self.values.update(zip(node["results"], ours, strict=True))
        finals = got[: len(graph["outputs"])] + inputs
        for ours, variable in zip(finals, graph["outputs"] + graph["inputs"], strict=True):
            if isinstance(ours, torch.Tensor) and (fault := self.difference(ours, self.values[variable], 0)):
                return f"variable {variable} at the end: {fault}"
        return None

    def difference(self, ours, eager, scale, exact=None):
        eager = integers_of(eager)
        if not self.has_layout or not is_dense(eager):
            ours, eager = ours.contiguous(), eager.contiguous()
        return difference(ours, eager, scale, exact)

    def step(self, node, results):
        kind = node["kind"]
        try:
            op, args, kwargs = call_of(node, self.values)
            wide = tree_map_only(torch.Tensor, lambda x: x if x.is_quantized else widened(x), (args, kwargs))
            operands = [x.clone() for x in tree_leaves(wide) if isinstance(x, torch.Tensor) and not x.is_quantized]
            eager = tensors_in(op(*args, **kwargs))
        except (RuntimeError, IndexError, ValueError, TypeError, AssertionError, AttributeError) as error:
            raise EagerRefuses from error
        exact = [None] * len(eager)
        if not node["is_quantized"]:
            with contextlib.suppress(RuntimeError, AssertionError):
                exact = tensors_in(op(*wide[0], **wide[1]))
        # Eager lays an expanded operand out anew if it has to cast it.
        tensors = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        is_cast_expanded = len({x.dtype for x in tensors}) > 1 and any(0 in x.stride() for x in tensors)
        self.has_layout &= not OPEN_LAYOUT.search(kind) and not is_cast_expanded
        for k, (ours, theirs, precise) in enumerate(zip(results, eager, exact, strict=True)):
            if is_unspecified(kind, k, args, kwargs):
                self.values[node["results"][k]] = ours
                continue
            self.values[node["results"][k]] = theirs
            if ours.shape == theirs.shape and ours.dtype == theirs.dtype and is_open(kind, operands):
                take_values(theirs, ours)
            if fault := self.difference(ours, theirs, scale_of(kind, operands, ours), precise):
                return fault
            take_values(integers_of(theirs), ours)
        self.compared += 1
        return None


def is_dense(x):
    return x.permute(sorted(range(x.dim()), key=lambda axis: -x.stride(axis))).is_contiguous()


def take_values(eager, ours):
    if difference(ours.contiguous(), eager.contiguous(), 0):
        # `copy_` refuses a tensor whose elements repeat.
        once = tuple(slice(1 if stride == 0 else None) for stride in eager.stride())
        eager[once] = ours[once]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first", range(SEED, SEED + GRAPHS, BATCH))
def test_generated_graphs_agree_with_eager(first, tmp_path):
    subprocess.run([EXPORTER, "--seed", str(first), "--count", str(BATCH), tmp_path], check=True)
    faults, compared, nodes = [], 0, 0
    for seed in range(first, first + BATCH):
        description, memory = tmp_path / f"{seed}.json", tmp_path / f"{seed}.safetensors"
        graph = json.loads(description.read_text())
        replay = Replay(graph, load_file(memory))
        fault = replay.fault()
        compared += replay.compared
        nodes += len(graph["nodes"])
        if fault:
            faults.append(f"{description}: {fault}")
        else:
            description.unlink()
            memory.unlink()
    assert not faults, "\n".join(faults)
    assert compared >= nodes * 2 // 3
