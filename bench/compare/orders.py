"""Sorting and choosing the largest, in one long row and in many."""

from collections.abc import Callable

import torch

Case = tuple[Callable[[torch.Tensor], object], tuple[torch.Tensor]]

ROWS = {"small": 1, "large": 1000}


def scores(rows: int) -> tuple[torch.Tensor]:
    """Distinct, since the order of ties is open."""
    return (torch.rand(rows, 50_000 if rows == 1 else 1000).argsort().float() / 1000 - 0.3,)


def kernel_topk(rows: int) -> Case:
    return lambda x: tuple(x.topk(50)), scores(rows)


def kernel_sort(rows: int) -> Case:
    return lambda x: tuple(x.sort()), scores(rows)
