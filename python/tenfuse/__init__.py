"""Fuses PyTorch graphs and compiles them for CPUs.

`torch.compile(model, backend="tenfuse")` needs no import. Only `compile` and `explain` here need PyTorch.
"""

from collections.abc import Callable, Mapping
from typing import Any

from tenfuse._compiled import Compiled
from tenfuse._core import Error, Graph, __version__, check_quantize, check_threads
from tenfuse._module import Module, compile_exported, load
from tenfuse._report import Fallback, Kernel, QuantizedWeight, Report
from tenfuse._versions import using_pytorch

__all__ = [
    "Compiled",
    "Error",
    "Fallback",
    "Graph",
    "Kernel",
    "Module",
    "QuantizedWeight",
    "Report",
    "__version__",
    "compile",
    "explain",
    "load",
]


def compile(
    model: Any,
    example_inputs: Any = ...,
    dynamic_shapes: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    tier: str = "tiered",
    exact: bool = False,
    quantize: str | None = None,
    threads: int | None = None,
) -> Compiled:
    """Compiles a whole module or function, with a copy of its weights as constants.

    `dynamic_shapes` is as for `torch.export.export`. An `ExportedProgram` needs no examples. `quantize` is "int8" or
    "int4". `threads` is the most that a call uses. Raises `Error` if any op cannot be compiled.
    """
    check_quantize(quantize)
    check_threads(threads)
    if type(model).__name__ == "ExportedProgram":
        if dynamic_shapes is not None:
            raise TypeError("an ExportedProgram has its dynamic shapes already")
        compiled = compile_exported(model, tier, exact, quantize)
    elif example_inputs is ... and not example_kwargs:
        raise TypeError("tenfuse.compile needs example inputs, unless it is given an ExportedProgram")
    else:
        args = () if example_inputs is ... else _as_tuple(example_inputs)
        with using_pytorch():
            from tenfuse._export import compile_model

            compiled = compile_model(model, args, dict(example_kwargs or {}), dynamic_shapes, tier, exact, quantize)
    compiled.threads = threads
    return compiled


def explain(model: Callable[..., Any], inputs: Any, *, freeze: bool = False, quantize: str | None = None) -> Report:
    """Runs `model` once through the `torch.compile` back end, with no gradients, and tells what became of its ops."""
    with using_pytorch():
        from tenfuse._explain import explain_model

        return explain_model(model, _as_tuple(inputs), freeze, quantize)


def _as_tuple(inputs: Any) -> tuple[Any, ...]:
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
