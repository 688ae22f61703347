"""Pretrained weights: where they come from, whether they fill a backbone, and the input that they expect."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import load_state_dict
from torch import Tensor, nn

from data_tools.errors import UserError, some

NO_WEIGHTS_ADVICE = (
    "Download them on another machine and give the file with --set weights=FILE, "
    "choose a --backbone whose weights you have, such as resnet18, or train from scratch with --set weights=none."
)
IMAGENET_STATISTICS = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD


def input_statistics(backbone: str) -> tuple[Sequence[float], Sequence[float]]:
    """The mean and deviation of each colour that a backbone's weights were trained with."""
    known = timm.get_pretrained_cfg(backbone) if timm.is_model(backbone) else None
    return (known.mean, known.std) if known else IMAGENET_STATISTICS


def read_weights(path: Path) -> dict[str, Tensor]:
    """A safetensors file, or a torch checkpoint. No code in it is run."""
    if not path.is_file():
        raise UserError(f"weights={path}: no such file. Give a file, 'pretrained' or 'none'.")
    try:
        return {name: value for name, value in load_state_dict(str(path)).items() if isinstance(value, Tensor)}
    except Exception as error:  # pickle, zipfile and safetensors each have their own
        raise UserError(f"weights={path} is neither a safetensors file nor a torch file of plain tensors.") from error


def source_of(backbone: str, weights: str) -> dict[str, Any] | None:
    """Where timm is to load from, as its `pretrained_cfg_overlay`. None for random weights."""
    if weights == "none":
        return None
    if weights == "pretrained":
        # Weights that are on disk are loaded without asking the hub whether there are newer ones.
        known = timm.get_pretrained_cfg(backbone)
        cached = known and known.hf_hub_id and try_to_load_from_cache(known.hf_hub_id, "model.safetensors")
        if not isinstance(cached, str):
            return {}
        weights = cached
    return {"file": weights, "custom_load": _is_from_jax(weights)}


def marked_source(weights: str) -> dict[str, Any] | None:
    """A user's file with NaN for every value, which shows where its tensors land once timm has renamed them."""
    if weights in ("none", "pretrained") or _is_from_jax(weights):
        return None
    state = read_weights(Path(weights))
    marked = {name: torch.full(value.shape, torch.nan) for name, value in state.items() if value.is_floating_point()}
    if not marked:
        raise UserError(f"weights={weights} holds no weights. Give a backbone's state dict, 'pretrained' or 'none'.")
    return {"state_dict": state | marked}


def refuse_unfilled(network: nn.Module, backbone: str, weights: str) -> None:
    """`network` was loaded from `marked_source`. timm itself passes over whatever a file lacks."""
    tensors = {name: value for name, value in network.state_dict().items() if value.is_floating_point()}
    unfilled = [name for name, value in tensors.items() if not value.isnan().any()]
    if unfilled:
        raise UserError(
            f"weights={weights} does not fill {backbone}: {len(unfilled)} of its {len(tensors)} tensors are missing "
            f"({some(unfilled, 2)}). Give the weights of that backbone alone, as timm names them, or the --backbone "
            "that this file is for."
        )


def _is_from_jax(weights: str) -> bool:
    """timm's loader of these files fails by itself on a missing tensor."""
    return weights.endswith(".npz")
