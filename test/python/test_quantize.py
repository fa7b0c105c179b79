"""`quantize=`, on every door."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from doors import module_of
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim, export

import tenfuse

formats = pytest.mark.parametrize("quantize", ["int8", "int4"])
# Of one layer with normal weights, in the Euclidean norm.
ERROR = {"int8": 0.016, "int4": 0.085}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def error_of(found, expected):
    return ((found - expected).float().norm() / expected.float().norm()).item()


def names_of(fast):
    return [name for name, _, _ in tenfuse._core.quantized_weights_of(fast.graph)]


def mlp():
    return nn.Sequential(nn.Linear(200, 300), nn.GELU(), nn.Linear(300, 130), nn.Linear(130, 4)).eval()


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "tenfuse", *map(str, arguments)], check=True, capture_output=True
    ).stdout


@formats
def test_every_door_gives_the_same_bits(quantize, tmp_path):
    model, x = mlp(), torch.randn(5, 200)
    fast = tenfuse.compile(model, (x,), quantize=quantize)
    expected = fast(x)
    assert 0 < error_of(expected, model(x)) < 2 * ERROR[quantize]
    program = export(model, (x,))
    torch.export.save(program, archive := tmp_path / "model.pt2")
    fast.save(small := tmp_path / "small.tenfuse")
    tenfuse.compile(program).save(plain := tmp_path / "plain.tenfuse")
    command("save", archive, "-o", tmp_path / "saved.tenfuse", "--quantize", quantize)
    others = [
        *(tenfuse.compile(program, quantize=quantize, tier=tier) for tier in ("llvm", "asmjit", "interp")),
        tenfuse.Compiled(tenfuse.Graph.load(archive), quantize=quantize),
        tenfuse.Module({"f": program}, quantize=quantize).f,
        *(tenfuse.load(path, quantize=quantize) for path in (archive, plain)),
        tenfuse.load(small, mmap=True),
        # What is rounded already stays as it is.
        tenfuse.load(small, quantize="int4" if quantize == "int8" else "int8"),
        tenfuse.load(tmp_path / "saved.tenfuse").model,
        pickle.loads(pickle.dumps(fast)),
        torch.compile(model, backend="tenfuse", options={"quantize": quantize, "strict": True}),
    ]
    assert [torch.equal(other(x), expected) for other in others] == [True] * len(others)
    save_file({"input": x}, inputs := tmp_path / "x.safetensors")
    command("run", archive, "-i", inputs, "-o", tmp_path / "y.safetensors", "--quantize", quantize, "--check")
    assert torch.equal(load_file(tmp_path / "y.safetensors")["output_0"], expected)


@pytest.mark.parametrize(("quantize", "bits"), [("int8", 8.25), ("int4", 4.5)])
def test_files_hold_the_small_weights_alone(quantize, bits, tmp_path):
    model, x = nn.Linear(1024, 1024, bias=False), torch.randn(2, 1024)
    fast = tenfuse.compile(model, (x,), quantize=quantize)
    fast.save(tmp_path / "model.tenfuse")
    fast.graph.save_object(tmp_path / "first.o")
    tenfuse.compile(model, (x,)).graph.save_object(tmp_path / "second.o", quantize=quantize)
    for name in "model.tenfuse", "first.o", "second.o":
        assert 0 < (tmp_path / name).stat().st_size - 1024 * 1024 * bits / 8 < 16_000


def stored_parts(weight, bits):
    graph = tenfuse.Graph.parse(f"""graph(%w : Float{tuple(weight.shape)}):
        %words, %scales, %channels = tenfuse::to_blocks(%w, {bits})
        return (%words, %scales, %channels)""")
    return tenfuse.Compiled(graph)(weight.numpy())


def decoded(words, scales, bits):
    """As docs/numerics.md has it: the codes by block, and each block's scale."""
    raw, scales = words.view(np.uint8).reshape(*scales.shape, -1, 4), scales.view(np.uint16).astype(np.uint32)
    if bits == 8:
        return raw.view(np.int8).swapaxes(2, 3).reshape(*scales.shape, 64).astype(int), (scales << 16).view(np.float32)
    nibbles = np.stack([raw & 15, raw >> 4], -1).reshape(*scales.shape, 4, 8).swapaxes(2, 3).reshape(*scales.shape, 32)
    return nibbles.astype(int) - (scales & 15)[..., None].astype(int), (scales >> 4 << 19).view(np.float32)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("rows", [40, 8200])
def test_the_stored_form_is_the_documented_one(bits, rows):
    weight = (torch.randn(rows, 100) + torch.randn(100)) * torch.logspace(-1, 0, 100)
    words, scales, channels = stored_parts(weight, bits)
    codes, steps = decoded(words, scales, bits)
    assert len(channels) == (2 if rows > 8192 else 1)
    found = (codes * steps[..., None]).reshape(rows, -1)[:, :100] * channels[0] + channels[1:].sum(0)
    assert error_of(torch.tensor(found), weight) < ERROR[f"int{bits}"]


