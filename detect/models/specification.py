"""What the rest of detect knows about a kind of model. Needs no torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from data_tools.pixels.geometry import Size
from data_tools.task import Task
from detect.config import ModelName
from detect.models.outputs import Classification, Detections


@dataclass(frozen=True)
class Blueprint:
    """The plain values that a network is built from. docs/training.md explains those that are settings."""

    task: Task
    size: Size
    mean: Sequence[float]  # for each input channel
    std: Sequence[float]
    centre_each_image: bool
    backbone: str
    weights: str  # "pretrained", "none" or a file
    dropout: float
    stride: int
    last_stride: int | None  # of the detector's backbone; None for all of it
    segments: bool  # whether the detector has the head that learns a map of findings
    normed_features: bool  # whether the classifier's head gets them through a layer norm
    anchors: Sequence[float]
    proposals: int
    width: int
    exclusive_boxes: bool
    soften_logits: bool  # see scores.py

    @property
    def channels(self) -> int:
        return len(self.mean)


@dataclass(frozen=True)
class Role:
    """One of the two models that a run compares."""

    name: ModelName
    output: type[Detections] | type[Classification]
    monitored: tuple[str, ...]  # the validation metrics whose mean picks the best checkpoint

    @property
    def finds_boxes(self) -> bool:
        """Such a model may train on windows and hard negatives, and is mostly shown positives that have boxes."""
        return self.output is Detections


# AP alone is noisy on a few dozen patients, and AP50 alone soon saturates.
DETECTOR = Role("detector", Detections, monitored=("val_ap50", "val_ap"))
CLASSIFIER = Role("classifier", Classification, monitored=("val_auroc",))
ROLES: Mapping[str, Role] = {role.name: role for role in (DETECTOR, CLASSIFIER)}


@dataclass(frozen=True)
class Specification[Built]:
    name: str  # the setting `architecture` picks a detector by it, and `backbone` a classifier
    role: Role
    title: str = field(default="", kw_only=True)  # of a detector, in a report's methods

    # How it is built.
    build: Callable[[Blueprint], Built]
    takes_backbone: bool = True  # false for a network that is whole in itself, and has no pretrained weights
    named_weights: Mapping[str, str] = field(default_factory=dict)  # values of `weights`, each with its backbone
    owns_weights: Callable[[str], bool] = lambda weights: False  # whether they are for it, and not for a backbone

    # How it is fed and sampled.
    least_side: int = 0
    learns_from_unboxed: bool = True  # from images with a finding that has no box

    # How it is trained.
    learning_rate: float | None = None  # where the backbone does not decide it
    head_learning_rate: float = 0  # what its new layers would like, if the backbone's is lower
    light: bool = False  # cheap enough for a stronger backbone on a GPU, and for test-time augmentation

    # With no loop over images and no shape that depends on values, a step is a CUDA graph and the model an ONNX graph.
    fixed_shapes: bool = True
