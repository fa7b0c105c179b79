"""Branches and loops whose course only the call can tell."""

import pytest
import torch
from doors import agrees, as_exported, module_of, whole_backend
from torch import nn, randn, tensor
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.export import Dim

import tenfuse

BOTH_WAYS = [(tensor(flag), randn(5, 3)) for flag in (True, False)]


def choose(flag, x):
    return torch.cond(flag, lambda x: x.sin() @ x.T, lambda x: (x @ x.T).relu(), (x * 2,)) + x.sum()


def choose_twice(flag, x):
    def inner(x):
        return torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x.cumsum(0), (x,))

    return torch.cond(flag, inner, lambda x: inner(-x), (x,))


def halve(flag, x):
    steps, x = torch.while_loop(lambda i, x: x.abs().max() > 0.1, lambda i, x: (i + 1, x / 2), (tensor(0), x * flag))
    return steps, x


def swap(flag, x):
    def step(i, a, b):
        return i + 1, torch.cond(flag, lambda b: b.clone(), lambda b: b.flip(0), (b,)), a + b

    return torch.while_loop(lambda i, a, b: i < 7, step, (tensor(0), x, x * x))


def decay(flag, x):
    return scan(lambda total, row: (total * 0.5 + row, (total * row).sum()), torch.ones(3) * flag, x)


def each_row(flag, x):
    return map_rows(lambda row, all_rows: (all_rows @ row).softmax(0), x, x + flag)


PROGRAMS = pytest.mark.parametrize("program", [choose, choose_twice, halve, swap, decay, each_row])


@PROGRAMS
def test_exports(door, program):
    agrees(door, program, *BOTH_WAYS)


@PROGRAMS
def test_under_torch_compile(program):
    agrees(whole_backend, program, *BOTH_WAYS)


@PROGRAMS
def test_symbolic_sizes_and_the_text_of_the_graph(program):
    calls = [*BOTH_WAYS, (tensor(True), randn(9, 3))]
    fast = agrees(tenfuse.compile, program, *calls, shapes=(None, {0: Dim.DYNAMIC}))
    again = tenfuse.Compiled(tenfuse.Graph.parse(str(fast.graph.run_passes())), tier="interp")
    torch.testing.assert_close(
        torch.utils._pytree.tree_leaves(again(*calls[2])),
        torch.utils._pytree.tree_leaves(fast(*calls[2])),
        rtol=0,
        atol=0,
    )


def test_branches_may_differ_in_size(door):
    def either(flag, x):
        rows = torch.cond(flag, lambda x: x[:2].clone(), lambda x: x[x[:, 0] > 0].repeat(2, 1), (x,))
        return rows, rows.sum(0)

    agrees(door, either, *BOTH_WAYS)


@as_exported
def test_only_the_branch_taken_writes_or_fails(door):
    def guarded(at, x):
        return torch.cond(at < 5, lambda at, x: x.mul_(2).index_select(0, at), lambda at, x: x[:1] + 0, (at, x)) + x

    with torch.no_grad():
        fast = agrees(door, guarded, (tensor([4]), randn(5)), (tensor([50]), randn(5)))
    with pytest.raises(tenfuse.Error, match="out of range"):
        fast(tensor([-9]), randn(5))


def test_a_scan_over_stacked_layers_packs_them_once():
    def layers(model, x):
        return scan(lambda x, weight: ((x @ weight).tanh(), x.sum()), x, model.weights)

    fast = agrees(
        tenfuse.compile, module_of(layers, weights=randn(4, 32, 32) / 6), (randn(7, 32),), atol=1e-4, rtol=1e-4
    )
    assert "setup:" in fast.graph.show("loops")


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_code_does_not_grow_with_the_length(kind):
    layer = kind(5, 20, 2, bidirectional=True).eval()
    short, long = (agrees(tenfuse.compile, layer, (randn(length, 2, 5),), atol=1e-4, rtol=1e-4) for length in (30, 90))
    assert short.graph.show("loops").count("kernel") <= long.graph.show("loops").count("kernel") < 80


