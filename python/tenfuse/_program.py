"""An `ExportedProgram` as a graph and its signature."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.utils._sympy.printers import PythonPrinter

from tenfuse import _core
from tenfuse._compiled import Signature
from tenfuse._core import Error
from tenfuse._fx import Identity, Reader
from tenfuse._tree import Constant, Leaf, Tree, from_spec, leaf_names

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_INPUTS = (*_WEIGHTS, InputKind.USER_INPUT)
_WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


def shape_env_of(program: ExportedProgram) -> Any:
    examples = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    return getattr(detect_fake_mode(examples), "shape_env", None)


class ProgramReader(Reader):
    """`examples` has what PyTorch recorded of each input but the state, and `state` the model's own buffers by key.

    `fixes_strides` is None where nothing watched the export.
    `takes_two_or_more` tells that the trace may not hold where a dynamic size is 0 or 1, though PyTorch has no guard.
    """

    def __init__(
        self,
        program: ExportedProgram,
        conditions: Iterable[Any],
        fixes_strides: bool | None,
        known: Mapping[Identity, _core.Tensor],
    ) -> None:
        super().__init__(guarded=False, known=known)
        self._program = program
        self._by_target: dict[str | None, Any] = {}
        self.examples: dict[str, Any] = {}
        stored: dict[str, Any] = program.constants | program.state_dict
        inputs = self._add_inputs(stored)
        shapes: Any = shape_env_of(program)
        # An export holds only the path that Python took for the example.
        self._assume([shapes.replace(guard.expr) for guard in shapes.guards] if shapes else [], shapes)
        guards = self.importer.assumption_count()
        self._assume(conditions, shapes)
        if fixes_strides:
            self.importer.assume_strides()
        elif fixes_strides is None:
            self.importer.assume_strides_of_written_inputs()
        self.add_nodes(program.graph.nodes)
        results, outputs = self._add_outputs()
        self.model = self.finish(outputs)
        self.takes_two_or_more = self.importer.assumption_count() > guards
        if others := [spec.kind.name for spec in program.graph_signature.input_specs if spec.kind not in _INPUTS]:
            raise Error(f"the program has an input of the kind {others[0]}; tenfuse takes tensors and numbers")
        call = program.module_call_graph[0].signature
        assert call
        arguments, result = from_spec(call.in_spec, iter(inputs)), from_spec(call.out_spec, iter(results))
        stored[_core.RANDOM_STATE] = torch.tensor([self.seed, 0])
        self.state = {key: stored[key].detach() for key in map(self.model.key_of, self.model.state)}
        self.model.output_names = [name.encode(errors="replace").decode() for name in leaf_names(result)]
        self.signature = Signature.of(arguments, list(call.forward_arg_names or []), result)

    def _add_inputs(self, stored: dict[str, Any]) -> list[Tree]:
        leaves: list[Tree] = []
        placeholders = self._program.graph.find_nodes(op="placeholder")
        specs = self._program.graph_signature.input_specs
        written = {spec.target for spec in self._program.graph_signature.output_specs}
        for node, spec in zip(placeholders, specs, strict=True):
            self._by_target[spec.target or node.name] = node
            if spec.kind in _WEIGHTS:
                if node.users or spec.target in written:
                    self.add_weight(node, str(spec.target), stored[str(spec.target)])
            elif spec.kind != InputKind.USER_INPUT:
                # The ops that take it, which we lack, say more.
                self.values[node] = None
            elif isinstance(spec.arg, ConstantArgument):
                self.values[node] = spec.arg.value
                leaves.append(Constant(spec.arg.value))
            else:
                self.add_input(node)
                self.examples[node.name] = node.meta["val"]
                leaves.append(Leaf())
        return leaves

    def _assume(self, conditions: Iterable[Any], shapes: Any) -> None:
        names: dict[Any, str] = {}
        for name, example in reversed(self.examples.items()):
            is_tensor = isinstance(example, torch.Tensor)
            sizes = (
                {f"{name}.size({axis})": n for axis, n in enumerate(example.shape)} if is_tensor else {name: example}
            )
            names |= {n.node.expr: text for text, n in sizes.items() if isinstance(n, torch.SymInt)}
        for condition in dict.fromkeys(conditions):
            if condition.free_symbols:
                self.importer.assume(self.formula(condition, shapes), _Wording(names).doprint(condition))

    def _add_outputs(self) -> tuple[list[Tree], list[Any]]:
        leaves: list[Tree] = []
        outputs = []
        values: Any = self._program.graph.output_node().args[0]
        for value, spec in zip(values, self._program.graph_signature.output_specs, strict=True):
            if spec.kind in _WRITES:
                self.importer.write_back(self.values[self._by_target[spec.target]], self.argument(value))
            elif spec.kind == OutputKind.TOKEN:
                continue
            elif spec.kind != OutputKind.USER_OUTPUT:
                raise Error(f"the program has an output of the kind {spec.kind.name}")
            elif isinstance(spec.arg, ConstantArgument):
                leaves.append(Constant(spec.arg.value))
            else:
                leaves.append(Leaf(is_number=not isinstance(spec.arg, TensorArgument)))
                outputs.append(value)
        return leaves, outputs


class _Wording(PythonPrinter):
    """Names each symbol as the user would write it."""

    def __init__(self, names: dict[Any, str]) -> None:
        super().__init__()
        self._names = names

    def _print_Symbol(self, symbol: Any) -> str:
        return self._names.get(symbol, symbol.name)
