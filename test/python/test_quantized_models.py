"""Models that come quantized: by torchao, by PT2E, and as TorchScript."""

import zipfile

import pytest
import torch
import torch.nn.functional as F
import torchao.quantization as ao
from doors import module_of
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import tenfuse

pytestmark = pytest.mark.filterwarnings("ignore")

# Each with whether its inputs are integers.
CONFIGS = {
    "int8": (ao.Int8WeightOnlyConfig(), False),
    "int8_groups": (ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32)), False),
    "intx": (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), False),
    "intx_asymmetric": (ao.IntxWeightOnlyConfig(torch.int3, ao.PerGroup(64), ao.MappingType.ASYMMETRIC), False),
    "dynamic": (ao.Int8DynamicActivationInt8WeightConfig(), True),
    "dynamic_asymmetric": (ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=ao.MappingType.ASYMMETRIC), True),
    "dynamic_intx": (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)), True),
    "dynamic_intx_wide": (ao.Int8DynamicActivationIntxWeightConfig(torch.int8, ao.PerGroup(128)), True),
    "dynamic_intx_rows": (ao.Int8DynamicActivationIntxWeightConfig(torch.int8, ao.PerAxis(0)), True),
}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def with_torchao(name, dtype=torch.float32):
    model = nn.Sequential(nn.Linear(256, 200, dtype=dtype)).eval()
    ao.quantize_(model, CONFIGS[name][0])
    return model


def runs_on_integers(fast):
    return "contract_bytes" in fast.graph.show("program")


@pytest.mark.parametrize("name", CONFIGS)
def test_torchao_stays_small_and_means_the_same(name, door, tmp_path):
    model, x = with_torchao(name), torch.randn(2, 7, 256)
    fast = door(model, (x,), ({0: Dim("rows")},))
    for each in x, x[:1]:
        assert_close(fast(each), model(each))
    assert runs_on_integers(fast) == CONFIGS[name][1]
    fast.save(tmp_path / "model.tenfuse")
    fast.graph.save_object(tmp_path / "model.o")
    floats = 256 * 200 * 4
    assert (tmp_path / "model.tenfuse").stat().st_size < floats * 0.35
    assert (tmp_path / "model.o").stat().st_size < floats * 0.5
    assert torch.equal(tenfuse.load(tmp_path / "model.tenfuse", quantize="int4")(x), fast(x))


@pytest.mark.parametrize("name", ["int8", "intx", "dynamic", "dynamic_intx"])
@pytest.mark.parametrize("freeze", [False, True])
def test_torchao_under_torch_compile(name, freeze, tmp_path):
    model, x = with_torchao(name), torch.randn(3, 256)
    assert_close(torch.compile(model, backend="tenfuse", options={"freeze": freeze, "strict": True})(x), model(x))
    # Dynamo has left its marks on the tensors, and they are saved with them.
    torch.export.save(export(model, (x,)), tmp_path / "model.pt2")
    assert_close(tenfuse.load(tmp_path / "model.pt2")(x), model(x))


@pytest.mark.parametrize("name", ["int8", "intx", "dynamic"])
def test_torchao_in_bfloat16(name):
    model, x = with_torchao(name, torch.bfloat16), torch.randn(3, 256, dtype=torch.bfloat16)
    assert_close(tenfuse.compile(model, (x,))(x), model(x), atol=0.02, rtol=0.02)


def test_a_quantized_table_stays_small(tmp_path):
    model, ids = nn.Sequential(nn.Embedding(1000, 64)), torch.randint(1000, (2, 9))
    ao.quantize_(model, CONFIGS["intx"][0], lambda module, _: isinstance(module, nn.Embedding))
    fast = tenfuse.compile(model, (ids,))
    assert torch.equal(fast(ids), model(ids))
    fast.graph.save_object(tmp_path / "model.o")
    assert (tmp_path / "model.o").stat().st_size < 1000 * 64 * 1.5


def test_a_weights_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.export.save(export(with_torchao("int8"), (torch.randn(3, 256),)), tmp_path / "model.pt2")
    torch.save(Trap(), tmp_path / "archive")
    with zipfile.ZipFile(tmp_path / "model.pt2") as source, zipfile.ZipFile(tmp_path / "other.pt2", "w") as target:
        for name in source.namelist():
            target.writestr(
                name, (tmp_path / "archive").read_bytes() if name.endswith("weight_0") else source.read(name)
            )
    with pytest.raises(tenfuse.Error, match=r"'0\.weight' is a pickle that describes no plain tensors"):
        tenfuse.load(tmp_path / "other.pt2")
    assert not (tmp_path / "ran").exists()


def with_pt2e(model, x, **how):
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config(**how))
    prepared = prepare_pt2e(export(model.eval(), (x,)).module(), quantizer)
    prepared(x)
    return convert_pt2e(prepared)


PT2E = {
    "linear": (lambda: nn.Linear(70, 33), (2, 5, 70), {}),
    "dynamic": (lambda: nn.Linear(70, 33), (5, 70), {"is_dynamic": True}),
    "stem": (lambda: nn.Conv2d(3, 20, 7, 2, 3), (2, 3, 17, 16), {}),
    "dilated": (lambda: nn.Conv2d(18, 16, (3, 2), padding=(2, 0), dilation=2, bias=False), (1, 18, 9, 9), {}),
}


