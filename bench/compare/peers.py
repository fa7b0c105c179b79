"""Each way of running a workload, as a function of no arguments."""

import copy
import functools
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor import cpu_vec_isa
from workloads import Workload

Runner = Callable[[], Any]


class Wrapped(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)


def as_module(work: Workload) -> torch.nn.Module:
    return work.function if isinstance(work.function, torch.nn.Module) else Wrapped(work.function)


def bind(function: Callable[..., Any], work: Workload) -> Runner:
    inputs = work.inputs
    return lambda: function(*inputs)


def own_copy(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo keeps its compiled forms on the code object, where two back ends would pay for each other's guards."""
    if not isinstance(function, types.FunctionType):
        return function
    return types.FunctionType(function.__code__.replace(), function.__globals__, closure=function.__closure__)


def eager(work: Workload) -> Runner:
    return bind(work.function, work)


def inductor(work: Workload) -> Runner:
    if not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor would emit scalar code here; with conda's PyTorch, preload libsleef.so")
    with torch._inductor.config.patch(freezing=work.is_model):
        run = bind(torch.compile(own_copy(work.function), fullgraph=True, dynamic=False), work)
        run()
    return run


def xla(work: Workload) -> Runner:
    import jax

    function, arrays = jax.jit(work.function), [jax.numpy.asarray(x.numpy()) for x in work.inputs]
    return lambda: function(*arrays).block_until_ready()


@functools.lru_cache(1)
def as_onnx(work: Workload) -> Any:
    return torch.onnx.export(as_module(work), work.inputs, verbose=False).model_proto  # type: ignore[union-attr]


def onnx_runtime(work: Workload, model: bytes | None = None) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Its workers would otherwise keep spinning through the next peer's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model or as_onnx(work).SerializeToString(), options)
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), work.inputs, strict=True)}
    return lambda: session.run(None, feed)


def onnx_runtime_int8(work: Workload) -> Runner:
    """Like ours, its dynamic form needs no calibration. Its convolutions are slower than in float, and stay so."""
    from onnxruntime.quantization import quantize_dynamic

    model = copy.deepcopy(as_onnx(work))
    model.graph.ClearField("value_info")
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(model, path := Path(folder, "int8.onnx"), ["MatMul", "Gemm", "LSTM"])
        return onnx_runtime(work, path.read_bytes())


def openvino(work: Workload) -> Runner:
    # Without this module it sends no report of its use.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    from openvino import Core

    core = Core()
    core.set_property("CPU", {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_HYPER_THREADING": True})
    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(
        core.read_model(as_onnx(work).SerializeToString()), "CPU", hints
    ).create_infer_request()
    arrays = [x.numpy() for x in work.inputs]
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()


def tenfuse_compile(work: Workload, quantize: str | None = None) -> Runner:
    import tenfuse

    return bind(tenfuse.compile(work.function, work.inputs, tier="llvm", quantize=quantize), work)


def tenfuse_backend(work: Workload) -> Runner:
    options: dict[str, Any] = {"strict": True, "freeze": work.is_model, "tier": "llvm"}
    compiled = torch.compile(own_copy(work.function), backend="tenfuse", fullgraph=True, dynamic=False, options=options)
    return bind(compiled, work)


def memory_ceiling(work: Workload) -> Runner:
    """A copy of as many bytes as the workload reads and writes, between buffers that are already mapped."""
    outputs = torch.utils._pytree.tree_leaves(work.function(*work.inputs))
    read, written = (sum(x.nbytes for x in tensors) // 4 for tensors in (work.inputs, outputs))
    source, target = torch.ones(max(read, written)), torch.ones(written)

    def move() -> None:
        target.copy_(source[:written])
        source[written:].sum()

    return move


PEERS: dict[str, Callable[[Workload], Runner]] = {
    "eager": eager,
    "Inductor": inductor,
    "XLA": xla,
    "ONNX Runtime": onnx_runtime,
    "ONNX Runtime int8": onnx_runtime_int8,
    "OpenVINO": openvino,
    "tenfuse": tenfuse_compile,
    "tenfuse int8": functools.partial(tenfuse_compile, quantize="int8"),
    "tenfuse backend": tenfuse_backend,
    "moving the bytes": memory_ceiling,
}


def peers_for(work: Workload) -> list[str]:
    if work.is_model:
        # Dynamo leaves recurrent layers to eager.
        is_recurrent = any(isinstance(each, torch.nn.RNNBase) for each in as_module(work).modules())
        runtimes = ["ONNX Runtime", "ONNX Runtime int8", "OpenVINO"]
        return ["eager", *["Inductor"] * (not is_recurrent), *runtimes, "tenfuse", "tenfuse int8"]
    others = ["XLA"] * work.runs_on_xla + ["moving the bytes"] * (work.group == "large")
    return ["eager", "Inductor", "tenfuse", "tenfuse backend", *others]
