"""The ONNX project's own tests of each op, from its package."""

import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx_models import load

import tenfuse

# A refusal that starts otherwise is of a form of an op that we have.
LACKING = "the model uses what tenfuse lacks"
REFUSED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_loop11",
    "test_roialign_mode_max",
}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def is_comparable(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    is_random = "training_dropout" in case.name or re.search("Random|Bernoulli", str(case.model.graph.node))
    if is_random or not all(port.type.HasField("tensor_type") for port in ports):
        return False
    return all(as_array(each).dtype.type.__module__ == "numpy" for part in case.data_sets[0] for each in part)


def check(case, folder, free):
    """The inputs after the first `free` become constants."""
    inputs, expected = ([as_array(each) for each in part] for part in case.data_sets[0])
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, values in zip(model.graph.input[free:], inputs[free:], strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, port.name))
    results = load(model, folder, tier="asmjit")(*inputs[:free])
    for got, want in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, case.name, strict=True)
            continue
        rounding = (1e-3 if want.dtype == np.float16 else 1e-5) * float(np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(got, want, case.rtol, max(case.atol, rounding), err_msg=case.name, strict=True)


def test_every_node_test_passes_or_is_refused(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if is_comparable(case)]
    refused = {}
    for case in cases:
        try:
            check(case, tmp_path, len(case.model.graph.input))
        except tenfuse.Error:
            try:
                check(case, tmp_path, 1)
            except tenfuse.Error as error:
                refused[case.name] = str(error)
    assert {name for name, why in refused.items() if LACKING not in why} == REFUSED
    assert len(cases) - len(refused) >= 1827
