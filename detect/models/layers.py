"""Small pieces that the detectors and classifiers share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from detect.models.specification import Blueprint


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """For last layers and box arithmetic: bf16 would tie scores, and move boxes by pixels."""
    device = like.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()


def to_input(pixels: Tensor) -> Tensor:
    """`[B, H, W, C]` pixels of any cached type as `[B, C, H, W]` in [0, 1], channels last in memory."""
    scale = 1 if pixels.is_floating_point() else 1 / torch.iinfo(pixels.dtype).max
    return (pixels.float() * scale).permute(0, 3, 1, 2)


class Normalize(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], each_image: bool) -> None:
        super().__init__()
        self.each_image = each_image
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1), persistent=False)

    @classmethod
    def of(cls, blueprint: Blueprint) -> Normalize:
        return cls(blueprint.mean, blueprint.std, blueprint.centre_each_image)

    def forward(self, images: Tensor) -> Tensor:
        mean = images.mean((2, 3), keepdim=True) if self.each_image else self.mean
        return (images - mean) / self.std


def pool(maps: Tensor) -> Tensor:
    """`[B, K, h, w]` logits to `[B, K]`. The maximum sees a small finding, the mean a diffuse one."""
    return (maps.amax((2, 3)) + maps.mean((2, 3))) / 2


def image_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Binary cross-entropy over the targets that are known."""
    known = truth >= 0
    losses = functional.binary_cross_entropy_with_logits(logits, truth.clamp(min=0), reduction="none")
    return (losses * known).sum() / known.sum().clamp(min=1)
