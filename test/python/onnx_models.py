"""Small ONNX models, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import tenfuse

RANDOM = np.random.default_rng(0)


def floats(*sizes):
    return RANDOM.standard_normal(sizes).astype(np.float32)


def integers(dtype, low, high, *sizes):
    return RANDOM.integers(low, high, sizes).astype(dtype)


def model_of(text, opset=18, **weights):
    """From ONNX's own text syntax."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>\n'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def one_op(op, inputs, outputs=1, opset=18, constants=None, **attributes):
    """A model of one node, and its arguments. The inputs from position `constants` on are weights."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    results = [f"y{k}" for k in range(outputs)] if isinstance(outputs, int) else outputs
    domain, _, kind = op.rpartition(".")
    given = [(k, name, np.asarray(x)) for k, (name, x) in enumerate(zip(names, inputs, strict=True)) if name]
    free = {name: x for k, name, x in given if constants is None or k < constants}
    model = model_of("g () => () {}", opset, **{name: x for _, name, x in given if name not in free})
    model.graph.node.append(onnx.helper.make_node(kind, names, results, domain=domain, **attributes))
    for name, x in free.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, x.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results if name)
    return model, tuple(free.values())


def load(model, folder, **options):
    onnx.save(model, path := folder / "model.onnx")
    return tenfuse.load(path, **options)


def agrees(model, folder, *calls, tolerance=1e-5):
    """Each call's results are ONNX Runtime's, within `tolerance` of the largest."""
    fast = load(model, folder)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for call in calls:
        feed = {port.name: np.asarray(x) for port, x in zip(session.get_inputs(), call, strict=True)}
        results = fast(*feed.values())
        for got, want in zip(
            results if isinstance(results, tuple) else [results], session.run(None, feed), strict=True
        ):
            scale = float(np.abs(want.astype(np.float64)).max(initial=0))
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, strict=True)
    return fast