def hard_rows(depth):
    """Rows that make a block's sum as large as it can be, at magnitudes whose squares overflow or vanish."""
    patterns = [torch.ones(depth), torch.randn(depth).sign(), torch.randn(depth), torch.randn(depth) ** 5]
    patterns += [(torch.arange(depth) % 64 < count).float() for count in (1, 2, 3, 17, 32)]
    patterns += [(torch.arange(depth) % 16 == 0).float()]
    return torch.stack([sign * each for each in patterns for sign in (1, -1)])


@pytest.mark.parametrize("magnitude", [1e-30, 1e-20, 1.0, 1e20, 1e30])
def test_int8_weights_keep_their_sums_within_16_bits(magnitude):
    words, scales, _ = stored_parts(hard_rows(128) * magnitude, 8)
    codes = decoded(words, scales, 8)[0].reshape(-1, 2, 2, 16)
    assert (100 if magnitude == 1 else 30) < np.abs(codes).max() <= 127
    assert np.abs(codes.sum(2)).max() <= 128
    assert np.sqrt((codes**2).sum((2, 3))).max() * (158 + 8**0.5) < 2**15


@formats
@pytest.mark.parametrize("magnitude", [1e-25, 1.0, 1e25])
def test_no_sum_overflows_at_the_extremes(quantize, magnitude):
    rows = hard_rows(192)
    layer = nn.Linear(192, 10 * len(rows), bias=False)
    layer.weight.copy_(rows.repeat(10, 1) / magnitude)
    fast = tenfuse.compile(layer, (rows,), ({0: Dim("rows")},), quantize=quantize)
    bound = 2 * ERROR[quantize] * rows.norm(dim=1)[:, None] * rows.norm(dim=1).repeat(10)
    x = rows * magnitude
    assert ((fast(x) - layer(x)).abs() <= bound).all()
    assert torch.equal(torch.cat([fast(row[None]) for row in x]), fast(x))


@formats
def test_what_is_not_finite_stays_in_its_row_and_column(quantize):
    layer, x = nn.Linear(128, 160), torch.randn(5, 128)
    layer.weight[3, 5], layer.weight[4, 99], layer.weight[7] = float("nan"), float("inf"), 0
    x[0, 1], x[1, 70], x[2] = float("nan"), -float("inf"), 0
    found, expected = tenfuse.compile(layer, (x,), quantize=quantize)(x), layer(x)
    assert torch.equal(found.isfinite(), expected.isfinite())
    assert error_of(found[2:, 5:], expected[2:, 5:]) < ERROR[quantize]


@formats
def test_threads_and_batches_change_no_bit(quantize):
    x = torch.randn(200, 200)
    fast, threads = tenfuse.compile(mlp(), (x,), ({0: Dim("rows")},), quantize=quantize), torch.get_num_threads()
    expected = fast(x)
    try:
        for count, rows in (1, 200), (3, 200), (2, 1), (2, 2), (2, 7), (5, 150):
            torch.set_num_threads(count)
            assert torch.equal(fast(x[-rows:]), expected[-rows:])
    finally:
        torch.set_num_threads(threads)


def tied():
    return module_of(lambda m, ids: F.linear(m.table(ids), m.table.weight), table=nn.Embedding(8200, 256))


def attention():
    return module_of(lambda m, x: m.heads(x, x * 2, x)[0], heads=nn.MultiheadAttention(192, 4))


LAYERS = {
    "matmul": (lambda: module_of(lambda m, x: x @ m.w, w=torch.randn(128, 256)), (2, 3, 128), ["w"]),
    "addmm": (lambda: module_of(lambda m, x: torch.addmm(x, x, m.w), w=torch.randn(192, 192)), (3, 192), ["w"]),
    "vector": (lambda: nn.Linear(256, 256), (256,), ["weight"]),
    "bfloat16": (lambda: nn.Linear(256, 256, dtype=torch.bfloat16), (3, 256), ["weight"]),
    "pointwise": (lambda: nn.Sequential(nn.Conv2d(128, 160, 1, 2), nn.BatchNorm2d(160)), (2, 128, 5, 6), ["0.weight"]),
    "line": (lambda: nn.Conv1d(128, 160, 1), (128, 9), ["weight"]),
    "lstm": (lambda: nn.LSTM(128, 64), (3, 2, 128), ["weight_ih_l0", "weight_hh_l0"]),
    "gru_cell": (lambda: nn.GRUCell(16, 128), (2, 16), ["weight_hh"]),
    "attention": (attention, (5, 2, 192), ["heads.in_proj_weight"] * 3 + ["heads.out_proj.weight"]),
    "embedding": (lambda: nn.Embedding(1000, 300), None, ["weight"]),
    "tied": (tied, None, ["table.weight"]),
}


