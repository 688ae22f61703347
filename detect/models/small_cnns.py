"""The classic small classifiers: a few convolutions, then dense layers."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from detect.models.classifiers import Classifier, Head, output_names
from detect.models.layers import Normalize
from detect.models.specification import CLASSIFIER, Blueprint, Specification

_LEARNING_RATE = 1e-3  # Adam's usual one, as nothing is pretrained


class DenseHead(Head):
    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, dropout: float) -> None:
        super().__init__()
        self.hidden = nn.ModuleList([nn.Linear(*widths) for widths in pairwise([inputs, *hidden])])
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden[-1], outputs)

    def _activations(self, features: Tensor) -> list[Tensor]:
        values = features.flatten(1)
        activations = []
        for layer in self.hidden:
            values = layer(values).relu()
            activations.append(values)
        return activations

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.dropout(self._activations(features)[-1]))

    def heat(self, features: Tensor, chosen: Tensor) -> Tensor:
        """Activation times gradient. The gradient is written out, so that it can be exported."""
        gradient = chosen @ self.output.weight
        for layer, active in reversed(list(zip(self.hidden, self._activations(features), strict=True))):
            gradient = (gradient * (active > 0)) @ layer.weight  # type: ignore[operator]
        return (gradient.view(features.shape) * features).sum(1)


def _specify(
    name: str, block: Callable[[int, int], list[nn.Module]], widths: list[int], dense: list[int], least_side: int
) -> Specification[Classifier]:
    """`block` gives the layers that lead from one of the `widths` to the next."""

    def build(blueprint: Blueprint) -> Classifier:
        blocks = [block(inputs, outputs) for inputs, outputs in pairwise([blueprint.channels, *widths])]
        layers = nn.Sequential(*(layer for layers in blocks for layer in layers))
        width, height = blueprint.size
        features = layers.eval()(torch.zeros(1, blueprint.channels, height, width))
        head = DenseHead(features.numel(), dense, len(output_names(blueprint.task)), blueprint.dropout)
        return Classifier(Normalize.of(blueprint), layers.train(), head, blueprint.task, blueprint.soften_logits)

    return Specification(
        name=name,
        role=CLASSIFIER,
        build=build,
        takes_backbone=False,
        least_side=least_side,
        learning_rate=_LEARNING_RATE,
    )


def _plain_block(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(2)]


def _batchnorm_block(inputs: int, outputs: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25)]


def _lenet_block(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 5), nn.ReLU(), nn.MaxPool2d(2)]


SMALL_CNN = _specify("small-cnn", _plain_block, widths=[32, 64, 128, 128], dense=[128], least_side=48)
BATCHNORM_CNN = _specify("batchnorm-cnn", _batchnorm_block, widths=[32, 64, 128], dense=[256], least_side=32)
LENET = _specify("lenet", _lenet_block, widths=[6, 16], dense=[120, 84], least_side=32)
