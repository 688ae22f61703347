"""torchvision's Faster R-CNN with an FPN, behind the interface of ours."""

from pathlib import Path

import torch
from timm.models import adapt_input_conv
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import FeaturePyramidNetwork, box_iou, nms
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from data_tools.errors import UserError
from detect.models import scores
from detect.models.backbone import Backbone
from detect.models.faster_rcnn.boxes import lies_in
from detect.models.faster_rcnn.selection import NMS_IOU
from detect.models.layers import Normalize, full_precision
from detect.models.network import ClassRows, Network, Targets, rows_of
from detect.models.outputs import Detections
from detect.models.pretrained import NO_WEIGHTS_ADVICE, read_weights
from detect.models.specification import DETECTOR, Blueprint, Specification

_DETECTIONS = 100
_STRIDES = (4, 8, 16, 32)  # of the maps that its anchors are for
_FPN_CHANNELS = 256
_FOREGROUND_IOU = 0.5  # of its box head
_BACKGROUND = 0  # torchvision's label; classes count from 1
_NOT_SAMPLED = -1
_COCO = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1
_FIRST_CONVOLUTION = "backbone.body.conv1.weight"


class _ProposalNetwork(RegionProposalNetwork):
    """With FasterRCNN's default settings. Anchors on an ignored region are not sampled as background."""

    def __init__(self, usual: RegionProposalNetwork) -> None:
        super().__init__(
            usual.anchor_generator,
            usual.head,
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n={"training": 2000, "testing": 1000},
            post_nms_top_n={"training": 2000, "testing": 1000},
            nms_thresh=0.7,
        )

    def assign_targets_to_anchors(
        self, anchors: list[Tensor], targets: list[dict[str, Tensor]]
    ) -> tuple[list[Tensor], list[Tensor]]:
        labels, matched = super().assign_targets_to_anchors(anchors, targets)
        for label, boxes, truth in zip(labels, anchors, targets, strict=True):
            if len(truth["ignored"]):
                label[(label == _BACKGROUND) & lies_in(boxes, truth["ignored"])] = _NOT_SAMPLED
        return labels, matched


class _Channels(nn.Module):
    out_channels = _FPN_CHANNELS


