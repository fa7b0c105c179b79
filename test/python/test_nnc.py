"""IR text as NNC's users have it."""

import pytest
import torch

import tenfuse
from tenfuse import Graph

SYMBOLIC = """graph(%x : Float(SS(-2), SS(-3), requires_grad=0, device=cpu), %y : Float(SS(-3)),
      %SS_2 : int, %SS_3 : int):
  %z : Float(SS(-2), SS(-3), requires_grad=0, device=cpu) = aten::mul(%x, %y)
  %c : Float(SS(-4), SS(-3)) = aten::cat([%z, %x], 0)
  return (%c)"""


def test_a_shape_symbol_is_tied_to_its_int():
    fast = tenfuse.Compiled(Graph.parse(SYMBOLIC))
    for rows, columns in [(2, 3), (7, 1)]:
        x, y = torch.randn(rows, columns), torch.randn(columns)
        assert torch.equal(fast(x, y, rows, columns), torch.cat([x * y, x]))
    with pytest.raises(tenfuse.Error, match="SS_2"):
        fast(x, y, 8, 1)
    again = str(Graph.parse(SYMBOLIC))
    assert str(Graph.parse(again)) == again


def test_compilable_is_yes_or_no():
    assert Graph.parse("graph(%x : Float(2)): %y : Tensor = aten::neg(%x) return (%y)").is_compilable()
    assert not Graph.parse("graph(%x : Float(2)): %y : Tensor = aten::frobnicate(%x) return (%y)").is_compilable()
    assert not Graph.parse("graph(%x : Tensor): %y : Tensor = aten::neg(%x) return (%y)").is_compilable()


def after(passes, text, **examples):
    """The ops that the passes leave, which must give the same result."""
    before = Graph.parse(text)
    graph = before.run_passes(passes)
    results = [tenfuse.Compiled(each.with_examples(examples))(*examples.values()) for each in (before, graph)]
    torch.testing.assert_close(*results)
    return [line.split("aten::")[1].split("(")[0] for line in str(graph).splitlines() if "aten::" in line]


@pytest.mark.parametrize(
    ("type_of_c", "c", "ops"),
    [
        ("Float(*, *)", torch.ones(2, 4), ["addmm"]),
        ("Half(*)", torch.ones(4).half(), ["to", "addmm"]),
        ("Double(*)", torch.ones(4).double(), ["mm", "add"]),
        ("Float(*, *, *)", torch.ones(5, 2, 4), ["mm", "add"]),
    ],
)
def test_fuse_addmm_needs_only_ranks_and_dtypes(type_of_c, c, ops):
    text = f"""graph(%a : Float(*, *), %b : Float(*, *), %c : {type_of_c}):
      %p = aten::mm(%a, %b)
      %y = aten::add(%p, %c, 1)
      return (%y)"""
    assert after("fuse-addmm", text, a=torch.randn(2, 3), b=torch.randn(3, 4), c=c) == ops


def test_move_cat_after_use_needs_only_ranks_and_dtypes():
    text = """graph(%a : Half(*, *), %b : Float(*, *)):
      %c : Tensor = aten::cat([%a, %b], -1)
      %t : Tensor = aten::tanh(%c)
      %y : Tensor = aten::gt(%t, 0.5)
      return (%y)"""
    ops = after("move-cat-after-use", text, a=torch.randn(2, 3).half(), b=torch.randn(2, 4))
    assert ops == ["to", "tanh", "tanh", "gt", "gt", "cat"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int32], ids=str)
@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        *((f"_cast_{name}", (False,)) for name in ["Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double"]),
        *(("_autocast_to_reduced_precision", (True, cpu, 5, 15)) for cpu in (True, False)),
        *(("_autocast_to_full_precision", (True, cpu)) for cpu in (True, False)),
    ],
)
def test_script_casts(op, arguments, dtype):
    x = (torch.rand(5) * 100).to(dtype)
    graph = Graph.parse(f"graph(%x : Tensor): %y = aten::{op}(%x, {', '.join(map(str, arguments))}) return (%y)")
    torch.testing.assert_close(
        tenfuse.Compiled(graph.with_examples({"x": x}))(x), getattr(torch.ops.aten, op)(x, *arguments), rtol=0, atol=0
    )