@pytest.mark.parametrize("name", PT2E)
def test_pt2e_runs_on_integers(name, door):
    make, shape, how = PT2E[name]
    x = torch.randn(shape)
    model = with_pt2e(make(), x, **how)
    fast = door(model, (x,))
    assert runs_on_integers(fast)
    assert_close(fast(x), model(x))
    assert_close(torch.compile(model, backend="tenfuse", options={"freeze": True, "strict": True})(x), model(x))


def test_pt2e_keeps_channels_last_and_exact_keeps_floats():
    x = torch.randn(2, 8, 6, 6).contiguous(memory_format=torch.channels_last)
    model = with_pt2e(nn.Conv2d(8, 16, 3), x)
    for exact in False, True:
        fast = tenfuse.compile(model, (x,), exact=exact)
        assert ("integer_convolution" in str(fast.graph)) != exact
        assert_close(fast(x), model(x), check_stride=True)


def test_pt2e_with_groups_keeps_floats():
    x = torch.randn(1, 8, 6, 6)
    model = with_pt2e(nn.Conv2d(8, 8, 3, groups=4), x)
    assert_close(tenfuse.compile(model, (x,))(x), model(x))


@pytest.mark.parametrize("values", [(-128, -128), (127, -128), (127, 127), (255, 127), (255, -128)])
def test_int_mm_never_saturates(values):
    a = torch.full((7, 4099), values[0], dtype=torch.uint8 if values[0] > 127 else torch.int8)
    b = torch.full((4099, 40), values[1], dtype=torch.int8)
    kind = "Byte" if values[0] > 127 else "Char"
    graph = f"graph(%a : {kind}(7, 4099), %b : Char(4099, 40)):\n  %y = aten::_int_mm(%a, %b)\n  return (%y)"
    assert (tenfuse.Compiled(tenfuse.Graph.parse(graph))(a, b) == 4099 * values[0] * values[1]).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weight_int8pack_mm(dtype):
    weight, x = torch.randint(-128, 128, (96, 256), dtype=torch.int8), torch.randn(3, 256, dtype=dtype)
    model = module_of(
        lambda m, x: torch._weight_int8pack_mm(x, m.w, m.s), w=weight, s=torch.rand(96, dtype=dtype) / 1000
    )
    assert_close(tenfuse.compile(model, (x,))(x), model(x))


@pytest.mark.parametrize("zero_point", [0, 3])
@pytest.mark.parametrize(
    ("kind", "weight", "shape", "window"),
    [
        ("linear", (20, 30), (2, 3, 30), ()),
        ("linear_relu", (20, 30), (4, 30), ()),
        ("conv1d", (20, 6, 3), (2, 6, 9), ([2], [1], [1], 1)),
        ("conv2d", (20, 6, 3, 2), (2, 6, 9, 8), ([2, 1], [1, 0], [1, 2], 1)),
        ("conv2d_relu", (20, 3, 3, 3), (1, 6, 5, 5), ([1, 1], [1, 1], [1, 1], 2)),
    ],
)
def test_prepacked_layers_in_ir_text(kind, weight, shape, window, zero_point):
    w, b, x = torch.randn(weight) / 4, torch.randn(weight[0]), torch.randn(shape)
    plain, arguments = kind.removesuffix("_relu"), ", ".join(["%qw", "%b", *map(str, window)])
    packed = f"__torch__.torch.classes.quantized.{'Conv2d' if window else 'Linear'}PackedParamsBase"
    graph = tenfuse.Graph.parse(f"""graph(%x : Float{shape}, %w : Float{weight}, %b : Float({weight[0]})):
        %qx = aten::quantize_per_tensor(%x, 0.05, 60, 13)
        %qw = aten::quantize_per_tensor(%w, 0.01, {zero_point}, 12)
        %p : {packed} = quantized::{plain}_prepack({arguments})
        %q = quantized::{kind}(%qx, %p, 0.07, 100)
        %y = aten::int_repr(%q)
        return (%y)""")
    # Eager's own kernels saturate on AVX2, so its floats say what is right.
    real = [
        torch.quantize_per_tensor(*each).dequantize().double()
        for each in [(x, 0.05, 60, torch.quint8), (w, 0.01, zero_point, torch.qint8)]
    ]
    steps = getattr(F, plain)(*real, b.double(), *window) / 0.07 + 100
    found = tenfuse.Compiled(graph)(x, w, b)
    assert (found - steps.clamp(100 if "relu" in kind else 0, 255)).abs().max() < 0.501


@pytest.mark.parametrize("freeze", [False, True])
def test_a_module_quantized_in_eager_mode_and_traced(freeze):
    stubs = torch.ao.quantization
    layers = nn.Conv2d(3, 16, 3, padding=1), nn.Flatten(2), nn.Conv1d(16, 8, 3), nn.Linear(34, 5)
    model, x = nn.Sequential(stubs.QuantStub(), *layers, stubs.DeQuantStub()).eval(), torch.randn(2, 3, 6, 6)
    model.qconfig = stubs.get_default_qconfig("x86")
    stubs.prepare(model, inplace=True)(x)
    traced = torch.jit.trace(stubs.convert(model, inplace=True), x)
    graph = tenfuse.Graph.from_torchscript(torch.jit.freeze(traced) if freeze else traced)
    fast = tenfuse.Compiled(graph.with_examples({graph.input_names[-1]: x}))
    assert runs_on_integers(fast)
    assert_close(fast(x), traced(x), atol=1.01 * model[4].scale, rtol=0)
