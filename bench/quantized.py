"""Times models that come quantized, on two threads and in interleaved rounds. It needs torchao, timm and onnxruntime.

python bench/quantized.py [weights] [resnet]
"""

import copy
import logging
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

import tenfuse

ROUNDS = 12


def compare(title: str, runs: Mapping[str, Callable[[], Any]]) -> None:
    """Prints each run's quickest call, and the first one's time over the last one's."""
    times = dict.fromkeys(runs, float("inf"))
    for _ in range(ROUNDS):
        for name, run in runs.items():
            # The last peer's workers stop spinning.
            time.sleep(0.03)
            for _ in range(4):
                start = time.perf_counter()
                run()
                times[name] = min(times[name], time.perf_counter() - start)
    first, *_, last = times.values()
    print(f"{title}: {', '.join(f'{name} {each * 1e3:.2f} ms' for name, each in times.items())}; {first / last:.2f}x")


def saved_megabytes(fast: tenfuse.Compiled) -> float:
    with tempfile.TemporaryDirectory() as folder:
        fast.save(path := Path(folder, "model.tenfuse"))
        return path.stat().st_size / 1e6


def weights() -> None:
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model, x = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(48))).eval(), torch.randn(1, 2048)
    small = copy.deepcopy(model)
    quantize_(small, Int8WeightOnlyConfig())
    plain, fast = (tenfuse.compile(each, (x,), tier="llvm") for each in (model, small))
    compare("torchao's int8 weights, one row", {"float32": lambda: plain(x), "int8": lambda: fast(x)})
    print(f"  weights: {saved_megabytes(plain):.0f} MB, {saved_megabytes(fast):.0f} MB")


def with_pt2e(model: torch.nn.Module, x: torch.Tensor) -> Any:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    prepared(x)
    return convert_pt2e(prepared)


def with_onnx_runtime(model: torch.nn.Module, x: torch.Tensor) -> Callable[[], Any]:
    """Unsigned activations, signed weights by channel and its own integer ops: its quickest form on x86."""
    import onnxruntime
    from onnxruntime import quantization

    class Examples(quantization.CalibrationDataReader):
        left = iter([{"x": x.numpy()}])

        def get_next(self) -> Any:
            return next(self.left, None)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        plain, small = Path(folder, "plain.onnx"), Path(folder, "small.onnx")
        torch.onnx.export(model, (x,), plain, input_names=["x"], verbose=False, external_data=False)
        quantization.quantize_static(
            plain,
            small,
            Examples(),
            quantization.QuantFormat.QOperator,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        session = onnxruntime.InferenceSession(small, options)
    return lambda: session.run(None, {"x": x.numpy()})


def resnet() -> None:
    import timm

    model, x = timm.create_model("resnet50.a1_in1k", pretrained=True).eval(), torch.randn(1, 3, 224, 224)
    theirs = with_onnx_runtime(model, x)
    plain, fast = (tenfuse.compile(each, (x,), tier="llvm") for each in (model, with_pt2e(model, x)))
    compare(
        "ResNet-50, static int8",
        {"ONNX Runtime": theirs, "tenfuse in float32": lambda: plain(x), "tenfuse": lambda: fast(x)},
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    torch.set_num_threads(2)
    for case in sys.argv[1:] or ["weights", "resnet"]:
        {"weights": weights, "resnet": resnet}[case]()
