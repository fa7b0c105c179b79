"""Random Python programs through the front doors, beside eager. TENFUSE_RANDOM_PROGRAMS says how many.

They draw what a graph does not show: the default dtype, autocast, repeated and overlapping arguments, other strides,
branches on sizes, calls at sizes 0 and 1, and arithmetic on sizes of either sign. Each call gives eager's value or is
refused, and most must give it.
"""

import contextlib
import operator
import os
import random

import pytest
import torch
from doors import module_of
from ir_text import SEED
from torch.export import Dim
from torch.testing import assert_close

import tenfuse

PROGRAMS = int(os.environ.get("TENFUSE_RANDOM_PROGRAMS", "24"))
BATCH = 12
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
COMPARISONS = [operator.lt, operator.gt, operator.eq, operator.ne]


def number(draw, depth=2):
    """A function of the two sizes."""
    if depth == 0:
        constant = draw.choice([-7, -2, -1, 1, 2, 3, 5])
        return draw.choice([lambda n, m: n, lambda n, m: m, lambda n, m: -n, lambda n, m: constant])
    op, left, right = draw.choice(ARITHMETIC), number(draw, depth - 1), number(draw, draw.randrange(depth))
    return lambda n, m: op(left(n, m), right(n, m))


def step(draw, may_branch):
    """A function of the value so far and the three arguments, of which the first two have the same rows."""
    amount, compare, limit = number(draw), draw.choice(COMPARISONS), draw.choice([0, 1, 1, 2, 4])
    steps = [
        lambda y, a, b, c: y - b * 2,
        lambda y, a, b, c: y + c.sum(0),
        lambda y, a, b, c: y * amount(a.shape[0], c.shape[0]),
        lambda y, a, b, c: y + amount(a.shape[0], c.shape[0]),
        lambda y, a, b, c: y + torch.arange(3) / 3,
        lambda y, a, b, c: y + torch.full((3,), 0.1),
        lambda y, a, b, c: y @ torch.eye(3, dtype=y.dtype).flip(0),
        lambda y, a, b, c: y + c[:2].sum(0),
        lambda y, a, b, c: y + a.reshape(-1).mul_(2).view(-1, 3),
    ]
    # An archive holds no trace of these at sizes 0 and 1.
    branches = [
        lambda y, a, b, c: y + 1 if compare(a.shape[0], limit) else y - 1,
        lambda y, a, b, c: y * 2 if compare(amount(a.shape[0], c.shape[0]), limit) else y * 3,
        lambda y, a, b, c: y + c[:2].shape[0],
    ]
    return draw.choice(steps + branches * 2 * may_branch)


def arguments(seed, n, m, form):
    values = torch.randint(-8, 8, (2 * n + m + 1, 3), generator=torch.Generator().manual_seed(seed)).float()
    a, b, c = values[:n].clone(), values[n : 2 * n].clone(), values[2 * n + 1 :].clone()
    if form == "overlapping":
        return values[:n], values[1 : n + 1], c
    return (a.t().contiguous().t() if form == "transposed" else a), (a if form == "repeated" else b), c


def through(door, model, example, folder):
    shapes = ({0: Dim.AUTO},) * 3
    if door == "backend":
        torch.compiler.reset()
        return torch.compile(model, backend="tenfuse", dynamic=True)
    if door == "compile":
        return tenfuse.compile(model, example, shapes)
    torch.export.save(torch.export.export(model, example, dynamic_shapes=shapes), folder / "model.pt2")
    return tenfuse.load(folder / "model.pt2")


def check_program(seed, door, folder):
    """Returns how many calls were compared, and how many refused."""
    draw = random.Random(seed)
    steps = [step(draw, door != "load") for _ in range(draw.randint(1, 4))]

    def forward(self, a, b, c):
        y = a * 1
        for each in steps:
            y = each(y, a, b, c)
        return y

    model, forms = module_of(forward), ["plain"] * 4 + ["repeated", "overlapping", "transposed"]
    torch.set_default_dtype(draw.choice([torch.float32, torch.float32, torch.float64]))
    is_narrow = draw.random() < 0.25
    example = arguments(seed, 6, 4, draw.choice(forms if door == "compile" else ["plain"]))
    compared = refused = 0
    with torch.no_grad(), torch.autocast("cpu", enabled=is_narrow):
        try:
            model(*(each.clone() for each in example))
        except (ZeroDivisionError, RuntimeError):
            return 0, 0
        try:
            fast = through(door, model, example, folder)
        except ValueError as error:
            # PyTorch's solver gives up on some negative divisors.
            assert "inconsistencies were found" in str(error)
            return 0, 0
        for n, m in (6, 4), (7, 9), (1, 3), draw.choice([(0, 2), (3, 0), (2, 1), (1, 1)]):
            form = draw.choice(forms)
            ours, theirs = arguments(seed, n, m, form), arguments(seed, n, m, form)
            with contextlib.suppress(ZeroDivisionError):
                try:
                    expected = model(*theirs)
                except RuntimeError:
                    continue
                try:
                    got = fast(*ours)
                except tenfuse.Error:
                    assert door != "backend", (seed, n, m, form)
                    refused += 1
                    continue
                where = f"seed {seed}, sizes {n} and {m}, {form}: "
                assert_close((got, ours), (expected, theirs), msg=lambda text, where=where: where + text)
                compared += 1
    return compared, refused


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("door", ["compile", "load", "backend"])
@pytest.mark.parametrize("first", range(SEED, SEED + PROGRAMS, BATCH))
def test_random_programs_give_eagers_value_or_are_refused(first, door, tmp_path):
    compared, refused = map(
        sum, zip(*(check_program(seed, door, tmp_path) for seed in range(first, first + BATCH)), strict=True)
    )
    assert compared >= max(BATCH, refused)
