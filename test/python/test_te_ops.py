"""Ops that are written as tensor expressions, on every route."""

import pytest
import torch
from doors import module_of

import tenfuse
from tenfuse import te


def difference(x, scale):
    rows, columns = x.sizes
    te.require_le(2, columns, "a row needs two elements")
    return te.compute("difference", [rows, columns - 1], lambda i, j: (x[i, j + 1] - x[i, j]) * scale)


@te.op("test::fused")
def fused(x: te.Buffer, scale: float = 2.0):
    return difference(x, scale)


@te.op("test::scheduled")
def scheduled(x: te.Buffer, scale: float = 2.0):
    nest = te.LoopNest([difference(x, scale)])
    rows, columns = nest.loops()
    nest.vectorize(columns, 8)
    nest.parallelize(rows)
    return nest


def plain(x, scale=2.0):
    return x.diff() * scale


@te.op("test::many", results=2)
def many(
    parts: list[te.Buffer],
    bias: te.Buffer | None,
    shifts: list[int],
    step: int = 1,
    negate: bool = False,
    how: str = "sum",
):
    def term(i, r):
        value = sum(part[i, r] + shift for part, shift in zip(parts, shifts, strict=True)) * step
        return (-value if negate else value) + (0 if bias is None else bias[r])

    rows, columns = parts[0].sizes
    reducer = getattr(te.Reducer, how)(parts[0].dtype)
    return te.reduce("total", [rows], [columns], reducer, term), te.compute("terms", [rows, columns], term)


each_op = pytest.mark.parametrize("op", [fused, scheduled], ids=lambda op: op.__name__)
MODELS = {
    "alone": lambda op, x: op(x),
    "between": lambda op, x: op(x.sin(), scale=0.5).relu(),
    "on views": lambda op, x: op(x.t()).t()[:, :3] + op(x.reshape(-1, 3)).sum(),
    "twice": lambda op, x: (op(op(x)), op(x), x + 1),
    "on constants": lambda op, x: x[:2, :3] * op(torch.arange(8.0).view(2, 4) ** 2),
    "on a size from data": lambda op, x: op(x[x[:, 0] > 0]),
    "in a branch": lambda op, x: torch.cond(x.sum() > 0, lambda y: op(y), lambda y: op(-y, 3.0), (x,)),
}


@each_op
@pytest.mark.parametrize("name", MODELS)
def test_an_op_compiles_within_a_graph(op, name):
    model = module_of(lambda _, x: MODELS[name](op, x))
    fast = tenfuse.compile(model, (torch.randn(5, 21),), ({0: torch.export.Dim("rows", min=4)},))
    for x in (torch.randn(5, 21), torch.randn(12, 21)):
        torch.testing.assert_close(fast(x), MODELS[name](plain, x))


@each_op
def test_one_registration_serves_every_route(op, door, tmp_path):
    x = torch.randn(5, 21)
    model = module_of(lambda _, x: op(x.sin(), scale=0.5).relu())
    expected = plain(x.sin(), 0.5).relu()
    torch.testing.assert_close(model(x), expected)
    assert torch.equal(torch.from_numpy(op(x.numpy())), plain(x))
    fast = door(model, (x,))
    torch.testing.assert_close(fast(x), expected)
    fast.save(tmp_path / "model.tenfuse")
    assert torch.equal(tenfuse.load(tmp_path / "model.tenfuse")(x), fast(x))
    fast.graph.save_object(tmp_path / "model.o")


@pytest.mark.parametrize(("op", "kernels"), [(fused, 1), (scheduled, 3)])
def test_torch_compile_takes_the_op(op, kernels):
    def model(x):
        return op(-x).relu()

    report = tenfuse.explain(model, torch.randn(5, 21))
    assert not report.fallbacks and len(report.kernels) == kernels
    fast = torch.compile(model, backend="tenfuse", dynamic=True, fullgraph=True)
    for x in (torch.randn(5, 21), torch.randn(3, 8)):
        assert torch.equal(fast(x), plain(-x).relu())


def test_a_scheduled_op_copies_neither_its_input_nor_its_result():
    loops = tenfuse.compile(lambda x: scheduled(x.view(-1, 7)), torch.randn(5, 21)).graph.show()
    assert "kernel0(x" in loops and "output_0" in loops


def test_every_kind_of_parameter():
    def model(a, b):
        return many([a, b], None, [1, 2]), many([a], b[0], [a.shape[0]], 3, negate=True, how="maximum")

    a, b = torch.randn(2, 4, 5)
    first, second = a + b + 3, b[0] - (a + 4) * 3
    for run in (
        model,
        tenfuse.compile(model, (a, b)),
        torch.compile(model, backend="tenfuse", dynamic=True, fullgraph=True),
    ):
        torch.testing.assert_close(run(a, b), ((first.sum(1), first), (second.amax(1), second)))


@each_op
def test_a_requirement_names_the_op(op):
    message = f"test::{op.__name__}: a row needs two elements"
    with pytest.raises(tenfuse.Error, match=message):
        op(torch.randn(3, 1))
    graph = tenfuse.Graph.parse(f"graph(%x : Float(3, n)): %y = test::{op.__name__}(%x) return (%y)")
    with pytest.raises(tenfuse.Error, match=message):
        tenfuse.Compiled(graph)(torch.randn(3, 1))
    with pytest.raises(tenfuse.Error, match=rf"1:\d+: test::{op.__name__}: ValueError"):
        tenfuse.Compiled(tenfuse.Graph.parse(f"graph(%x : Float(3)): %y = test::{op.__name__}(%x) return (%y)"))


def test_registering_again_replaces_the_op():
    x = torch.ones(3)
    for factor in (2, 3):
        op = te.op("test::again")(lambda x: te.compute("y", x.sizes, lambda i: x[i] * factor))  # noqa: B023
        assert op(x)[0] == tenfuse.compile(lambda x: op(x), x)(x)[0] == factor  # noqa: B023
