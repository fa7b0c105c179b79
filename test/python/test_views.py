"""Whether an op gives a view or a copy can depend on the value of a symbolic size."""

import itertools

import pytest
import torch
from ir_text import TIER

import tenfuse

# For each op: its arguments in IR text, after the operand, and the same call in eager.
COPIES = {
    "contiguous": ("contiguous", "", lambda y: y.contiguous()),
    "ravel": ("ravel", "", lambda y: y.ravel()),
    "flatten_front": ("flatten", ", 0, 1", lambda y: y.flatten(0, 1)),
    "flatten_back": ("flatten", ", 1, 2", lambda y: y.flatten(1, 2)),
    "reshape_rows": ("reshape", ", [2, -1]", lambda y: y.reshape(2, -1)),
    "reshape_pairs": ("reshape", ", [-1, 2]", lambda y: y.reshape(-1, 2)),
}


def compiled(*lines):
    return tenfuse.Compiled(tenfuse.Graph.parse("\n".join(["graph(%x : Float(a, b, 2)):", *lines])), tier=TIER)


def counting(a, b):
    return torch.arange(1.0, 1 + a * b * 2).reshape(a, b, 2)


@pytest.mark.parametrize("written", ["%y", "%copy"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
@pytest.mark.parametrize("name", COPIES)
def test_a_call_is_refused_only_where_eager_would_show_a_write_that_we_hide(name, order, written):
    op, arguments, eager = COPIES[name]
    fast = compiled(
        "%base = aten::mul(%x, 2)",
        f"%y = aten::permute(%base, {list(order)})",
        f"%copy = aten::{op}(%y{arguments})",
        f"%w = aten::neg_({written})",
        "return (%y, %copy)",
    )
    for a, b in itertools.product([1, 2, 3], repeat=2):
        x = counting(a, b)
        y = (x * 2).permute(order)
        copy = eager(y)
        (y if written == "%y" else copy).neg_()
        try:
            got = fast(x)
        except tenfuse.Error as error:
            got = error
        if isinstance(got, tenfuse.Error):
            assert f"aten::{op} gives a view" in str(got)
            assert copy.data_ptr() == y.data_ptr()
        else:
            torch.testing.assert_close(tuple(got), (y, copy))


def test_a_write_that_nothing_sees_through_the_view_is_taken():
    fast = compiled(
        "%base = aten::mul(%x, 2)",
        "%y = aten::transpose(%base, 0, 1)",
        "%copy = aten::contiguous(%y)",
        "%w = aten::neg_(%copy)",
        "%back = aten::transpose(%copy, 0, 1)",
        "%later = aten::contiguous(%back)",
        "return (%later)",
    )
    torch.testing.assert_close(fast(counting(1, 3)), counting(1, 3) * -2)


def test_a_write_reaches_an_input_only_if_each_copy_between_them_is_a_view():
    fast = compiled(
        "%y = aten::transpose(%x, 0, 1)",
        "%first = aten::contiguous(%y)",
        "%z = aten::transpose(%first, 1, 2)",
        "%second = aten::contiguous(%z)",
        "%w = aten::neg_(%second)",
        "return (%second)",
    )
    torch.testing.assert_close(fast(counting(3, 1)), -counting(3, 1).permute(1, 2, 0))
    assert fast(counting(1, 0)).shape == (0, 2, 1)
    with pytest.raises(tenfuse.Error, match="aten::contiguous gives a view"):
        fast(counting(1, 1))
