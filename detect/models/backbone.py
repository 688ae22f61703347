"""A timm network as a list of feature maps, for inputs of any size."""

import math
from contextlib import suppress
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.errors import UserError
from data_tools.pixels.geometry import Size
from detect.models.pretrained import NO_WEIGHTS_ADVICE, marked_source, refuse_unfilled, source_of

# How timm frees its ViTs, and its Swins, from the size that they were trained at.
_FREEING_OPTIONS = ("dynamic_img_size", True), ("strict_img_size", False)


class Backbone(nn.Module):
    """`weights` is "pretrained", "none" or a file. Maps finer than `stride` are not returned.

    Stages after `last_stride` are left out. `size` is that of whole images. Windows of other sizes work too.
    """

    def __init__(
        self, name: str, channels: int, weights: str, stride: int, size: Size, last_stride: int | None = None
    ) -> None:
        super().__init__()
        body, self.tile = _load(name, channels, weights, last_stride)
        self.body: Any = body
        info: Any = self.body.feature_info
        # The last map of each stride; a ViT has only one stride.
        last = {reduction: level for level, reduction in enumerate(info.reduction())}
        finest = min(stride, max(last))
        self.levels = [level for reduction, level in last.items() if reduction >= finest]
        self.channels: list[int] = [info.channels()[level] for level in self.levels]
        self.channels_last = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")
        self.patch = max(last) if _native_size(name) else 1  # a transformer takes only whole patches
        width, height = size
        # Some networks that timm binds to one size take a few others, and need no tiles for those.
        self.untiled_shape = (height, width) if self.tile and self._takes(channels, height, width) else None

    def _takes(self, channels: int, height: int, width: int) -> bool:
        try:
            with torch.no_grad():
                self.body.eval()(torch.zeros(1, channels, height, width))
        except AssertionError, RuntimeError, ValueError:
            return False
        finally:
            self.body.train()
        return True

    def forward(self, images: Tensor) -> list[Tensor]:
        if images.shape[2:] == self.untiled_shape:
            return self._maps(images)
        # Stretched and not padded, so that the maps cover exactly the image.
        size = [math.ceil(side / self.patch) * self.patch for side in images.shape[2:]]
        if size != list(images.shape[2:]):
            images = functional.interpolate(images, size, mode="bilinear")
        return self._tiled_maps(images, *self.tile) if self.tile else self._maps(images)

    def _maps(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)
        return [maps[level].permute(0, 3, 1, 2) if self.channels_last else maps[level] for level in self.levels]

    def _tiled_maps(self, images: Tensor, tile_height: int, tile_width: int) -> list[Tensor]:
        """For a network that takes one size only: the image is cut into tiles of it, and their maps are joined."""
        height, width = images.shape[2:]
        padded = functional.pad(images, (0, -width % tile_width, 0, -height % tile_height))
        rows = padded.shape[2] // tile_height
        columns = padded.shape[3] // tile_width
        grid = padded.unflatten(3, (columns, tile_width)).unflatten(2, (rows, tile_height))
        joined = []
        for tiles in self._maps(grid.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)):
            whole = tiles.unflatten(0, (-1, rows, columns)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
            used_rows = math.ceil(height * tiles.shape[2] / tile_height)
            used_columns = math.ceil(width * tiles.shape[3] / tile_width)
            joined.append(whole[:, :, :used_rows, :used_columns])
        return joined


def freeze_depthwise(network: nn.Module) -> None:
    """Their pretrained filters are generic, and torch's CPU kernels for their gradients are very slow."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels:
            layer.requires_grad_(False)


def _load(name: str, channels: int, weights: str, last_stride: int | None) -> tuple[nn.Module, tuple[int, int] | None]:
    """The network, and its one input size if it takes no other."""
    if ":" in name or not timm.is_model(name):
        raise UserError(f"--backbone {name}: timm has no such model. Try resnet18, resnet50 or convnext_tiny.")
    try:
        stages = _stages(name, last_stride)
        if marked := marked_source(weights):
            with torch.random.fork_rng(devices=[]):
                trial, _ = _create(name, channels, marked, stages)
            refuse_unfilled(trial, name, weights)
        return _create(name, channels, source_of(name, weights), stages)
    except UserError:
        raise
    except Exception as error:  # the hub client, timm and torch each have their own
        reason = " ".join(str(error).split())[:200]
        if weights == "none":
            raise UserError(f"--backbone {name} cannot be used: {reason}") from error
        if weights != "pretrained":
            raise UserError(f"weights={weights} is damaged, or not for --backbone {name} ({reason}).") from error
        raise UserError(f"The weights of {name} could not be loaded ({reason}). {NO_WEIGHTS_ADVICE}") from error


def _stages(name: str, last_stride: int | None) -> dict[str, Any]:
    """timm's option for the stages up to a stride. It builds none after the last."""
    if last_stride is None:
        return {}
    with torch.random.fork_rng(devices=[]):
        info: Any = _create(name, 3, None, {})[0].feature_info
    kept = [index for index, stride in zip(info.out_indices, info.reduction(), strict=True) if stride <= last_stride]
    return {"out_indices": kept} if kept else {}


def _create(
    name: str, channels: int, source: dict[str, Any] | None, stages: dict[str, Any]
) -> tuple[nn.Module, tuple[int, int] | None]:
    def create(**options: Any) -> nn.Module:
        return timm.create_model(
            name,
            pretrained=source is not None,
            pretrained_cfg_overlay=source,
            features_only=True,
            in_chans=channels,
            **(options | stages),
        )

    native = _native_size(name)
    if native:
        for option, value in _FREEING_OPTIONS:
            with suppress(TypeError):  # this family has no such option
                return create(**{option: value}), None
    return create(), native


def _native_size(name: str) -> tuple[int, int] | None:
    """The height and width that a network is bound to by default."""
    known = timm.get_pretrained_cfg(name)
    if known is None or not known.fixed_input_size:
        return None
    _, height, width = known.input_size
    return height, width
