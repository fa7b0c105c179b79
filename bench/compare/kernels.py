"""The workloads that are measured when no file is given."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

ROWS = {"small": 4, "medium": 128, "large": 8192}

Case = tuple[Callable[..., Any], tuple[torch.Tensor, ...]]


def kernel_gated_tanh(rows: int) -> Case:
    return lambda a, b: torch.tanh(a) * torch.sigmoid(b), (torch.randn(rows, 900), torch.randn(rows, 900))


def kernel_huber_mean(rows: int) -> Case:
    def loss(guess: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        gap = (guess - truth).abs()
        return torch.where(gap < 1, 0.5 * gap * gap, gap - 0.5).mean()

    return loss, (torch.randn(rows, 777), torch.randn(rows, 777))


def kernel_log_softmax(rows: int) -> Case:
    return lambda x: functional.log_softmax(x / 0.7, dim=1), (torch.randn(rows, 1200),)


def kernel_cosine(rows: int) -> Case:
    def similarity(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a * b).sum(1) * torch.rsqrt((a * a).sum(1) * (b * b).sum(1))

    return similarity, (torch.randn(rows, 640), torch.randn(rows, 640))


def kernel_pixels_to_planes(rows: int) -> Case:
    def normalise(image: torch.Tensor, mean: torch.Tensor) -> torch.Tensor:
        return (image.permute(2, 0, 1).float() / 255 - mean).contiguous()

    return normalise, (torch.randint(256, (rows, 320, 3), dtype=torch.uint8), torch.rand(3, 1, 1))


def kernel_fourier_features(rows: int) -> Case:
    def features(x: torch.Tensor, frequencies: torch.Tensor) -> torch.Tensor:
        return torch.cat([torch.sin(x * frequencies), torch.cos(x * frequencies)], dim=1)

    return features, (torch.randn(rows, 1), torch.randn(400) * 10)


def kernel_standardise_columns(rows: int) -> Case:
    return lambda x: (x - x.mean(0)) / (x.std(0) + 1e-5), (torch.randn(rows, 600),)


def kernel_short_softmax(rows: int) -> Case:
    return lambda x: torch.softmax(x, dim=-1), (torch.randn(rows * 64, 10),)


def model_separable_convolutions() -> Case:
    def unit(inputs: int, outputs: int, kernel: int, stride: int, groups: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU6()]

    layers = unit(3, 32, 3, 2, 1)
    width = 32
    for outputs, stride in (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1):
        layers += unit(width, width, 3, stride, width) + unit(width, outputs, 1, 1, 1)
        width = outputs
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 100))
    return network.eval(), (torch.randn(1, 3, 160, 160),)


class EncoderBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> Any:
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        x = x + self.merge(functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        return x + self.mix(x)


def model_patch_encoder() -> Case:
    return nn.Sequential(*(EncoderBlock(192, 3) for _ in range(4))).eval(), (torch.randn(1, 197, 192),)