@formats
@pytest.mark.parametrize("name", LAYERS)
def test_the_layers_that_are_covered(name, quantize):
    make, shape, names = LAYERS[name]
    model = make().eval()
    x = (
        torch.randn(shape, dtype=next(iter(model.state_dict().values())).dtype)
        if shape
        else torch.randint(1000, (2, 7))
    )
    fast = tenfuse.compile(model, (x,), quantize=quantize)
    found, expected = (each[0] if isinstance(each, tuple) else each for each in (fast(x), model(x)))
    assert names_of(fast) == names
    assert (found.dtype, found.stride()) == (expected.dtype, expected.stride())
    assert 0 < error_of(found, expected) < 2 * ERROR[quantize]
    assert ("dot" in fast.graph.show("loops")) == (name != "embedding")


def test_pytorchs_fused_encoder_layer_runs_on_integers():
    model, x = nn.TransformerEncoderLayer(192, 4, 256, batch_first=True).eval(), torch.randn(2, 5, 192)
    fast = tenfuse.Compiled(tenfuse.Graph.from_torchscript(torch.jit.trace(model, x)), quantize="int8")
    assert "_transformer_encoder_layer_fwd" in str(fast.graph)
    assert fast.graph.show("program").count("contract_bytes") == 6
    assert error_of(fast(x), model(x)) < ERROR["int8"]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(64, 64), (3, 64)),
        (nn.Linear(4096, 8), (3, 4096)),
        (nn.Linear(8, 4096), (3, 8)),
        (nn.Linear(256, 256, dtype=torch.float64), (3, 256)),
        (nn.Conv2d(128, 128, 3), (1, 128, 4, 4)),
        (nn.Conv2d(256, 256, 1, padding=1), (1, 256, 2, 2)),
        (nn.Conv2d(512, 512, 1, groups=2), (1, 512, 2, 2)),
        (nn.ConvTranspose2d(256, 256, 1), (1, 256, 2, 2)),
    ],
)
def test_other_layers_keep_their_bits(layer, shape):
    x = torch.randn(shape, dtype=layer.weight.dtype)
    assert torch.equal(tenfuse.compile(layer, (x,), quantize="int8")(x), tenfuse.compile(layer, (x,))(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_convolution_is_quantized_however_its_padding_is_spelt(tmp_path):
    layer, x = nn.Conv2d(128, 256, 1, bias=False).eval(), torch.randn(1, 128, 3, 3)
    torch.export.save(export(layer, (x,)), tmp_path / "m.pt2")

    traced = tenfuse.Compiled(tenfuse.Graph.from_torchscript(torch.jit.trace(layer, x)), quantize="int8")
    expected = tenfuse.compile(layer, (x,), quantize="int8")(x)
    assert not torch.equal(expected, tenfuse.compile(layer, (x,))(x))
    assert torch.equal(traced(x), expected)
    assert torch.equal(tenfuse.load(tmp_path / "m.pt2", quantize="int8")(x), expected)


def test_a_weight_that_another_entry_point_writes_is_state():
    weight, x = torch.randn(256, 256), torch.randn(2, 256)
    read, write = (
        export(module_of(each, w=weight.clone()), (x,)) for each in (lambda m, x: x @ m.w, lambda m, x: m.w.zero_() * 1)
    )
    module = tenfuse.Module({"read": read, "write": write}, quantize="int8")
    module.write(x)
    assert not module.read(x).any()


def test_a_second_trace_needs_the_weights_of_the_first():
    def make():
        model = module_of(lambda m, x: m.layer(x) * (2 if x.shape[0] > 1 else 3), layer=nn.Linear(256, 256))
        return model, tenfuse.compile(model, (x,), ({0: Dim("rows")},), quantize="int8")

    x = torch.randn(4, 256)
    model, fast = make()
    assert torch.equal(fast(x[:1]), fast(x)[:1] / 2 * 3)
    model, fast = make()
    model.layer.weight.data.zero_()
    with pytest.raises(tenfuse.Error) as refusal:
        fast(x[:1])
    assert "'layer.weight' has changed" in str(refusal.value.__cause__)


def test_explain_and_bench_name_the_weights(tmp_path):
    model, x = mlp(), torch.randn(5, 200)
    report = tenfuse.explain(model, [x], quantize="int4")
    assert [each.name for each in report.quantized] == ["0.weight", "2.weight"]
    assert "quantized: int4[300, 200] 0.weight" in str(report)
    torch.export.save(export(model, (x,)), archive := tmp_path / "model.pt2")
    listed = json.loads(command("bench", archive, "--quantize", "int8", "--seconds", 0, "--json"))["quantized"]
    assert listed[1:] == [{"name": "2.weight", "format": "int8", "sizes": [130, 300]}]


def test_what_cannot_be_done_is_said():
    with pytest.raises(ValueError, match="'int8', 'int4' or None, not 8"):
        tenfuse.compile(mlp(), (torch.randn(5, 200),), quantize=8)
    with torch.enable_grad(), pytest.warns(UserWarning, match="quantizes nothing in a call that records gradients"):
        torch.compile(mlp(), backend="tenfuse", options={"quantize": "int8"})(torch.randn(5, 200))
