"""A timm network as a list of feature maps."""

from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

from data_tools.errors import UserError

NO_WEIGHTS_ADVICE = (
    "Download them on another machine and give the file with --set weights=FILE, "
    "or train from scratch with --set weights=none."
)


class Backbone(nn.Module):
    """`weights` is "pretrained", "none" or a file. Maps finer than `stride` are not returned."""

    def __init__(self, name: str, channels: int, weights: str, stride: int) -> None:
        super().__init__()
        self.body: Any = _create(name, channels, weights)
        info: Any = self.body.feature_info
        # The last map of each stride; a transformer has only one stride.
        last = {reduction: level for level, reduction in enumerate(info.reduction())}
        self.levels = [level for reduction, level in last.items() if reduction >= min(stride, max(last))]
        self.channels: list[int] = [info.channels()[level] for level in self.levels]
        self.channels_last = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)
        return [maps[level].permute(0, 3, 1, 2) if self.channels_last else maps[level] for level in self.levels]


def _create(name: str, channels: int, weights: str) -> nn.Module:
    if ":" in name or not timm.is_model(name):
        raise UserError(f"--backbone {name}: timm has no such model. Try resnet18, resnet50 or convnext_tiny.")
    try:
        return timm.create_model(
            name,
            pretrained=weights != "none",
            pretrained_cfg_overlay=_local_file(name, weights),
            features_only=True,
            in_chans=channels,
        )
    except UserError:
        raise
    except Exception as error:  # the hub client, timm and torch each have their own
        reason = " ".join(str(error).split())[:200]
        if weights == "none":
            raise UserError(f"--backbone {name} cannot be used: {reason}") from error
        raise UserError(f"The weights of {name} could not be loaded ({reason}). {NO_WEIGHTS_ADVICE}") from error


def _local_file(name: str, weights: str) -> dict[str, str] | None:
    """Weights that are on disk are loaded without asking the hub whether there are newer ones."""
    if weights == "none":
        return None
    if weights != "pretrained":
        if not Path(weights).is_file():
            raise UserError(f"weights={weights}: no such file. Give a file, 'pretrained' or 'none'.")
        return {"file": weights}
    known = timm.get_pretrained_cfg(name)
    cached = known and known.hf_hub_id and try_to_load_from_cache(known.hf_hub_id, "model.safetensors")
    return {"file": cached} if isinstance(cached, str) else None