class TorchvisionRCNN(Network):
    def __init__(
        self, normalize: Normalize, backbone: Backbone, classes: list[str], exclusive_boxes: bool, soften_logits: bool
    ) -> None:
        super().__init__()
        self.normalize = normalize
        self.backbone = backbone
        self.classes = classes
        self.exclusive_boxes = exclusive_boxes
        self.soften_logits = soften_logits
        channels = backbone.channels if len(backbone.channels) > 1 else backbone.channels * len(_STRIDES)
        self.fpn = FeaturePyramidNetwork(channels, _FPN_CHANNELS, LastLevelMaxPool())
        # Only its two heads are used, which leaves out the hidden resize to 800 px. Low scores are
        # kept, or most negatives would tie at 0.
        whole = detection.FasterRCNN(
            _Channels(), len(classes) + 1, box_score_thresh=0, box_detections_per_img=_DETECTIONS
        )
        self.rpn = _ProposalNetwork(whole.rpn)
        self.roi_heads = whole.roi_heads

    def _maps(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.backbone(self.normalize(images))
        if len(maps) == 1:  # a ViT has no pyramid of its own
            sizes = [[side // stride for side in images.shape[2:]] for stride in _STRIDES]
            maps = [functional.interpolate(maps[0], size, mode="bilinear") for size in sizes]
        pyramid = self.fpn({str(level): features for level, features in enumerate(maps)})
        return {level: features.float() for level, features in pyramid.items()}

    def forward(self, images: Tensor) -> Detections[Tensor]:
        maps = self._maps(images)
        batch = _listed(images)
        heads = self.roi_heads
        self.rpn.training = False  # its mode decides what it returns
        with full_precision(images):
            proposals, _ = self.rpn(batch, maps)
            logits, deltas = heads.box_predictor(heads.box_head(heads.box_roi_pool(maps, proposals, batch.image_sizes)))
            logits = scores.sigmoid(
                scores.class_log_odds(logits), self.soften_logits
            ).log()  # or its own softmax would tie
            found = heads.postprocess_detections(logits, deltas.double(), proposals, batch.image_sizes)
            padded = [self._padded(*of_image) for of_image in zip(*found, strict=True)]
        return Detections(*(torch.stack(parts) for parts in zip(*padded, strict=True)))

    def class_rows(self) -> ClassRows:
        names = [None, *self.classes]
        return rows_of("roi_heads.box_predictor.cls_score", names) | rows_of("roi_heads.box_predictor.bbox_pred", names)

    def _padded(self, boxes: Tensor, values: Tensor, labels: Tensor) -> Detections[Tensor]:
        """One image's detections, filled up to their fixed number."""
        kept = nms(boxes, values, NMS_IOU) if self.exclusive_boxes else torch.arange(len(boxes), device=boxes.device)
        unused = _DETECTIONS - len(kept)
        return Detections(
            boxes=functional.pad(boxes[kept].float(), (0, 0, 0, unused)),
            scores=functional.pad(values[kept], (0, unused)),
            classes=functional.pad(labels[kept] - 1, (0, unused)),
        )

    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        parts = zip(targets.boxes, targets.classes, targets.valid, targets.ignored, strict=True)
        truth = [
            {"boxes": boxes[valid], "labels": classes[valid] + 1, "ignored": ignored}
            for boxes, classes, valid, ignored in parts
        ]
        maps = self._maps(images)
        batch = _listed(images)
        self.rpn.training = True  # their mode decides what they return
        self.roi_heads.training = True
        with full_precision(images):
            proposals, first_stage = self.rpn(batch, maps, truth)
            if targets.has_ignored:
                proposals = [_without_ignored(*of_image) for of_image in zip(proposals, truth, strict=True)]
            _, second_stage = self.roi_heads(maps, proposals, batch.image_sizes, truth)
        return {name.removeprefix("loss_"): value for name, value in (first_stage | second_stage).items()}

    def load_whole(self, weights: str, channels: int) -> None:
        """torchvision's COCO weights for ResNet-50, downloaded or from a file, without the class layer."""
        try:
            state = _COCO.get_state_dict(weights_only=True) if weights == "coco" else read_weights(Path(weights))
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"torchvision's COCO weights could not be loaded ({error}). {NO_WEIGHTS_ADVICE} "
                "--set weights=pretrained starts from ImageNet."
            ) from error
        state = {
            name.replace("backbone.fpn.", "fpn."): value for name, value in state.items() if "box_predictor" not in name
        }
        try:
            state[_FIRST_CONVOLUTION] = adapt_input_conv(channels, state[_FIRST_CONVOLUTION])
            missing = self.load_state_dict(state, strict=False).missing_keys
        except KeyError, RuntimeError:
            missing = ["its layers have other names or shapes"]
        if wrong := [name for name in missing if "box_predictor" not in name and "num_batches" not in name]:
            raise UserError(f"weights={weights} do not fit this detector ({wrong[0]}). Use --backbone resnet50.")


def _listed(images: Tensor) -> ImageList:
    return ImageList(images, [tuple(images.shape[2:])] * len(images))


def _without_ignored(proposals: Tensor, truth: dict[str, Tensor]) -> Tensor:
    on_finding = (box_iou(proposals, truth["boxes"]) >= _FOREGROUND_IOU).any(1)
    return proposals[on_finding | ~lies_in(proposals, truth["ignored"])]


def _holds_detector(weights: str) -> bool:
    if weights in ("none", "pretrained") or weights.endswith(".npz"):
        return False
    return weights == "coco" or any("roi_heads" in name for name in read_weights(Path(weights)))


def _build(blueprint: Blueprint) -> TorchvisionRCNN:
    whole = _holds_detector(blueprint.weights)
    weights = "none" if whole else blueprint.weights
    backbone = Backbone(blueprint.backbone, blueprint.channels, weights, _STRIDES[0], blueprint.size)
    network = TorchvisionRCNN(
        Normalize.of(blueprint),
        backbone,
        classes=blueprint.task.findings,
        exclusive_boxes=blueprint.exclusive_boxes,
        soften_logits=blueprint.soften_logits,
    )
    if whole:
        network.load_whole(blueprint.weights, blueprint.channels)
    return network


TORCHVISION = Specification(
    name="torchvision",
    title="torchvision's Faster R-CNN",
    role=DETECTOR,
    build=_build,
    named_weights={"coco": "resnet50"},
    owns_weights=_holds_detector,
    learns_from_unboxed=False,  # it has no image-level loss
    learning_rate=2e-4,  # its heads have no normalisation
    fixed_shapes=False,
)
