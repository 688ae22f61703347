"""The direct classifier, and its usual form: a timm backbone under a pooled map of logits."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.task import ANY, Task
from detect.models import scores
from detect.models.backbone import Backbone
from detect.models.layers import Normalize, full_precision, image_loss, pool
from detect.models.network import ClassRows, Network, Targets, rows_of
from detect.models.outputs import Classification
from detect.models.specification import CLASSIFIER, Blueprint, Specification

_COARSEST_STRIDE = 32
_INITIAL_SPREAD = 0.01  # of the last layer's weights, so that every class starts about as likely
_HINT_LOSS_WEIGHT = 0.5  # finding comes first
_RULED_OUT = -1e4  # a log-probability


def output_names(task: Task) -> list[str]:
    """What a classifier has a logit for. Under a softmax, "any finding" is the sum of the finding classes."""
    return [*(task.classes if task.softmax else task.targets), *task.patient_classes]


class Head(nn.Module, ABC):
    """Calling it turns `[B, C, h, w]` features into `[B, K]` logits."""

    @abstractmethod
    def heat(self, features: Tensor, chosen: Tensor) -> Tensor:
        """The `[B, h, w]` class activation map of the logits where `chosen` `[B, K]` is 1."""


class MapHead(Head):
    """A logit for each class at each place, then pooled: the map is the class activation."""

    def __init__(self, channels: int, outputs: int, dropout: float, normed: bool) -> None:
        super().__init__()
        self.normed = normed
        self.dropout = nn.Dropout2d(dropout)
        self.output = nn.Conv2d(channels, outputs, 1)
        nn.init.normal_(self.output.weight, std=_INITIAL_SPREAD)

    def forward(self, features: Tensor) -> Tensor:
        return pool(self.output(self.dropout(self._input(features))))

    def heat(self, features: Tensor, chosen: Tensor) -> Tensor:
        return (self.output(self._input(features)) * chosen[..., None, None]).sum(1)

    def _input(self, features: Tensor) -> Tensor:
        if not self.normed:
            return features
        return functional.layer_norm(features.permute(0, 2, 3, 1), [self.output.in_channels]).permute(0, 3, 1, 2)


class Classifier(Network):
    """`backbone` returns one feature map, or several of which the last is used."""

    is_finding: Tensor  # for each logit

    def __init__(self, normalize: Normalize, backbone: nn.Module, head: Head, task: Task, soften_logits: bool) -> None:
        super().__init__()
        self.normalize = normalize
        self.backbone = backbone
        self.head = head
        self.task = task
        self.soften_logits = soften_logits
        names = output_names(task)
        self.first_hint = len(names) - len(task.patient_classes)
        is_finding = [name in task.findings or name == ANY and self.first_hint == 1 for name in names]
        self.register_buffer("is_finding", torch.tensor(is_finding), persistent=False)

    def _features(self, images: Tensor) -> Tensor:
        features = self.backbone(self.normalize(images))
        return (features[-1] if isinstance(features, list) else features).float()

    def forward(self, images: Tensor) -> Classification[Tensor]:
        features = self._features(images)
        with full_precision(images):
            logits = self.head(features)
            heat = self.head.heat(features, scores.likeliest(logits, self.is_finding).float())
            return Classification(scores.sigmoid(self.log_odds(logits), self.soften_logits), heat)

    def log_odds(self, logits: Tensor) -> Tensor:
        """Of each of the task's targets, and then of its patient classes."""
        if not self.task.softmax:
            return logits
        of_classes = logits[:, : self.first_hint]
        parts = [scores.class_log_odds(of_classes)]
        if self.task.has_any:
            parts.insert(0, scores.log_odds(of_classes, self.is_finding[: self.first_hint]))
        if self.task.patient_classes:
            parts.append(logits[:, self.first_hint :].double())
        return torch.cat(parts, 1)

    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        features = self._features(images)
        with full_precision(images):
            logits = self.head(features)
        losses = {"image": self._image_loss(logits[:, : self.first_hint], targets)}
        if self.task.patient_classes:
            losses["hints"] = _HINT_LOSS_WEIGHT * image_loss(logits[:, self.first_hint :], targets.hints)
        return losses

    def _image_loss(self, logits: Tensor, targets: Targets) -> Tensor:
        if not self.task.softmax:
            return image_loss(logits, targets.truth)
        truth = targets.truth[:, -len(self.task.classes) :]
        # A positive image of no stated class may be of any finding class.
        allowed = torch.where(truth < 0, self.is_finding[: self.first_hint], truth > 0)
        return -functional.log_softmax(logits, 1).masked_fill(~allowed, _RULED_OUT).logsumexp(1).mean()

    def class_rows(self) -> ClassRows:
        healthy = self.task.negative if self.task.softmax else None
        return rows_of("head.output", [None if name == healthy else name for name in output_names(self.task)])


def _build(blueprint: Blueprint) -> Classifier:
    backbone = Backbone(blueprint.backbone, blueprint.channels, blueprint.weights, _COARSEST_STRIDE, blueprint.size)
    head = MapHead(
        backbone.channels[-1], len(output_names(blueprint.task)), blueprint.dropout, blueprint.normed_features
    )
    return Classifier(Normalize.of(blueprint), backbone, head, blueprint.task, blueprint.soften_logits)


TIMM_CLASSIFIER = Specification(name="timm", role=CLASSIFIER, build=_build)
