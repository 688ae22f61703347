"""torchvision's Faster R-CNN with a ResNet and an FPN, behind the interface of ours."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.models import adapt_input_conv
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import detection
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from data_tools.errors import UserError
from detect.models.backbone import NO_WEIGHTS_ADVICE, Backbone
from detect.models.layers import Normalize, full_precision
from detect.models.structures import Detections, Targets

_DETECTIONS = 100
_COCO = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1


class TorchvisionRCNN(nn.Module):
    def __init__(self, normalize: Normalize, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.normalize, self.backbone = normalize, backbone
        self.fpn = FeaturePyramidNetwork(backbone.channels, 256, LastLevelMaxPool())
        # Only its two heads are used, which leaves out the hidden resize to 800 px. Low scores are
        # kept, or most negatives would tie at 0.
        whole = detection.FasterRCNN(_Channels(), classes + 1, box_score_thresh=0, box_detections_per_img=_DETECTIONS)
        self.rpn, self.roi_heads = whole.rpn, whole.roi_heads

    def _run(self, images: Tensor, truth: list[dict[str, Tensor]] | None) -> tuple[Any, dict[str, Tensor]]:
        maps = self.fpn({str(level): found for level, found in enumerate(self.backbone(self.normalize(images)))})
        with full_precision(images):
            maps = {name: found.float() for name, found in maps.items()}
            self.rpn.training = self.roi_heads.training = truth is not None  # their mode decides what they return
            batch = detection.image_list.ImageList(images, [tuple(images.shape[2:])] * len(images))
            proposals, first = self.rpn(batch, maps, truth)
            found, second = self.roi_heads(maps, proposals, batch.image_sizes, truth)
        return found, first | second

    def forward(self, images: Tensor) -> Detections:
        def stacked(name: str) -> Tensor:
            rows = [item[name].movedim(0, -1) for item in found]
            return torch.stack([functional.pad(r, (0, _DETECTIONS - r.shape[-1])).movedim(-1, 0) for r in rows])

        found, _ = self._run(images, None)
        return Detections(stacked("boxes"), stacked("scores"), (stacked("labels") - 1).clamp(min=0))

    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """It has no image-level loss, so the sampler gives it only images whose findings all have boxes."""
        parts = zip(targets.boxes, targets.classes, targets.valid, strict=True)
        return self._run(images, [{"boxes": b[v], "labels": c[v] + 1} for b, c, v in parts])[1]

    def load_coco(self, weights: str, channels: int) -> None:
        """torchvision's COCO weights for ResNet-50, downloaded or from a file, without the class layer."""
        try:
            state = _COCO.get_state_dict(weights_only=True) if weights == "coco" else _read(Path(weights))
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"torchvision's COCO weights could not be loaded ({error}). {NO_WEIGHTS_ADVICE} "
                "--set weights=pretrained starts from ImageNet."
            ) from error
        state = {
            name.replace("backbone.fpn.", "fpn."): value for name, value in state.items() if "box_predictor" not in name
        }
        state["backbone.body.conv1.weight"] = adapt_input_conv(channels, state["backbone.body.conv1.weight"])
        missing = self.load_state_dict(state, strict=False).missing_keys
        if wrong := [name for name in missing if "box_predictor" not in name and "num_batches" not in name]:
            raise UserError(f"weights={weights} do not fit this detector ({wrong[0]}). Use --backbone resnet50.")


class _Channels(nn.Module):
    out_channels = 256


def _read(path: Path) -> dict[str, Tensor]:
    return load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)


def holds_detector(weights: str) -> bool:
    """Whether `weights` are those of a whole detector, and not of a backbone."""
    return weights == "coco" or Path(weights).is_file() and any("roi_heads" in key for key in _read(Path(weights)))