@pytest.mark.parametrize("bias", [True, False])
def test_an_lstm_under_torch_compile(bias):
    layer = nn.LSTM(4, 3, 2, bias, batch_first=True, bidirectional=True).eval()
    with torch._dynamo.config.patch(allow_rnn=True):
        agrees(whole_backend, layer, (randn(2, 5, 4),))


@pytest.mark.parametrize(
    "control",
    [
        "%some : bool = aten::gt(%k, 0)\n%y : Tensor = prim::If(%some)\nblock0():\n{}\n-> (%bad)\nblock1():\n-> (%x)",
        "%go : bool = prim::Constant[value=1]()\n%y : Tensor = prim::Loop(%k, %go, %x)\n"
        "block0(%i : int, %old : Tensor):\n{}\n-> (%go, %bad)",
    ],
    ids=["branch", "loop"],
)
def test_a_bad_constant_index_fails_only_where_it_runs(control):
    lookup = "%bad : Tensor = aten::index_select(%x, 0, %index)"
    index = "%index : Long(2) = prim::Constant[value={0, 7}]()"
    text = f"graph(%x : Float(2), %k : int):\n{index}\n{control.format(lookup)}\nreturn (%y)"
    fast, x = tenfuse.Compiled(tenfuse.Graph.parse(text)), randn(2)
    assert torch.equal(fast(x, 0), x)
    with pytest.raises(tenfuse.Error, match="out of range"):
        fast(x, 1)


def test_a_recurrent_layer_takes_any_length():
    text = """graph(%x : Float(n, 1, 3), %h : Float(1, 1, 4), %w : Float(12, 3), %u : Float(12, 4)):
      %y : Tensor, %last : Tensor = aten::gru(%x, %h, [%w, %u], False, 1, 0.0, False, False, False)
      return (%y, %last)"""
    fast, layer = tenfuse.Compiled(tenfuse.Graph.parse(text)), nn.GRU(3, 4, bias=False).requires_grad_(False)
    for length in 1, 2, 50:
        x, h = randn(length, 1, 3), randn(1, 1, 4)
        torch.testing.assert_close(fast(x, h, *layer.parameters()), layer(x, h))


def branching_script(x: torch.Tensor, limit: int):
    total, count = torch.zeros_like(x), 0
    while bool(total.sum() < 10) and count < limit:
        if bool(x[count % 4] > 0.5):
            total += x
        else:
            total[count % 4] = total.max() + 1
        count += 1
    return total, x[:count]


def breaking_script(x: torch.Tensor, limit: int):
    if limit < 0:
        raise ValueError("the limit is negative")
    for i in range(limit):
        x = x * 1.5 + i
        if bool(x.max() > 20):
            break
    return x, x.sum()


def returning_script(x: torch.Tensor, limit: int):
    for i in range(x.size(0)):
        if float(x[i]) * limit > 3:
            return x[i] * i, x
    return x.sum(), -x


def scripted(function):
    source = str(torch.jit.script(function).inlined_graph)
    return tenfuse.Compiled(tenfuse.Graph.parse(source).with_examples({"x": torch.rand(4)}))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("function", [branching_script, breaking_script, returning_script])
def test_scripts(function):
    fast = scripted(function)
    for limit in 0, 1, 3, 5, 100:
        x = torch.rand(4)
        torch.testing.assert_close(fast(x, limit), function(x, limit))


def growing_script(x: torch.Tensor, limit: int):
    for _ in range(limit):
        x = torch.cat([x, x])
    return x


def sharing_script(x: torch.Tensor, limit: int):
    either = x if limit > 0 else x * 2
    either += 1
    return x


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_what_a_script_is_refused_for():
    with pytest.raises(tenfuse.Error, match="raises an exception: the limit is negative"):
        scripted(breaking_script)(torch.rand(4), -1)
    with pytest.raises(tenfuse.Error, match="must keep its type and sizes"):
        scripted(growing_script)
    with pytest.raises(tenfuse.Error, match="may or may not share"):
        scripted(sharing_script)
