"""ONNX files through every way in: their shapes, idioms, control flow and faults."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import agrees, floats, integers, load, model_of, one_op

import tenfuse

COMMAND = Path(tenfuse.__file__).with_name("tenfuse")

PAIR = """g (float[batch, 4] x, float[batch, 4] "mask:0") => (float[batch, 4] total, float[batch] "row/sums") {
    total = Add(x, "mask:0")
    axes = Constant<value_ints = [1]>()
    "row/sums" = ReduceSum<keepdims = 0>(total, axes)
}"""


def test_inputs_go_by_position_or_name_and_modules_keep_that(tmp_path):
    x, mask = floats(3, 4), floats(3, 4)
    fast = agrees(model_of(PAIR), tmp_path, (x, mask), (x[:0], mask[:0]))
    fast.save(tmp_path / "saved")
    for each in fast, tenfuse.load(tmp_path / "saved"), tenfuse.Module({"f": tmp_path / "model.onnx"}).f:
        np.testing.assert_array_equal(each(**{"mask:0": mask, "x": x})[0], x + mask)


def test_the_commands_keep_the_names(tmp_path):
    onnx.save(model_of(PAIR), tmp_path / "net.bin")
    x = floats(3, 4)
    np.savez(tmp_path / "in.npz", x=x, mask_0=x)
    for arguments in "run net.bin -i in.npz -o out.npz --check", "compile net.bin -o net.o":
        subprocess.run([COMMAND, *arguments.split()], cwd=tmp_path, check=True, capture_output=True)
    outputs = np.load(tmp_path / "out.npz")
    assert set(outputs) == {"total", "row/sums"}
    np.testing.assert_array_equal(outputs["total"], x + x)
    header = (tmp_path / "net.h").read_text()
    assert all(name in header for name in ("float* total", "float* row_sums", "float* mask_0", "int64_t batch"))


def test_quantize_rounds_the_weights(tmp_path):
    model = model_of("g (float[n, 256] x) => (y) { p = MatMul(x, w) y = Add(p, b) }", w=floats(256, 256), b=floats(256))
    x = floats(5, 256)
    exact, rounded = load(model, tmp_path)(x), load(model, tmp_path, quantize="int8")(x)
    assert 0 < np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize("flags", [np.ones((300, 300), bool), np.zeros((300, 300), bool), np.tri(300, dtype=bool)])
def test_a_stored_mask_of_one_flag_takes_no_memory(tmp_path, flags):
    model = model_of("g (bool[300] keys) => (y, z) { y = And(flags, keys) z = Identity(flags) }", flags=flags)
    agrees(model, tmp_path, (floats(300) > 0,)).save_object(tmp_path / "net.o")
    assert ((tmp_path / "net.o").stat().st_size < flags.nbytes) == (flags.all() or not flags.any())


def test_shapes_in_tensors_become_symbolic_sizes(tmp_path):
    model = model_of("""g (float[b, t, 6] x) => (y, counts)
        <int64[1] one = {1}, int64[1] two = {2}, int64[1] open = {-1}> {
        shape = Shape(x)
        t = Gather(shape, one)
        last = Sub(t, one)
        half = Div(t, two)
        front = Shape<end = 2>(x)
        split = Concat<axis = 0>(front, two, open)
        heads = Reshape(x, split)
        tail = Slice(heads, half, last, one)
        pads = Concat<axis = 0>(half, t)
        y = Pad(tail, pads, , one)
        counts = Concat<axis = 0>(shape, half)
    }""")
    fast = agrees(model, tmp_path, *[(floats(b, t, 6),) for b, t in ((2, 7), (1, 1), (3, 2))])
    assert "as_size" not in str(fast.graph)


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slices_clamp_as_in_onnx(tmp_path, step):
    text = "g (float[n] x, int64[1] start, int64[1] end) => (y) { y = Slice(x, start, end, axes, steps) }"
    bounds = [-(2**31), -9, -3, -1, 0, 2, 5, 9]
    calls = [(floats(n), [start], [end]) for n in (1, 5) for start in bounds for end in bounds]
    agrees(model_of(text, axes=[0], steps=[step]), tmp_path, *calls)


def test_arithmetic_on_sizes_rounds_toward_zero_and_wraps(tmp_path):
    model = model_of("""g (float[n] x) => (quotient, rest, wrapped, chosen)
        <int64 five = {5}, int64 two = {2}, int64 most = {9223372036854775807}> {
        n = Size(x)
        less = Sub(n, five)
        quotient = Div(less, two)
        rest = Mod(less, two)
        wrapped = Add(most, two)
        is_short = Less(n, five)
        chosen = Where(is_short, two, n)
    }""")
    agrees(model, tmp_path, *[(floats(n),) for n in (0, 2, 5, 8)], tolerance=0)


@pytest.mark.parametrize("rounding", ["Floor", "Ceil", "Identity"])
@pytest.mark.parametrize("scaling, by", [("Div", 3), ("Mul", 0.75)])
def test_sizes_that_pass_through_floats_stay_symbolic(tmp_path, rounding, scaling, by):
    model = model_of(f"""g (float[n] x) => (whole, y) <float four = {{4}}, float by = {{{by}}}> {{
        shape = Shape(x)
        real = Cast<to = 1>(shape)
        less = Sub(real, four)
        scaled = {scaling}(less, by)
        rounded = {rounding}(scaled)
        whole = Cast<to = 7>(rounded)
        pads = Concat<axis = 0>(shape, whole)
        y = Pad(x, pads)
    }}""")
    fast = agrees(model, tmp_path, *[(floats(n),) for n in range(2, 12)])
    assert "as_size" not in str(fast.graph)


def test_a_dynamic_size_that_the_weights_fix_is_checked(tmp_path):
    model = model_of("g (float[n, channels, h, w] x) => (y) { y = Conv(x, k) }", k=floats(4, 3, 3, 3))
    fast = agrees(model, tmp_path, (floats(2, 3, 5, 6),))
    with pytest.raises(tenfuse.Error, match=r"Conv 'y'.*channels must be 3"):
        fast(floats(2, 4, 5, 6))


def test_sizes_from_data(tmp_path):
    model = model_of("""g (float[n] x) => (y) <float zero = {0}, float one = {1}> {
        keep = Greater(x, zero)
        places = NonZero(keep)
        rows = Transpose(places)
        kept = GatherND(x, rows)
        most = ReduceMax<keepdims = 0>(x)
        steps = Range(zero, most, one)
        y = Concat<axis = 0>(kept, steps)
    }""")
    agrees(model, tmp_path, (floats(9) * 4,), (-np.ones(2, np.float32),))


@pytest.mark.parametrize(
    "op, inputs, attributes",
    [
        ("Softmax", [floats(2, 3, 4)], {"opset": 11}),
        ("Pad", [floats(2, 3, 4)], {"opset": 9, "pads": [0, 1, 2, 0, 0, -1], "value": 1.5}),
        ("Clip", [floats(9)], {"opset": 7, "min": -0.5}),
        ("Slice", [floats(5, 4)], {"opset": 9, "starts": [1, -3], "ends": [99, -1]}),
        ("Split", [floats(5, 4)], {"opset": 11, "outputs": 2, "split": [2, 3]}),
        ("TopK", [floats(5, 4)], {"opset": 9, "outputs": 2, "k": 2}),
        ("Upsample", [floats(1, 2, 3, 4)], {"opset": 7, "scales": [1.0, 1, 2, 1.5], "mode": "linear"}),
        ("Resize", [floats(1, 2, 7, 4), np.float32([1, 1, 0.6, 2])], {"opset": 10}),
        ("Resize", [floats(1, 2, 10, 4), None, np.float32([1, 1, 0.7, 3])], {}),
        ("Conv", [floats(1, 4, 7, 8), floats(6, 2, 2, 3)], {"group": 2, "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ("ConvTranspose", [floats(1, 4, 7), floats(4, 3, 5), floats(3)], {"strides": [2], "pads": [3, 1]}),
        (
            "MaxPool",
            [floats(2, 2, 7, 8)],
            {"outputs": 2, "kernel_shape": [3, 2], "strides": [2, 2], "pads": [0, 1, 2, 0]},
        ),
        (
            "AveragePool",
            [floats(1, 2, 8)],
            {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1},
        ),
        ("ScatterND", [floats(3, 2), np.array([[-1], [2]]), floats(2, 2)], {"reduction": "add"}),
    ],
)
def test_old_opsets_and_rare_windows(tmp_path, op, inputs, attributes):
    model, arguments = one_op(op, inputs, constants=1, **attributes)
    agrees(model, tmp_path, arguments)


@pytest.mark.parametrize(
    "op, gates, outputs, attributes",
    [
        ("LSTM", 4, 3, {"clip": 0.8}),
        ("GRU", 3, 2, {"linear_before_reset": 1}),
        ("RNN", 1, 2, {"activations": ["LeakyRelu", "Tanh"], "activation_alpha": [0.3]}),
    ],
)
def test_recurrent_layers_stop_at_each_sequences_end(tmp_path, op, gates, outputs, attributes):
    weights = [floats(2, gates * 5, 4), floats(2, gates * 5, 5), floats(2, gates * 10)]
    inputs = [floats(6, 3, 4), *weights, np.int32([6, 2, 4]), floats(2, 3, 5)]
    model, arguments = one_op(op, inputs, outputs, hidden_size=5, direction="bidirectional", **attributes)
    agrees(model, tmp_path, arguments)


BLOCK = """g (float[b, t, 16] x) => (y)
    <float two = {2}, float eps = {1e-5}, float root = {1.4142135}, float one = {1},
     float half = {0.5}, float zero = {0}> {
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)
    padded = Add(variance, eps)
    deviation = Sqrt(padded)
    unit = Div(centred, deviation)
    scaled = Mul(unit, gain)
    normal = Add(scaled, bias)
    product = MatMul(normal, weight)
    h = Add(bias, product)
    narrow = Div(h, root)
    erf = Erf(narrow)
    cdf = Add(erf, one)
    twice = Mul(h, cdf)
    q = Mul(twice, half)
    k = Transpose<perm = [0, 2, 1]>(normal)
    small_q = Mul(q, half)
    small_k = Mul(k, half)
    scores = MatMul(small_q, small_k)
    weights = Softmax<axis = 2>(scores)
    empty = IsNaN(weights)
    safe = Where(empty, zero, weights)
    y = MatMul(safe, x)
}"""


@pytest.mark.parametrize(
    "change, missing",
    [
        (("", ""), None),
        (("1.4142135", "1.42"), "aten::gelu"),
        (("[-1]>(x)", "[1]>(x)"), "aten::layer_norm"),
        (("two = {2}", "two = {4}"), "aten::layer_norm"),
    ],
)
def test_layers_in_small_ops_become_one_op_and_their_likes_do_not(tmp_path, change, missing):
    model = model_of(BLOCK.replace(*change), 13, gain=floats(16), bias=floats(16), weight=floats(16, 16) / 4)
    agrees(model, tmp_path, (floats(2, 5, 16),))
    shown = subprocess.check_output([COMMAND, "show", tmp_path / "model.onnx", "--stage", "graph"], text=True)
    for op in "aten::layer_norm", "aten::gelu", "aten::linear", "tenfuse::attention":
        assert (op in shown) == (op != missing)


@pytest.mark.parametrize("limit", ["most", '""'])
def test_a_loop_stacks_as_many_rows_as_it_takes_steps(tmp_path, limit):
    model = model_of(f"""g (float[2] x, int64 most, bool starts) => (last, rows)
        <float one = {{1}}, float two = {{2}}> {{
        last, rows = Loop({limit}, starts, x) <body = b (int64 i, bool go, float[2] old)
                                            => (bool more, float[2] new, float[2] row) {{
            new = Div(old, two)
            peak = ReduceMax<keepdims = 0>(new)
            more = Greater(peak, one)
            step = Cast<to = 1>(i)
            row = Add(old, step)
        }}>
    }}""")
    x = np.float32([40, 3])
    agrees(model, tmp_path, (x, 3, True), (x, 99, True), (x, 3, False))


def test_branches_see_outer_values_and_may_differ_in_size(tmp_path):
    model = model_of("""g (float[n] x, bool c) => (y) {
        y = If(c) <then_branch = a () => (float[?] z) { z = Concat<axis = 0>(x, x) },
                   else_branch = b () => (float[?] z) { z = Neg(x) }>
    }""")
    agrees(model, tmp_path, (floats(3), True), (floats(4), False))


def test_local_functions_take_attributes_and_defaults(tmp_path):
    model = model_of("""g (float[3] x) => (y) { h = local.Leak<slope = 0.5>(x) y = local.Leak(h) }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""")
    np.testing.assert_array_equal(load(model, tmp_path)(np.float32([-8, 0, 2])), [-1, 0, 2])


def test_random_ops_draw_from_the_state(tmp_path):
    fast = load(model_of("g (float[n] x) => (y) { y = RandomNormalLike<mean = 3.0, scale = 2.0>(x) }"), tmp_path)
    first, second = fast(floats(4000)), fast(floats(4000))
    assert abs(first.mean() - 3) < 0.15 and abs(first.std() - 2) < 0.15 and (first != second).all()
    fast.reset()
    np.testing.assert_array_equal(fast(floats(4000)), first)


def with_external_weight(folder, location):
    """The weight lies at an odd offset."""
    weight = floats(40, 40)
    model = model_of("g (float[40, 40] x) => (y) { y = Add(x, w) }", w=weight)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset=3, length=weight.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "net" / "data").mkdir(parents=True)
    for path in folder / "outside", folder / "net" / "data" / "weights":
        path.write_bytes(b"pad" + weight.tobytes())
    (folder / "net" / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "net" / "model.onnx", weight


@pytest.mark.parametrize("mmap", [False, True])
def test_external_data(tmp_path, mmap):
    path, weight = with_external_weight(tmp_path, "data/weights")
    np.testing.assert_array_equal(tenfuse.load(path, mmap=mmap)(weight), weight * 2)


def test_external_data_in_a_download_cache(tmp_path):
    path, weight = with_external_weight(tmp_path, "weights")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to(path)
    (tmp_path / "snapshot" / "weights").symlink_to(path.parent / "data" / "weights")
    np.testing.assert_array_equal(tenfuse.load(tmp_path / "snapshot" / "model.onnx")(weight), weight * 2)


@pytest.mark.parametrize(
    "location, why",
    [
        ("../outside", "under the model's folder"),
        ("{folder}/outside", "under the model's folder"),
        ("link", "leads out"),
        ("pipe", "not a regular file"),
        ("missing", "cannot be read"),
        ("short", "cut short"),
    ],
)
def test_external_data_that_is_refused(tmp_path, location, why):
    path, _ = with_external_weight(tmp_path, location.format(folder=tmp_path))
    path.with_name("link").symlink_to(tmp_path / "outside")
    path.with_name("short").write_bytes(b"four")
    os.mkfifo(path.with_name("pipe"))
    with pytest.raises(tenfuse.Error, match=why):
        tenfuse.load(path)


def test_all_that_is_lacking_is_listed_at_once(tmp_path):
    model = model_of("""g (float[2, 2] x, string[1] text) => (y) {
        [first] d = Det(x)
        [again] e = Det(x)
        [listing] s = SequenceConstruct(x)
        [casting] y = Cast<to = 12>(x)
    }""")
    with pytest.raises(tenfuse.Error) as error:
        load(model, tmp_path)
    assert str(error.value).splitlines()[1:] == [
        "input 'text': the dtype string",
        "Cast 'casting': the dtype uint32",
        "Det 'first': the op Det (2 uses)",
        "SequenceConstruct 'listing': the op SequenceConstruct",
    ]


@pytest.mark.parametrize(
    "body, why",
    [
        ("[act] y = Relu<slope = 2.0>(x)", "Relu 'act': the attribute 'slope' is not supported"),
        ("y = Relu(x, x)", r"input 1 \('x'\) is not supported"),
        ("y = Relu(z) z = Neg(x)", "'z' is no input, initializer or output of an earlier node"),
        ("y = ReduceSum(x, i)", r"ReduceSum 'y': input 1 \('i'\) must be a small constant"),
        ("y = MatMul(x, x)", "MatMul 'y'.*cannot be multiplied"),
        ("y = Gather(x, i)", "Gather 'y'.*out of range"),
    ],
)
def test_a_fault_names_its_node(tmp_path, body, why):
    with pytest.raises(tenfuse.Error, match=why):
        load(model_of(f"g (float[2, 3] x, int64[1] i) => (y) {{ {body} }}"), tmp_path)(
            floats(2, 3), integers("l", 7, 8, 1)
        )
