"""Results whose sizes come from data, sorting, and mixtures of experts."""

import pytest
import torch
from doors import agrees, as_exported, module_of, whole_backend
from torch import randn, tensor
from torch.export import Dim
from torch.nn import functional
from transformers.integrations import moe  # noqa: F401

import tenfuse


def put_under_mask(x):
    y = x.clone()
    y[x > 0] = x[x > 0].cumsum(0)
    return y


def slice_by_count(x):
    count = (x[0] > 0).sum().item()
    return x[:, :count] * 2, x.new_ones(count + 1), x[count % 3]


SIZED_BY_DATA = {
    "nonzero": lambda x: (x.relu().nonzero(), torch.where(x > 0)),
    "rows": lambda x: functional.softmax(x[x[:, 0] > 0] @ x.T, 1),
    "pairs": lambda x: x[x > 0][:, None] * x.masked_select(x < 0),
    "put": put_under_mask,
    "scatter": lambda x: x.masked_scatter(x > 0, x.flip(0)),
    "repeat": lambda x: x.repeat_interleave((x[0] * 2).relu().long(), 1),
    "unique": lambda x: (x.round().unique(return_inverse=True, return_counts=True), x.sign()[[0, 1, 2]].unique(dim=1)),
    "counts": lambda x: (x.abs() * 3).long().flatten().bincount(),
    "item": slice_by_count,
    "row": lambda x: x[(x[0] > 0).sum().item() - 3] * 1,
}
SAMPLES = [(randn(6, 5, generator=torch.Generator().manual_seed(1)),), (-torch.ones(6, 5),), (torch.ones(6, 5),)]


@pytest.mark.parametrize("name", SIZED_BY_DATA)
def test_results_carry_their_real_sizes(door, name):
    agrees(door, SIZED_BY_DATA[name], *SAMPLES)


@pytest.mark.parametrize("name", SIZED_BY_DATA)
def test_under_torch_compile(name):
    agrees(whole_backend, SIZED_BY_DATA[name], *SAMPLES)


@pytest.mark.parametrize("name", SIZED_BY_DATA)
def test_beside_symbolic_sizes(name):
    agrees(
        tenfuse.compile,
        SIZED_BY_DATA[name],
        *SAMPLES,
        (randn(40, 33),),
        shapes=({0: Dim.AUTO, 1: Dim.AUTO},),
        atol=1e-4,
        rtol=1e-4,
    )


@as_exported
def test_a_position_from_data_is_checked_before_any_write(door):
    def write(cache, position):
        cache.narrow(0, position.item(), 2).fill_(1)
        return cache.sum()

    fast, cache = agrees(door, write, (randn(8), tensor(3)), (randn(8), tensor(6))), torch.zeros(8)
    with pytest.raises(tenfuse.Error):
        fast(cache, tensor(7))
    assert not cache.any()


@as_exported
def test_a_buffer_is_written_at_a_position_from_data(door):
    def write(model, keys, position):
        at = position.item()
        torch._check(at >= 0)
        torch._check(at <= 6)
        model.cache.narrow(0, at, 2).copy_(keys)
        return model.cache * 1

    model = module_of(write)
    model.register_buffer("cache", torch.zeros(8))
    fast = door(model, (torch.ones(2), tensor(0)))
    assert fast(tensor([1.0, 2.0]), tensor(1)).tolist() == [0, 1, 2, 0, 0, 0, 0, 0]
    assert fast(tensor([3.0, 4.0]), tensor(6)).tolist() == [0, 1, 2, 0, 0, 0, 3, 4]


def test_symbolic_sizes_take_float_factors_and_shares(door):
    def shrink(x):
        a, b, c = x.split(x.shape[2] // 3, 2)
        return functional.interpolate(a * b + c, scale_factor=0.7), x[..., : torch.sym_int(x.shape[2] * 0.3)]

    agrees(door, shrink, (randn(1, 2, 30),), (randn(1, 2, 93),), shapes=({2: Dim.AUTO},))


def with_ties(dtype, *sizes):
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return tensor([limits.min, limits.max, 0, 1, 77, limits.max // 3, limits.min // 5], dtype=dtype)[
            torch.randint(7, sizes)
        ]
    special = tensor([float("nan"), -float("nan"), float("inf"), -float("inf"), 0.0, -0.0])[torch.randint(6, sizes)]
    return torch.where(torch.rand(sizes) < 0.03, special, (randn(sizes) * 9).round(decimals=1)).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int8, torch.int64])
@pytest.mark.parametrize("length", [1, 9, 97, 1001, None])
def test_orders_are_stable_with_nan_largest(dtype, length):
    count = min(length or 7, 7)

    def rank(x):
        return (
            x.sort(stable=True),
            x.T.argsort(dim=0, descending=True, stable=True),
            x.topk(count),
            x.topk(count, largest=False),
        )

    calls = [with_ties(dtype, 3, each) for each in ([length] if length else [50, 7, 4000])]
    fast = tenfuse.compile(rank, (calls[0],), None if length else ({1: Dim.DYNAMIC},))
    for x in calls:
        rising, falling = x.sort(stable=True), x.sort(descending=True, stable=True)
        expected = (
            rising,
            falling.indices.T,
            [part[:, :count] for part in falling],
            [part[:, :count] for part in rising],
        )
        torch.testing.assert_close(fast(x), expected, rtol=0, atol=0, equal_nan=True)


def experts_model(count, width, outputs):
    def forward(model, x, ends):
        return torch.ops.transformers.grouped_mm_fallback(x, model.weights.transpose(1, 2), ends)

    return module_of(forward, weights=randn(count, outputs, width) / 8)


@pytest.mark.parametrize("outputs", [24, 96])
def test_each_run_of_rows_takes_its_own_expert(door, outputs):
    runs = [(20, [3, 3, 4, 20]), (2, [0, 1, 1, 2]), (1, [1, 1, 1, 1])]
    calls = [(randn(rows, 64), tensor(ends, dtype=torch.int32)) for rows, ends in runs]
    fast = agrees(door, experts_model(4, 64, outputs), *calls, shapes=({0: Dim.DYNAMIC}, None), atol=1e-4, rtol=1e-4)
    for ends in [3, 2, 4, 20], [3, 3, 4, 21], [-1, 3, 4, 20]:
        with pytest.raises(tenfuse.Error, match="offsets must rise"):
            fast(calls[0][0], tensor(ends, dtype=torch.int32))


@pytest.mark.parametrize(
    ("quantize", "most_error", "most_bytes"), [(None, 1e-5, 4.1), ("int8", 0.03, 1.2), ("int4", 0.15, 0.7)]
)
def test_experts_are_kept_once_in_packed_form(tmp_path, quantize, most_error, most_bytes):
    model, call = experts_model(8, 256, 128), (randn(9, 256), tensor([0, 0, 1, 1, 8, 8, 8, 9], dtype=torch.int32))
    tenfuse.compile(model, call, quantize=quantize).save(tmp_path / "experts.tenfuse")
    fast, expected = tenfuse.load(tmp_path / "experts.tenfuse"), model(*call)
    assert (fast(*call) - expected).norm() < most_error * expected.norm()
    assert (tmp_path / "experts.tenfuse").stat().st_size < most_bytes * model.weights.numel()
