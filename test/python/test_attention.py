"""Masks that hide blocks, and attention that is written out."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.testing import assert_close

import tenfuse

LEAST = torch.finfo(torch.float32).min


def masks(queries, keys):
    rows, columns = torch.arange(queries)[:, None], torch.arange(keys)
    window = (columns <= rows + 300) & (columns > rows + 150)
    scattered = torch.rand(2, 1, queries, keys) < 0.002
    padding = (columns < torch.tensor([20, 400]).view(2, 1, 1, 1)).contiguous()
    return [window, scattered, padding, rows % 3 > 0]


@pytest.mark.parametrize("hidden", [None, -math.inf, LEAST, -1e4])
def test_hidden_blocks_change_no_result(hidden):
    keys, values = torch.randn(2, 2, 3, 530, 16)
    for kind in range(4):
        fast = None
        for queries in (70, 1, 3, 33):
            mask = masks(queries, 530)[kind]
            mask = mask if hidden is None else torch.randn(mask.shape).where(mask, hidden)
            inputs = torch.randn(2, 3, queries, 16), keys, values, mask
            shapes = {2: Dim.DYNAMIC}, None, None, None if kind == 2 else {mask.dim() - 2: Dim.DYNAMIC}
            fast = fast or tenfuse.compile(
                lambda q, k, v, m: F.scaled_dot_product_attention(q, k, v, m), inputs, shapes
            )
            # Beside 10,000, a score has three decimals.
            tolerance = {"atol": 1e-3, "rtol": 1e-3} if hidden == -1e4 else {}
            assert_close(fast(*inputs), F.scaled_dot_product_attention(*inputs), **tolerance)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("hidden", [None, -math.inf, LEAST])
def test_hidden_blocks_are_not_read(queries, hidden):
    query, cache = torch.randn(1, 2, queries, 16), torch.randn(1, 2, 1000, 16)

    def attend(query, cache, filled):
        mask = torch.arange(1000) < filled + torch.arange(queries)[:, None]
        return F.scaled_dot_product_attention(
            query, cache, cache, mask if hidden is None else torch.where(mask, 0, hidden)
        )

    filled = torch.tensor(150)
    expected = attend(query, cache, filled)
    cache[:, :, 264:] = math.nan
    assert_close(tenfuse.compile(attend, (query, cache, filled))(query, cache, filled), expected)


WRITTEN_OUT = {
    "added": lambda s, m: (s * 0.25 + torch.where(m, 0, LEAST)).softmax(-1),
    "mask first": lambda s, m: (torch.where(m, 0.5, -math.inf) + s / 4).softmax(-1),
    "filled": lambda s, m: (s / 4).masked_fill(~m, -math.inf).softmax(-1),
    "filled with a number": lambda s, m: (0.25 * s).masked_fill(~m, -1e9).softmax(3),
    "chosen and added": lambda s, m: (torch.where(m, s / 4, LEAST) + m[0].float()).softmax(-1),
    "no mask": lambda s, m: F.dropout((s / 4).softmax(-1, torch.float32), 0.1, False),
}
LEFT_ALONE = {
    "scaled after the mask": lambda s, m: ((s + m) * 0.25).softmax(-1),
    "along the queries": lambda s, m: s.softmax(-2),
    "filled within reach": lambda s, m: (s.masked_fill(~m, -1.0) - 2 * m).softmax(-1),
}


@pytest.mark.parametrize("name", [*WRITTEN_OUT, *LEFT_ALONE])
def test_attention_written_out(name):
    def attend(q, k, v, mask):
        return (WRITTEN_OUT | LEFT_ALONE)[name](q @ k.mT, mask) @ v

    mask = torch.arange(300) < 5 * torch.arange(37)[:, None]
    inputs = torch.randn(2, 3, 37, 16), torch.randn(2, 1, 300, 16), torch.randn(2, 3, 300, 24), mask
    expected = attend(*inputs)
    fast = tenfuse.compile(attend, inputs)
    assert_close(fast(*inputs), expected, equal_nan=True)
    assert_close(torch.compile(attend, backend="tenfuse")(*inputs), expected, equal_nan=True)
    assert ("tenfuse::attention" in fast.graph.show("graph")) == (name in WRITTEN_OUT)
    kernels = tenfuse.explain(attend, inputs).kernels
    assert any("tenfuse::attention" in each.ops for each in kernels) == (name in WRITTEN_OUT)
    exact = tenfuse.compile(attend, inputs, exact=True)
    assert not any("tenfuse::attention" in ops for ops, _ in exact._profile(inputs))
