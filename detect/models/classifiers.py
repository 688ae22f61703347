"""The direct classifier: on a timm backbone, or as one of the classic small networks."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.task import Task
from detect.models.backbone import Backbone
from detect.models.layers import Normalize, full_precision, image_loss, pool
from detect.models.structures import Classification, Targets


class MapHead(nn.Module):
    """A logit for each class at each place, then pooled: the map is the class activation."""

    def __init__(self, channels: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.output = nn.Dropout2d(dropout), nn.Conv2d(channels, outputs, 1)
        nn.init.normal_(self.output.weight, std=0.01)

    def forward(self, features: Tensor) -> Tensor:
        return pool(self.output(self.dropout(features)))

    def heat(self, features: Tensor, chosen: Tensor) -> Tensor:
        return (self.output(features) * chosen[..., None, None]).sum(1)


class DenseHead(nn.Module):
    def __init__(self, sizes: list[int], dropout: float) -> None:
        super().__init__()
        self.hidden = nn.ModuleList([nn.Linear(a, b) for a, b in pairwise(sizes[:-1])])
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(sizes[-2], sizes[-1])

    def _activations(self, features: Tensor) -> list[Tensor]:
        found = [features.flatten(1)]
        for layer in self.hidden:
            found.append(layer(found[-1]).relu())
        return found[1:]

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.dropout(self._activations(features)[-1]))

    def heat(self, features: Tensor, chosen: Tensor) -> Tensor:
        """Activation times gradient. The gradient is written out, so that it can be exported."""
        gradient = chosen @ self.output.weight
        for layer, active in reversed(list(zip(self.hidden, self._activations(features), strict=True))):
            gradient = (gradient * (active > 0)) @ layer.weight  # type: ignore[operator]
        return (gradient.view(features.shape) * features).sum(1)


class Classifier(nn.Module):
    outputs_are_findings: Tensor

    def __init__(self, normalize: Normalize, backbone: nn.Module, head: MapHead | DenseHead, task: Task) -> None:
        super().__init__()
        self.normalize, self.backbone, self.head, self.task = normalize, backbone, head, task
        names = task.classes if task.softmax else task.targets
        is_finding = [name in task.findings or len(names) == 1 for name in names]
        self.register_buffer("outputs_are_findings", torch.tensor(is_finding).float(), persistent=False)

    def _features(self, images: Tensor) -> Tensor:
        features = self.backbone(self.normalize(images))
        return (features[-1] if isinstance(self.backbone, Backbone) else features).float()

    def forward(self, images: Tensor) -> Classification:
        features = self._features(images)
        with full_precision(images):
            logits = self.head(features).double()  # in fp32, confident scores would tie at 1
            scores = logits.softmax(1) if self.task.softmax else logits.sigmoid()
            findings = scores * self.outputs_are_findings
            heat = self.head.heat(features, (findings == findings.amax(1, keepdim=True)).float())
            if self.task.softmax and self.task.has_any:
                scores = torch.cat([findings.sum(1, keepdim=True).clamp(max=1), scores], 1)
        return Classification(scores, heat)

    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        features = self._features(images)
        with full_precision(images):
            logits = self.head(features)
        if not self.task.softmax:
            return {"image": image_loss(logits, targets.truth)}
        # A positive image of no stated class may be of any finding class.
        truth = targets.truth[:, -logits.shape[1] :]
        allowed = torch.where(truth < 0, self.outputs_are_findings, truth) > 0
        return {"image": -functional.log_softmax(logits, 1).masked_fill(~allowed, -1e4).logsumexp(1).mean()}


def small_network(name: str, channels: int) -> tuple[nn.Module, list[int]]:
    """The convolutions of a classic network, and the widths of its dense layers."""
    layers: list[nn.Module] = []
    if name == "lenet":
        for a, b in pairwise([channels, 6, 16]):
            layers += [nn.Conv2d(a, b, 5), nn.ReLU(), nn.MaxPool2d(2)]
        return nn.Sequential(*layers), [120, 84]
    if name == "batchnorm-cnn":
        for a, b in pairwise([channels, 32, 64, 128]):
            layers += [nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25)]
        return nn.Sequential(*layers), [256]
    for a, b in pairwise([channels, 32, 64, 128, 128]):
        layers += [nn.Conv2d(a, b, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers), [128]
