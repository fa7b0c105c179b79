"""Twenty programs of the kinds that a fuser is for."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

ROWS = {"small": 4, "medium": 128, "large": 8192}
# These use only slices and operators, so JAX runs them as they are.
FOR_XLA = ("unsharp_mask", "edge_energy", "pyramid_level")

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


def kernel_gated_silu_bfloat16(rows: int) -> Case:
    def gate(both: torch.Tensor) -> torch.Tensor:
        return functional.silu(both[:, :1100]) * both[:, 1100:]

    return gate, (torch.randn(rows, 2200).bfloat16(),)


def kernel_add_and_normalise(rows: int) -> Case:
    def block(x: torch.Tensor, skip: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x + skip, (960,), gain, shift)

    return block, (torch.randn(rows, 960), torch.randn(rows, 960), torch.randn(960), torch.randn(960))


def kernel_gru_gates(rows: int) -> Case:
    def step(from_input: torch.Tensor, from_state: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        (a, b, c), (d, e, f) = from_input.chunk(3, 1), from_state.chunk(3, 1)
        return torch.lerp(torch.tanh(c + torch.sigmoid(a + d) * f), state, torch.sigmoid(b + e))

    return step, (torch.randn(rows, 900), torch.randn(rows, 900), torch.randn(rows, 300))


def kernel_rotate_pairs(rows: int) -> Case:
    def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        even, odd = x[..., 0::2], x[..., 1::2]
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)

    return rotate, (torch.randn(rows, 12, 80), torch.randn(rows, 1, 40), torch.randn(rows, 1, 40))


def kernel_join_features(rows: int) -> Case:
    return lambda *parts: torch.cat(parts, 1).relu(), tuple(torch.randn(rows, 4 + 7 * (k % 9)) for k in range(20))


def kernel_symmetric_part(rows: int) -> Case:
    side = round((rows * 900) ** 0.5)
    return lambda x: (x + x.T) / 2, (torch.randn(side, side),)


def kernel_running_share(rows: int) -> Case:
    return lambda x: x.cumsum(1) / x.sum(1, keepdim=True), (torch.rand(rows, 700),)


def kernel_momentum_step(rows: int) -> Case:
    def step(weight: torch.Tensor, gradient: torch.Tensor, velocity: torch.Tensor) -> tuple[torch.Tensor, ...]:
        velocity = 0.9 * velocity + gradient.clamp(-1, 1) + 1e-4 * weight
        return weight - 0.01 * velocity, velocity

    return step, tuple(torch.randn(rows, 500) for _ in range(3))


def kernel_round_rows_to_int8(rows: int) -> Case:
    def quantize(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        top = x.abs().amax(1, keepdim=True)
        return (x / top * 127).round().to(torch.int8), top

    return quantize, (torch.randn(rows, 1000),)


def kernel_unsharp_mask(rows: int) -> Case:
    def sharpen(image: Any) -> Any:
        blurred = _smooth_down(_smooth_across(image))
        return image[2:-2, 2:-2] * 2.5 - blurred * 1.5

    return sharpen, (torch.rand(rows + 4, 1000),)


def kernel_edge_energy(rows: int) -> Case:
    def energy(image: Any) -> Any:
        across, down = image[1:, 1:] - image[1:, :-1], image[1:, 1:] - image[:-1, 1:]
        return _smooth_down(_smooth_across(across * across + down * down))

    return energy, (torch.rand(rows + 5, 1000),)


def kernel_pyramid_level(rows: int) -> Case:
    return lambda image: _smooth_down(_smooth_across(image)[:, ::2])[::2], (torch.rand(rows + 4, 1000),)


def _smooth_across(x: Any) -> Any:
    return (x[:, :-4] + x[:, 4:] + 4 * (x[:, 1:-3] + x[:, 3:-1]) + 6 * x[:, 2:-2]) / 16


def _smooth_down(x: Any) -> Any:
    return (x[:-4] + x[4:] + 4 * (x[1:-3] + x[3:-1]) + 6 * x[2:-2]) / 16
