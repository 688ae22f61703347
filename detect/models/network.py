"""What every network takes and does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from detect.models.outputs import Classification, Detections

# For each tensor whose shape depends on the classes: what its rows, or equal groups of them, stand for.
# None is for what is no finding, such as a box's deltas or the background.
ClassRows = dict[str, Sequence[str | None]]


class Targets(NamedTuple):
    """The truth about a batch, padded to G boxes and I ignored regions an image."""

    boxes: Tensor  # [B, G, 4]
    classes: Tensor  # [B, G], places in Task.findings
    valid: Tensor  # [B, G], false for padding, which comes last
    drawn: Tensor  # [B], false where the boxes are guessed: they teach where a finding is, but not its extent
    complete: Tensor  # [B], true if every finding has a box, so that the rest is background
    truth: Tensor  # [B, len(Task.targets)]: 1, 0, or -1 where it is not known. A guess shares 1 among classes
    hints: Tensor  # [B, len(Task.patient_classes)]: the chance that the image's finding is of each, or -1
    ignored: Tensor  # [B, I, 4], neither finding nor background. Padding has no area, and I may be 0

    @property
    def has_ignored(self) -> bool:
        """Read from the shape, so it is the same for every batch and does not wait for the device."""
        return self.ignored.shape[1] > 0


class Network(nn.Module, ABC):
    """Images are `[B, C, H, W]` floats in [0, 1]. Pretrained layers are kept under `backbone`."""

    @abstractmethod
    def forward(self, images: Tensor) -> Detections[Tensor] | Classification[Tensor]: ...

    @abstractmethod
    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Weighted terms by name. Training minimises their sum, and logs each."""

    @abstractmethod
    def class_rows(self) -> ClassRows:
        """By which fine-tuning finds each class's weights."""


def rows_of(layer: str, names: Sequence[str | None]) -> ClassRows:
    return {f"{layer}.weight": names, f"{layer}.bias": names}
