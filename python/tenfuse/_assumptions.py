"""What an export assumed of its inputs' sizes, as assertions.

It holds only the path that Python took for the example, so a call with sizes that lead elsewhere must fail.
"""

import functools
import warnings
from typing import Any

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.utils._sympy.printers import PythonPrinter

from tenfuse._core import Error
from tenfuse._fx import Importer

# The op for each of SymPy's functions. One with several operands takes them two at a time.
_OPS = {
    name: kind
    for kind, names in {
        "aten::__and__": "And",
        "aten::__or__": "Or",
        "aten::__not__": "Not",
        "aten::eq": "Equality",
        "aten::ne": "Unequality",
        "aten::lt": "StrictLessThan",
        "aten::le": "LessThan",
        "aten::gt": "StrictGreaterThan",
        "aten::ge": "GreaterThan",
        "aten::add": "Add",
        "aten::mul": "Mul",
        "aten::div": "IntTrueDiv FloatTrueDiv",
        "aten::floordiv": "FloorDiv CleanDiv",
        "aten::remainder": "Mod PythonMod",
        "aten::pow": "Pow PowByNatural FloatPow",
        "aten::sqrt": "OpaqueUnaryFn_sqrt",
        "aten::floor": "FloorToInt floor",
        "aten::ceil": "CeilToInt ceiling",
        "aten::Int": "TruncToInt",
        "aten::Float": "ToFloat",
        "prim::abs": "Abs",
        "prim::min": "Min",
        "prim::max": "Max",
    }.items()
    for name in names.split()
}


def add_assumptions(importer: Importer, program: ExportedProgram) -> None:
    examples = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    shapes = getattr(detect_fake_mode(list(examples.values())), "shape_env", None)
    if shapes is None:
        return
    names = _symbol_names(examples)
    for guard in shapes.guards:
        condition = shapes.replace(guard.expr)
        # Any other symbol is a stride or an offset, on which no value depends.
        if not condition.free_symbols or not condition.free_symbols <= names.keys():
            continue
        text = PythonPrinter().doprint(condition.xreplace(names))
        try:
            holds = _value_of(condition, importer, shapes)
        except Error as error:
            warnings.warn(f"the export assumed {text}, which calls do not check: {error}", stacklevel=5)
            continue
        fault = f"the export assumed {text}; compile it with an example of these sizes"
        importer.builder.op("aten::_assert_scalar", [holds, fault], 0)


def _symbol_names(examples: dict[str, Any]) -> dict[Any, Any]:
    """Each symbol of the inputs, and one that is named as the user would write it, where a size is that symbol."""
    names: dict[Any, Any] = {}
    for name, example in examples.items():
        is_tensor = isinstance(example, torch.Tensor)
        sizes = {f"{name}.size({axis})": n for axis, n in enumerate(example.shape)} if is_tensor else {name: example}
        for spelling, size in sizes.items():
            if isinstance(size, torch.SymInt):
                names = {symbol: symbol for symbol in size.node.expr.free_symbols} | names
                if size.node.expr.is_Symbol:
                    names[size.node.expr] = sympy.Symbol(spelling, integer=True)
    return names


def _value_of(expression: Any, importer: Importer, shapes: Any) -> Any:
    if expression.is_Symbol or expression.is_Integer:
        return importer.sizes.of_expression(expression, shapes)
    if expression.is_Number:
        return float(expression)
    kind = _OPS.get(type(expression).__name__)
    if kind is None:
        raise Error(f"tenfuse lacks the function {type(expression).__name__}")
    first, *others = (_value_of(each, importer, shapes) for each in expression.args)
    if not others:
        return importer.builder.op(kind, [first], 1)[0]
    return functools.reduce(lambda a, b: importer.builder.op(kind, [a, b], 1)[0], others, first)
