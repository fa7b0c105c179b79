"""`tenfuse.explain`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tenfuse._backend import compile_graph
from tenfuse._region import Options, Region
from tenfuse._report import Fallback, Kernel, QuantizedWeight, Report, median_kernels


def explain_model(model: Callable[..., Any], inputs: tuple[Any, ...], freeze: bool, quantize: str | None) -> Report:
    graphs: list[torch.fx.GraphModule] = []
    kernels: list[Kernel] = []
    fallbacks: list[Fallback] = []
    quantized: list[QuantizedWeight] = []
    options = Options(freeze=freeze, tier="llvm", quantize=quantize)
    keys = {id(each): key for key, each in model.named_parameters()} if isinstance(model, torch.nn.Module) else {}

    def timed(region: Region, call: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            kernels.extend(median_kernels(lambda: region.variant(args)._profile(args)))
            names = {node.name: keys.get(id(each), node.name) for node, each in zip(region.inputs, args, strict=True)}
            for name, form, sizes in region.variant(args).quantized:
                quantized.append(
                    QuantizedWeight("+".join(names.get(each, each) for each in name.split("+")), form, tuple(sizes))
                )
            return call(*args)

        return run

    def backend(module: torch.fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        graphs.append(module)
        return compile_graph(module, examples, options, fallbacks.extend, timed)

    # Each explanation is a new back end to Dynamo, which would soon stop compiling the same function for them.
    unlimited = torch._dynamo.config.patch(recompile_limit=2**31, accumulated_recompile_limit=2**31)
    with torch.no_grad(), unlimited:
        torch.compile(model, backend=backend, dynamic=False)(*inputs)
    return Report(len(graphs), tuple(kernels), tuple(fallbacks), tuple(dict.fromkeys(quantized)))
