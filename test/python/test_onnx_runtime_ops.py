"""Quantized ONNX models, and the ops of ONNX Runtime's own domain, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_models import agrees, floats, integers, model_of, one_op

MS = "com.microsoft."


def scales(*sizes):
    return np.asarray(np.abs(floats(1, *sizes)[0]) / 50 + 0.01, np.float32)


def unsigned(*sizes):
    return integers(np.uint8, 0, 256, *sizes)


def signed(*sizes):
    # Without VNNI, ONNX Runtime saturates on larger weights.
    return integers(np.int8, -64, 64, *sizes)


def check(folder, op, inputs, tolerance=1e-5, **attributes):
    model, arguments = one_op(op, inputs, **attributes)
    return agrees(model, folder, arguments, tolerance=tolerance)


X = floats(2, 5, 32)
SEEN = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
ANGLES = [np.cos(floats(16, 4)), np.sin(floats(16, 4))]
QKV = [floats(32, 96) / 5, floats(96)]


@pytest.mark.parametrize(
    "op, inputs, attributes",
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, floats(32)], {}),
        ("FastGelu", [X, floats(32)], {}),
        ("QuickGelu", [X], {}),
        ("FusedMatMul", [X, floats(2, 7, 32)], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [floats(5, 2, 32), floats(2, 5, 3)], {"transBatchA": 1, "transA": 1}),
        ("SkipLayerNormalization", [X, X * X, floats(32), floats(32), floats(32)], {"outputs": ["y", "", "", "sum"]}),
        ("SkipSimplifiedLayerNormalization", [X, X * X, floats(32), floats(32)], {"outputs": ["y", "", "", "sum"]}),
        (
            "EmbedLayerNormalization",
            [SEEN * 3, SEEN, floats(9, 32), floats(8, 32), floats(2, 32), floats(32), floats(32), SEEN],
            {"outputs": 3},
        ),
        (
            "QEmbedLayerNormalization",
            [
                SEEN * 3,
                SEEN,
                *[unsigned(9, 32) for _ in range(3)],
                unsigned(32),
                unsigned(32),
                SEEN,
                *scales(5),
                *unsigned(5),
            ],
            {"outputs": 2},
        ),
        ("Attention", [X, *QKV, SEEN], {"num_heads": 4}),
        ("Attention", [X, *QKV, np.int32([5, 3]), None, floats(1, 4, 5, 5)], {"num_heads": 4, "scale": 0.2}),
        ("Attention", [X, *QKV, None, floats(2, 2, 4, 3, 8)], {"num_heads": 4, "unidirectional": 1, "outputs": 2}),
        ("Attention", [X, *QKV], {"num_heads": 4, "qkv_hidden_sizes": [24, 24, 48]}),
        ("MultiHeadAttention", [X, X * X, -X, floats(96), SEEN], {"num_heads": 4}),
        ("MultiHeadAttention", [X, floats(2, 4, 7, 8), floats(2, 4, 7, 8), floats(96)], {"num_heads": 4}),
        (
            "MultiHeadAttention",
            [X, X * X, -X, None, None, None, floats(2, 4, 3, 8), floats(2, 4, 3, 8)],
            {"num_heads": 4, "unidirectional": 1, "outputs": 3},
        ),
        ("RotaryEmbedding", [X, np.array([3]), *ANGLES], {}),
        (
            "RotaryEmbedding",
            [X, integers("l", 0, 16, 2, 5), *ANGLES],
            {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 8},
        ),
    ],
)
def test_fused_layers(tmp_path, op, inputs, attributes):
    check(tmp_path, MS + op, inputs, **attributes)


@pytest.mark.parametrize("options", ["", ", do_rotary = 1, local_window_size = 3", ", softcap = 2.0"])
def test_group_query_attention_takes_a_prompt_and_then_tokens(tmp_path, options):
    model = model_of(
        f"""g (float[b, t, 64] q, float[b, t, 32] k, float[b, t, 32] v, float[b, 2, past, 16] old_k,
               float[b, 2, past, 16] old_v, int32[b] last, int32 total) => (y, new_k, new_v) {{
            y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{options}>(
                q, k, v, old_k, old_v, last, total, cos, sin)
        }}""",
        cos=np.cos(floats(16, 8)),
        sin=np.sin(floats(16, 8)),
    )

    def call(batch, count, past):
        fresh = [floats(batch, count, width) for width in (64, 32, 32)]
        old = [floats(batch, 2, past, 16) for _ in range(2)]
        return *fresh, *old, np.full(batch, past + count - 1, np.int32), np.int32(past + count)

    agrees(model, tmp_path, call(2, 5, 0), call(2, 1, 5), call(1, 3, 6))


@pytest.mark.parametrize(
    "op, inputs, attributes",
    [
        ("MatMulInteger", [unsigned(2, 5, 70), signed(70, 33), np.uint8(99)], {}),
        ("MatMulInteger", [unsigned(5, 70), unsigned(70, 33), np.uint8(99), unsigned(33)], {}),
        (
            "ConvInteger",
            [unsigned(1, 5, 7, 7), unsigned(6, 5, 3, 3), np.uint8(9), np.uint8(100)],
            {"pads": [1, 0, 1, 2]},
        ),
        (
            MS + "MatMulIntegerToFloat",
            [unsigned(5, 70), signed(70, 33), scales(), scales(33), np.uint8(7), None, floats(33)],
            {},
        ),
        (MS + "DynamicQuantizeMatMul", [floats(5, 70), signed(70, 33), scales(33), signed(33) // 8, floats(33)], {}),
        (MS + "QGemm", [unsigned(5, 70), scales(), np.uint8(7), signed(33, 70), scales(), np.int8(0)], {"transB": 1}),
        (
            MS + "QAttention",
            [unsigned(2, 5, 32), signed(32, 96), floats(96), scales() / 9, scales(), SEEN, np.uint8(128), np.int8(0)],
            {"num_heads": 4},
        ),
    ],
)
def test_products_of_bytes_run_on_the_integer_tiles(tmp_path, op, inputs, attributes):
    fast = check(tmp_path, op, inputs, 0 if op.endswith("Integer") else 1e-5, constants=1, **attributes)
    assert "tenfuse::integer_" in str(fast.graph)


def quantized(*sizes):
    return [unsigned(*sizes), scales(), np.uint8(120)]


RESULT = [np.float32(0.05), np.uint8(100)]


@pytest.mark.parametrize(
    "op, inputs, attributes",
    [
        *[
            (
                "QLinearConv",
                [
                    *quantized(1, 8, 6, 6),
                    signed(8, 8 // group, 3, 3),
                    scales(8) / 9,
                    np.zeros(8, np.int8),
                    *RESULT,
                    integers("i", -999, 999, 8),
                ],
                {"pads": [1] * 4, "group": group},
            )
            for group in (1, 8)
        ],
        (MS + "QLinearAdd", [*quantized(4, 9), *quantized(9), *RESULT], {}),
        (MS + "QLinearMul", [*quantized(4, 9), *quantized(9), *RESULT], {}),
        (MS + "QLinearConcat", [*RESULT, *quantized(4, 9), *quantized(2, 9)], {"axis": 0}),
        (MS + "QLinearSigmoid", [*quantized(4, 9), np.float32(1 / 256), np.uint8(0)], {}),
        (MS + "QLinearLeakyRelu", [*quantized(4, 9), *RESULT], {"alpha": 0.2}),
        (MS + "QLinearAveragePool", [*quantized(1, 2, 6, 6), *RESULT], {"kernel_shape": [3, 3]}),
        (MS + "QLinearGlobalAveragePool", [*quantized(1, 5, 5, 4), *RESULT], {"channels_last": 1}),
    ],
)
def test_bytes_in_and_out_are_within_one_step(tmp_path, op, inputs, attributes):
    check(tmp_path, op, inputs, tolerance=1 / 100, **attributes)


@pytest.mark.parametrize(
    "layer, x, weight, axis",
    [
        ("MatMul(a, w)", floats(3, 64), signed(64, 32), 1),
        ("Gemm(a, w, b)", floats(3, 64), signed(64, 32), 1),
        ("Gemm<transB = 1>(a, w)", floats(3, 64), signed(32, 64), 0),
        ("Gemm<transB = 1>(a, w, b)", floats(3, 64), signed(32, 64), 0),
        ("Conv(a, w, b)", floats(1, 8, 5, 5), signed(32, 8, 3, 3), 0),
    ],
)
def test_layers_between_quantize_and_dequantize_run_on_the_integer_tiles(tmp_path, layer, x, weight, axis):
    text = f"""g (float{list(x.shape)} x) => (y) <float step = {{0.03}}, uint8 zero = {{120}}> {{
        q = QuantizeLinear(x, step, zero)
        a = DequantizeLinear(q, step, zero)
        w = DequantizeLinear<axis = {axis}>(codes, steps)
        y = {layer}
    }}"""
    fast = agrees(model_of(text, codes=weight, steps=scales(32), b=floats(32)), tmp_path, (x,))
    assert "tenfuse::integer_" in str(fast.graph)


@pytest.mark.parametrize(
    "bits, block, depth, has_zero_points, level",
    [(4, 32, 96, False, 0), (4, 16, 72, True, 0), (8, 32, 64, True, 0), (4, 32, 96, True, 4), (4, 64, 160, False, 4)],
)
def test_matmul_n_bits(tmp_path, bits, block, depth, has_zero_points, level):
    blocks = -(-depth // block)
    zero_points = unsigned(40, -(-blocks * bits // 8)) if has_zero_points else None
    weight = [unsigned(40, blocks, block * bits // 8), scales(40, blocks) * np.sign(floats(40, blocks)), zero_points]
    options = {"K": depth, "N": 40, "bits": bits, "block_size": block, "accuracy_level": level, "constants": 1}
    # At level 4, both round the input to bytes.
    fast = check(
        tmp_path,
        MS + "MatMulNBits",
        [floats(2, 3, depth), *weight, None, floats(40)],
        1e-2 if level else 1e-5,
        **options,
    )
    assert ("tenfuse::from_blocks" in str(fast.graph)) == (level == 4)


@pytest.mark.parametrize("data_type", [onnx.TensorProto.INT4, onnx.TensorProto.UINT4, onnx.TensorProto.UINT8])
def test_weights_of_four_bits_are_gathered_and_dequantized(tmp_path, data_type):
    is_packed = data_type == onnx.TensorProto.UINT8
    whole = "Identity(steps)" if is_packed else "DequantizeLinear<block_size = 16>(codes, steps)"
    text = f"""g (int64[n] ids) => (rows, whole) {{
        rows = com.microsoft.GatherBlockQuantized<block_size = 16>(codes, ids, steps)
        whole = {whole}
    }}"""
    model = model_of(text, 21, steps=scales(5, 2))
    codes = {"dims": [5, 16 if is_packed else 32], "data_type": data_type, "raw_data": unsigned(80).tobytes()}
    model.graph.initializer.append(onnx.TensorProto(name="codes", **codes))
    agrees(model, tmp_path, (np.array([4, 0, -2]),))
