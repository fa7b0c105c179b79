"""Torchvision's ops."""

import pytest
import torch
from doors import agrees
from torchvision import ops

import tenfuse


def boxes(count):
    corners = torch.rand(count, 2) * 24 - 2
    return torch.cat([corners, corners + torch.rand(count, 2) * 12], 1)


@pytest.mark.parametrize("count", [37, 500])
def test_nms(door, count):
    calls = [(boxes(count), torch.rand(count)) for _ in range(3)]
    agrees(door, lambda boxes, scores: ops.nms(boxes, scores, 0.3), *calls)


def test_nms_may_keep_one_box_or_none():
    def detect(boxes, scores):
        return ops.nms(boxes[scores > 0.5], scores[scores > 0.5], 0.3)

    agrees(tenfuse.compile, detect, *((boxes(3), torch.tensor(each)) for each in ([0.1, 0.9, 0.2], [0.0] * 3)))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("samples", [-1, 2])
def test_roi_align(door, aligned, samples):
    regions = torch.cat([torch.randint(2, (9, 1)), boxes(9)], 1)
    agrees(
        door,
        lambda x, rois: ops.roi_align(x, rois, (3, 4), 0.5, samples, aligned),
        (torch.randn(2, 5, 11, 13), regions),
    )
