"""Wide 3x3 convolutions, which take Winograd's algorithm."""

import copy
import itertools
import math
import random

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import tenfuse


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def both(layer, x):
    """Winograd's result, and the direct sum's."""
    return [tenfuse.compile(layer, (x,), exact=exact)(x) for exact in (False, True)]


@pytest.mark.parametrize("draw", [torch.randn, torch.rand], ids=["signed", "positive"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "padding", "image"),
    [(64, 64, 1, (8, 8)), (50, 70, "same", (7, 5)), (512, 33, (0, 2), (4, 3)), (48, 48, "valid", (3, 9))],
)
def test_it_errs_at_most_three_times_as_much_as_the_direct_sum(inputs, outputs, padding, image, draw):
    layer, x = nn.Conv2d(inputs, outputs, 3, padding=padding), draw(2, inputs, *image)
    true = copy.deepcopy(layer).double()(x.double())
    quick, direct = both(layer, x)
    assert not torch.equal(quick, direct)
    assert (quick - true).norm() <= 3 * (direct - true).norm()


@pytest.mark.parametrize(
    "changes", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"kernel_size": (3, 1)}, {"in_channels": 16}]
)
def test_other_layers_are_summed_directly(changes):
    layer = nn.Conv2d(**{"in_channels": 128, "out_channels": 128, "kernel_size": 3} | changes)
    assert torch.equal(*both(layer, torch.randn(1, layer.in_channels, 7, 7)))


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("place", ["input", "weight"])
def test_a_special_value_gives_what_it_gives_in_eager(value, place):
    layer, x = nn.Conv2d(64, 64, 3), torch.randn(2, 64, 11, 10)
    if place == "input":
        x[0, 3, 4, 5] = x[1, 0, 0, 9] = x[1, 63, 7, 2] = value
    else:
        layer.weight[5, 2, 1, 0] = value
    assert_close(tenfuse.compile(layer, (x,))(x), layer(x), equal_nan=True)


def test_the_transforms_overflow_nothing():
    layer, x = nn.Conv2d(64, 64, 3, bias=False), torch.zeros(1, 64, 6, 6)
    x[0, 0] = 3e38
    assert_close(tenfuse.compile(layer, (x,))(x) / 1e37, layer(x) / 1e37)


def test_a_large_pixel_disturbs_no_output_that_does_not_read_it():
    layer, x = nn.Conv2d(64, 64, 3, padding=1), torch.randn(1, 64, 12, 12)
    fast = tenfuse.compile(layer, (x,))
    before = fast(x)
    x[0, :, 4, 7] = 1e30
    changed = (fast(x) != before).any(1)[0]
    assert changed.nonzero().tolist() == [[row, column] for row in (3, 4, 5) for column in (6, 7, 8)]


@pytest.mark.parametrize("seed", range(4))
def test_blocks_of_a_large_image_change_no_bit(seed):
    draw = random.Random(seed).randint
    channels = [draw(48, 70) for _ in range(3)]
    first, second = (nn.Conv2d(a, b, 3, padding=draw(0, 2)) for a, b in itertools.pairwise(channels))
    model, x = nn.Sequential(first, nn.ReLU(), second), torch.randn(draw(2, 3), channels[0], draw(60, 90), draw(60, 90))
    x[-1, 0, -1, -1] = math.inf
    # One row of tiles is too little to cut, so a symbolic height alone leaves the image whole.
    whole, *in_blocks = (
        tenfuse.compile(model, (x,), dynamic_shapes=[dict.fromkeys(axes, Dim.DYNAMIC)])
        for axes in ([2], [2, 3], [0] if seed % 2 else [])
    )
    assert [each.graph.show("fusion").count(", blocks") for each in (whole, *in_blocks)] == [0, 2, 2]
    for each in in_blocks:
        assert_close(each(x), whole(x), rtol=0, atol=0, equal_nan=True)


def test_an_image_has_the_same_bits_in_a_batch_and_at_dynamic_sizes():
    model = nn.Sequential(nn.Conv2d(48, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 48, 3, padding=1))
    x = torch.randn(3, 48, 9, 6)
    dynamic = tenfuse.compile(model, (x,), dynamic_shapes=[{0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}])
    for batch in (x, torch.randn(2, 48, 2, 15)):
        alone = batch[1:2].contiguous(memory_format=torch.channels_last)
        assert torch.equal(dynamic(batch)[1:2], tenfuse.compile(model, (alone,))(alone))
