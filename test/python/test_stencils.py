"""Random chains of stencils, on tensors large enough to be computed in strips."""

import random

import pytest
import torch
import torch.nn.functional as F

import tenfuse

SHAPES = [(50021,), (210, 333), (13, 9001), (3, 131, 120), (2, 5, 70, 90), (60, 70, 24)]


def shifted(x, axis, first, count, step):
    return x[(slice(None),) * axis + (slice(first, first + (count - 1) * step + 1, step),)]


def chain(seed, x):
    draw = random.Random(seed)
    values = [x]
    for _ in range(draw.randint(2, 6)):
        x = values[-1]
        axis = draw.choice([k for k in range(x.ndim) if x.shape[k] > 8])
        kind = draw.choice(["window"] * 4 + ["pad", "skip", "pool", "transpose"])
        if kind == "window":
            reach, step = draw.randint(1, 4), draw.choice([1, 1, 1, 2, 3])
            count = (x.shape[axis] - reach - 1) // step + 1
            a, b, c = (shifted(x, axis, first, count, step) for first in (0, draw.randint(0, reach), reach))
            x = a * 0.5 + b * c
        elif kind == "pad":
            x = F.pad(x, [draw.randint(-1, 3) for _ in range(2 * min(x.ndim, 2))], value=0.25)
        elif kind == "skip":
            other = draw.choice(values)
            common = [min(a, b) for a, b in zip(x.shape, other.shape, strict=True)]
            x = x[tuple(slice(-size, None) for size in common)] - other[tuple(map(slice, common))]
        elif kind == "pool" and x.ndim > 2 and min(x.shape[-2:]) > 8:
            x = F.max_pool2d(x, 3, draw.randint(1, 2), draw.randint(0, 1))
        elif kind == "transpose":
            x = x.transpose(axis, -1)
        values.append(x)
    return (values[-1], draw.choice(values[1:]) + 1) if draw.random() < 0.2 else (values[-1],)


@pytest.mark.parametrize("seed", range(60))
def test_a_chain_has_eagers_bits(seed):
    x = torch.rand(SHAPES[seed % len(SHAPES)], generator=torch.Generator().manual_seed(seed))
    fast = tenfuse.compile(lambda x: chain(seed, x), (x,), tier="llvm" if seed % 5 == 0 else "asmjit")
    torch.testing.assert_close(fast(x), chain(seed, x), rtol=0, atol=0)


def test_a_chain_may_overwrite_its_input():
    def smooth(x):
        across = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
        x.copy_(F.pad(across[:-2] + across[1:-1] + across[2:], [1, 1, 1, 1]))

    ours, eagers = (torch.arange(300.0 * 200).reshape(300, 200) for _ in range(2))
    tenfuse.compile(smooth, (ours,))(ours)
    smooth(eagers)
    assert torch.equal(ours, eagers)
