"""Where the way to compute shows in the result."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.testing import assert_close

import tenfuse


def ours(f, *args):
    return tenfuse.compile(f, args)(*args)


def error_of(result, exact):
    return float((result.double() - exact).square().mean().sqrt())


LONG_SUMS = {
    "matmul": lambda draw, n: (torch.matmul, draw(8, n), draw(n, 16)),
    "linear": lambda draw, n: (F.linear, draw(4, n), draw(32, n)),
    "convolution": lambda draw, n: (F.conv2d, draw(1, n // 9, 4, 4), draw(16, n // 9, 3, 3)),
    "attention": lambda draw, n: (
        F.scaled_dot_product_attention,
        draw(1, 1, 16, 8),
        draw(1, 1, n, 8),
        draw(1, 1, n, 8),
    ),
}


@pytest.mark.parametrize("draw", [torch.randn, torch.rand], ids=["signed", "positive"])
@pytest.mark.parametrize("terms", [4096, 1_000_000])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum_errs_at_most_twice_as_much_as_eagers(name, terms, draw):
    op, *args = LONG_SUMS[name](draw, terms)
    exact = op(*(each.double() for each in args))
    assert error_of(ours(lambda *args: op(*args), *args), exact) <= 2 * error_of(op(*args), exact)


@pytest.mark.parametrize("queries", [1, 9])
def test_attention_over_many_keys_has_the_same_bits_at_a_dynamic_length(queries):
    def attend(q, kv):
        return F.scaled_dot_product_attention(q, kv, kv)

    q = torch.randn(2, queries, 8)
    dynamic = tenfuse.compile(attend, (q, torch.randn(2, 5, 8)), (None, {1: Dim.DYNAMIC}))
    for keys in 100, 9000:
        kv = torch.randn(2, keys, 8) * torch.linspace(1, 3, keys)[:, None]
        assert torch.equal(dynamic(q, kv), ours(attend, q, kv))
        assert_close(dynamic(q, kv), attend(q, kv))


@pytest.mark.parametrize("keys", [20, 140, 300])
def test_decoding_has_the_bits_of_a_prompt(keys):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    q, k, v = torch.randn(1, 6, 9, 24), torch.randn(1, 2, keys, 24), torch.randn(1, 2, keys, 40)
    assert torch.equal(ours(attend, q[:, :, :1], k, v), ours(attend, q, k, v)[:, :, :1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "norm",
    [
        lambda x: F.layer_norm(x, [771], eps=1e-12),
        lambda x: F.group_norm(x, 2, eps=1e-12),
        lambda x: F.instance_norm(x, eps=1e-12),
    ],
)
def test_a_norm_of_equal_elements_is_zero(norm, dtype):
    assert not ours(norm, torch.full((2, 4, 771), 12345.678, dtype=dtype)).any()


@pytest.mark.parametrize("special", [math.nan, math.inf])
@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(3, 2, 1), (2, 3, 1), (3, 1, 2), (4, 2, 1), (2, 2, 3)])
def test_a_transposed_convolution_keeps_a_special_value_to_its_taps(kernel, stride, dilation, special):
    def upsample(x, weight):
        return F.conv_transpose2d(x, weight, None, stride, 1, stride - 1, 2, dilation)

    x, weight = torch.randn(2, 4, 5, 6, dtype=torch.float64), torch.randn(4, 3, kernel, kernel, dtype=torch.float64)
    x[1, 2, 2, 3] = special
    assert_close(ours(upsample, x, weight), upsample(x, weight), equal_nan=True)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_resampling_to_the_same_size_or_twice_it(mode, layout):
    def resample(x):
        return F.interpolate(x, scale_factor=(1.125, 2.125), mode=mode)

    dynamic = tenfuse.compile(
        resample, torch.randn(1, 4, 16, 16).to(memory_format=layout), ({2: Dim.AUTO, 3: Dim.AUTO},)
    )
    for height, width in itertools.product([5, 16, 150], [7, 16, 70]):
        x = torch.randn(1, 4, height, width).to(memory_format=layout)
        assert_close(dynamic(x), resample(x))


def test_the_maximum_of_a_bag_keeps_a_nan_only_from_its_first_member():
    def pool(ids, table):
        return F.embedding_bag(ids, table, mode="max", padding_idx=3)

    table = torch.tensor([[math.nan, 1], [2, math.nan], [0, -1], [9, 9]])
    ids = torch.tensor([[0, 1, 2], [1, 0, 2], [3, 0, 1], [2, 1, 0], [3, 3, 3]])
    assert_close(ours(pool, ids, table), pool(ids, table), equal_nan=True)


def test_max_pooling_takes_the_first_of_two_zeros():
    x = torch.tensor([[0.0, -0.0, -0.0, 0.0]])
    assert ours(lambda x: F.max_pool1d(x, 2), x).signbit().tolist() == [[False, True]]


def test_attention_over_no_keys_is_zero():
    q, kv = torch.ones(1, 1, 2, 2), torch.ones(1, 1, 0, 2)
    assert not ours(lambda q, kv: F.scaled_dot_product_attention(q, kv, kv), q, kv).view(torch.int32).any()


@pytest.mark.parametrize(("rows", "depth"), [(1, 7), (3, 5000), (40, 130), (40, 9000), (2, 300_000)])
def test_a_vector_gives_the_bits_of_a_column(rows, depth):
    def products(a, v):
        wide = torch.stack([v] * 20, 1)
        return (a @ wide)[:, 3], a @ v, (a @ v[:, None])[:, 0], v @ a.T, torch.stack([row @ v for row in a])

    inputs = torch.randn(rows, depth), torch.randn(depth)
    first, *others = tenfuse.compile(products, inputs)(*inputs)
    assert all(torch.equal(first, each) for each in others)


@pytest.mark.parametrize("head", [24, 700])
def test_attention_gives_the_same_bits_for_a_symbolic_head_size(head):
    inputs = torch.randn(1, 2, 9, head), torch.randn(1, 2, 200, head)

    def attend(q, kv):
        return torch.nn.functional.scaled_dot_product_attention(q, kv, kv)

    symbolic = tenfuse.compile(attend, inputs, [{3: torch.export.Dim.DYNAMIC}] * 2)(*inputs)
    assert torch.equal(symbolic, tenfuse.compile(attend, inputs)(*inputs))
    torch.testing.assert_close(symbolic, attend(*inputs))
