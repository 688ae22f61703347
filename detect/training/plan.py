"""Choosing what the user left open, from the training split and the machine. Needs no torch."""

import math
import re
from typing import Any

import numpy as np

from data_tools.dataset.folder import Dataset
from data_tools.dataset.unlocated import unlocated
from data_tools.errors import UserError
from data_tools.pixels.geometry import overlaps
from data_tools.status import is_boxed, is_negative, is_unboxed
from data_tools.tables import CORNERS
from detect.config import WHOLE_BACKBONE, Config, Plan, window_share
from detect.machine import Machine
from detect.models.specification import Specification
from detect.training.sampling import epoch_size
from detect.training.series import share_going_on, share_with_neighbours, slice_spacing
from detect.training.sizes import USUAL_SIDE, box_sides, choose_size, round_side, training_rows

DETECTOR_SETTINGS = (
    "crop",
    "quarter_turns",
    "hard_negatives",
    "stride",
    "last_stride",
    "anchors",
    "proposals",
    "width",
    "exclusive_boxes",
)

_WITH_NEIGHBOURS = 0.8  # the share of slices that need one, for three slices to be worth their cost
_THIN_SLICES = 2.5  # mm. Further apart, neighbouring slices show other things, and are of no use as channels
_GOING_ON = 0.5  # the share of positive slices whose finding must be on a neighbour too, for rescoring to help
_CPU_BACKBONE = "convnext_atto.d2_in1k"
_SMALLEST_ANCHOR = 4  # pixels
_ANCHOR_SPAN = 8  # one anchor learns boxes of any shape, the largest this many times the side of the smallest
_SMALL_BELOW = 32  # pixels, as in COCO. Such findings take long to learn
_LOCAL_BELOW = 128  # pixels: larger findings need the backbone's last stage
_FINE_STRIDE_BELOW = 10  # pixels: such a box would have little more than one cell of stride 8
_CROWDED = 0.99  # the quantile of boxes an image that proposals allow for
_PROPOSALS_A_BOX = 3
_MOST_PROPOSALS = 1000
_SAME_PLACE_IOU = 0.3  # a little below that of NMS, as predicted boxes are not exact
_WINDOW_IN_BOXES = 2  # a window's side, so that it shows a large box with its surroundings
_SMALLEST_WINDOW = 64
_MANY_UNBOXED = 0.1  # for each boxed image
_SLOW_PIXELS = 4  # times the usual: from here on, the clock bounds training

MINE_FROM = 0.2  # the share of the budget after which the detector's mistakes mean something
FEWEST_MINED = 200  # negatives; with fewer, the hardest would be a handful of images, learnt by heart
_SCORED_FOR_EACH_SEEN = 0.7  # looking costs a third of what training does, so about a twentieth of the budget

# Generous rates of training, in samples of the usual size a second.
_CORE_RATE = 60
_GPU_RATE = 5000
_LEAST_PIXELS = 0.25  # times the usual: a smaller sample is no quicker
_ALWAYS_CACHED = 5000  # images


def affordable_to_score(images_seen: int, image_share: float) -> int:
    return int(_SCORED_FOR_EACH_SEEN * images_seen * image_share)


def make_plan(
    dataset: Dataset, config: Config, machine: Machine, detector: Specification, classifier: Specification
) -> Plan:
    """For both models at once, so that their race is fair."""
    planner = _Planner(dataset, config, machine)
    planner.choose_slices()
    backbone = planner.choose_backbone(detector, classifier)
    planner.choose("learning_rate", _learning_rate(backbone, config, detector, classifier), "suits this backbone")
    planner.choose_classifier(backbone)
    planner.choose_stages(detector, backbone)
    planner.choose_heads()
    crop = planner.choose_windows(detector)
    batch_size = planner.choose_batches(crop)
    epochs = planner.choose_budget(crop)
    planner.choose_mining(crop, batch_size, epochs)
    planner.choose_reach(crop, epochs)
    return Plan(**planner.values, reasons=planner.reasons)


class _Planner:
    def __init__(self, dataset: Dataset, config: Config, machine: Machine) -> None:
        self.dataset = dataset
        self.config = config
        self.machine = machine
        self.gpu = machine.device == "cuda"
        self.values: dict[str, Any] = {"minutes": None, "epochs": None}
        self.reasons: dict[str, str] = {}
        self.rows = training_rows(dataset)
        self.status = dataset.images["status"].iloc[self.rows]
        bags = self._choose_guessing()
        self.epoch_size = epoch_size(dataset.images.iloc[self.rows], dataset.task, config, bags)
        self.size = self.choose("size", *choose_size(dataset, self.gpu))
        self.pixels = math.prod(self.size) / USUAL_SIDE**2
        sides = box_sides(dataset, self.size, config.resize == "stretch", self.rows)
        self.tiny_box, self.small_box, self.usual_box, self.large_box = np.quantile(
            sides if len(sides) else self.size, [0.05, 0.25, 0.5, 0.95]
        )

    def choose(self, name: str, value: Any, reason: str) -> Any:
        """A setting that the user gave always wins."""
        given = getattr(self.config, name)
        self.values[name] = value if given is None else given
        self.reasons[name] = reason if given is None else "as you set it"
        return self.values[name]

    def _choose_guessing(self) -> int:
        """Gives the number of patients whose images get guessed labels."""
        patients = self.dataset.images["group"].iloc[self.rows][unlocated(self.dataset).iloc[self.rows]].nunique()
        unboxed = int(is_unboxed(self.status).sum()) if self.dataset.task.has_boxes else 0
        if not patients and not unboxed:
            return 0
        guess = self.choose("guess_labels", True, "some findings are known of a patient or an image, but not located")
        return patients if guess else 0

    def choose_slices(self) -> None:
        ordered = (self.dataset.images["series"] != "").all()
        if self.config.slices == 3 and not ordered:
            raise UserError(
                "slices=3 needs ordered slices: DICOM with positions, volumes, or files prepared with a pattern "
                r"for the series and the slice number, such as --set 'series=(\d+)_(\d+)'."
            )
        if not ordered or share_with_neighbours(self.dataset, self.rows) < _WITH_NEIGHBOURS:
            self.choose("slices", 1, "the images are not ordered slices")
            self.choose("rescore", False, "the images are not ordered slices")
            return
        spacing = slice_spacing(self.dataset, self.rows)
        if spacing is None:
            self.choose("slices", 1, "the distance between slices is not known")
        else:
            self.choose("slices", 3 if spacing <= _THIN_SLICES else 1, f"slices are {spacing:.2g} mm apart")
        if share_going_on(self.dataset, self.rows) >= _GOING_ON:
            self.choose("rescore", True, "findings go on from slice to slice")
        else:
            self.choose("rescore", False, "most findings are on one slice only")

    def choose_backbone(self, detector: Specification, classifier: Specification) -> str:
        if min(self.size) < classifier.least_side:
            raise UserError(f"{classifier.name} needs --size {classifier.least_side} or more.")
        if self.config.weights in detector.named_weights:
            backbone = self.choose("backbone", detector.named_weights[self.config.weights], "the weights are for it")
        elif self.gpu and detector.light:
            backbone = self.choose("backbone", "convnext_tiny.fb_in22k_ft_in1k", "a GPU affords a stronger backbone")
        else:
            backbone = self.choose("backbone", _CPU_BACKBONE, "small, and quick on a CPU")
        if backbone == _CPU_BACKBONE and not self.gpu and self.config.weights != "none":
            self.choose("freeze_depthwise", True, "on a CPU, their gradients would take a third of each step")
        else:
            self.choose("freeze_depthwise", False, "every layer learns")
        return backbone

    def choose_classifier(self, backbone: str) -> None:
        # A ConvNeXt's last norm is in the head that timm takes off, and its features are large without it.
        self.values["normed_features"] = backbone.startswith("convnext")
        if backbone == _CPU_BACKBONE and self.config.weights != "none" and self.config.learning_rate is None:
            self.choose("classifier_learning_rate", 1.5e-4, "one label an image gives noisier steps than boxes do")
        else:
            self.values["classifier_learning_rate"] = self.config.classifier_learning_rate

    def choose_stages(self, detector: Specification, backbone: str) -> None:
        if self.config.last_stride == 16 and not detector.light:
            raise UserError(f"architecture={detector.name} needs the whole backbone. Leave out last_stride.")
        is_local = self.dataset.task.has_boxes and self.large_box < _LOCAL_BELOW
        if is_local and backbone == _CPU_BACKBONE and detector.light:
            self.choose("last_stride", 16, "findings are local, so the detector does without the last stage")
        else:
            self.choose("last_stride", WHOLE_BACKBONE, "the whole backbone")

    def choose_heads(self) -> None:
        count = math.ceil(math.log(self.large_box / self.tiny_box, _ANCHOR_SPAN))
        sides = np.geomspace(self.tiny_box, self.large_box, 2 * count + 1)[1::2] if count > 1 else [self.usual_box]
        anchors = [max(_SMALLEST_ANCHOR, round(side)) for side in sides]
        self.choose(
            "anchors",
            anchors,
            f"the median box is {self.usual_box:.0f} px, and one in twenty is over {self.large_box:.0f}",
        )
        self.values["segments"] = True
        stride = 4 if self.small_box < _FINE_STRIDE_BELOW else 8
        self.choose("stride", stride, f"a quarter of the boxes are under {self.small_box:.0f} px")
        counts = np.bincount(self.dataset.box_rows, minlength=len(self.dataset.images))[self.rows]
        crowd = int(np.quantile(counts[counts > 0], _CROWDED)) if counts.any() else 1
        fewest = 32 if self.gpu else 16
        proposals = int(np.clip(_PROPOSALS_A_BOX * crowd, fewest, _MOST_PROPOSALS))
        self.choose("proposals", proposals, f"nearly all images have {crowd} or fewer boxes")
        if self.gpu:
            self.choose("width", 128, "a GPU affords wide heads")
        else:
            self.choose("width", 64, "light heads leave time to the backbone")
        if len(self.dataset.task.findings) == 1:
            self.values["exclusive_boxes"] = False
        elif _classes_share_places(self.dataset, self.rows):
            self.choose("exclusive_boxes", False, "true boxes of different classes overlap")
        else:
            self.choose("exclusive_boxes", True, "true boxes of different classes never overlap much")

    def choose_windows(self, detector: Specification) -> int:
        usual = USUAL_SIDE * (1.5 if self.gpu else 0.5)
        window = round_side(max(_WINDOW_IN_BOXES * self.large_box, usual))
        if window_share(window, self.size) > 1 / 2:
            crop = self.choose("crop", 0, "findings are large enough for the detector to train on whole images")
        elif is_unboxed(self.status).sum() > _MANY_UNBOXED * is_boxed(self.status).sum():
            crop = self.choose("crop", 0, "many findings have no box, and could be cut off")
        else:
            crop = self.choose(
                "crop", window, "findings fill little of an image, so the detector trains on windows around them"
            )
        if 0 < crop < _SMALLEST_WINDOW:
            raise UserError(f"crop={crop} is too small. Use {_SMALLEST_WINDOW} or more, or 0 for whole images.")
        if crop and self.config.flip:
            self.choose("quarter_turns", True, "what a window shows has no fixed way up")
        else:
            self.choose("quarter_turns", False, "only windows that may be mirrored are turned")
        mirror = self.config.flip and detector.light and (self.gpu or self._has_small_findings(crop))
        self.choose("flip_average", mirror, "it pays for small findings, and halves the speed of prediction")
        return crop

    def _has_small_findings(self, crop: int) -> bool:
        return crop > 0 and self.usual_box < _SMALL_BELOW

    def choose_batches(self, crop: int) -> int:
        pixels = min(self.pixels, (crop / USUAL_SIDE) ** 2) if crop else self.pixels
        batch_size = self.choose("batch_size", _batch_size(pixels, self.machine), "suits the size and machine")
        whole = self.config.batch_size or _batch_size(self.pixels, self.machine)
        self.values["whole_batch_size"] = self.config.whole_batch_size or whole
        if self.machine.bf16:
            self.choose("precision", "bf16", "the hardware has bf16")
        else:
            self.choose("precision", "fp32", "the hardware lacks bf16")
        return batch_size

    def choose_budget(self, crop: int) -> int | None:
        """The epochs, or None where the clock bounds training."""
        each = self.epoch_size
        epochs = None
        slow = self._has_small_findings(crop) or (self.gpu and crop > 0) or self.pixels > _SLOW_PIXELS
        if self.config.minutes or (slow and self.config.epochs is None):
            minutes = round(float(np.clip(each / 200, 1, 5) if self.gpu else np.clip(each / 50, 2, 15)))
            self.choose(
                "minutes", minutes, "small findings or large images are slow to learn; --epochs repeats exactly"
            )
        else:
            images = 200_000 if self.gpu else max(8_000, 16_000 / self.pixels)  # a few minutes' worth
            most = np.clip(4_000 / each, 50, 150)  # a small set needs more passes to make enough updates
            epochs = round(np.clip(images / each, 1, most))
            reason = f"about {epochs * each:,} images; --minutes bounds by the clock instead"
            epochs = self.choose("epochs", epochs, reason)
        self.choose("average_weights", True, "after 30 epochs, a mean of weights does better than the latest")
        self.choose("patience", max(10, (epochs or 0) // 3), "checks without gain before stopping early")
        return epochs

    def choose_mining(self, crop: int, batch_size: int, epochs: int | None) -> None:
        if not crop:
            self.choose("hard_negatives", False, "whole images already show every false alarm")
        elif self.config.folds is None and is_negative(self.status).sum() < FEWEST_MINED:
            self.choose("hard_negatives", False, "there are too few negatives to choose from")
        elif self.config.folds is None and epochs and not self._affords_mining(crop, batch_size, epochs):
            self.choose("hard_negatives", False, "looking for them would cost too much of so few epochs")
        else:
            self.choose("hard_negatives", True, "windows seldom fall on false alarms")

    def choose_reach(self, crop: int, epochs: int | None) -> None:
        """Images that the budget could never get to are not worth decoding."""
        if epochs:
            most = epochs * self.epoch_size
        else:
            pixels = max(_LEAST_PIXELS, self.pixels * window_share(crop, self.size))
            rate = _GPU_RATE if self.gpu else _CORE_RATE * self.machine.cores
            most = round(60 * self.values["minutes"] * rate / pixels)
        most = max(_ALWAYS_CACHED, most)
        if self.config.most_images or len(self.rows) > most:
            self.choose("most_images", most, "the budget reaches no more negatives, so only a sample is decoded")

    def _affords_mining(self, crop: int, batch_size: int, epochs: int) -> bool:
        first = next(epoch for epoch in range(1, epochs + 1) if epoch / epochs >= MINE_FROM)
        images_seen = first * math.ceil(self.epoch_size / batch_size) * batch_size
        return first < epochs and affordable_to_score(images_seen, window_share(crop, self.size)) >= FEWEST_MINED


def _learning_rate(backbone: str, config: Config, detector: Specification, classifier: Specification) -> float:
    if own := detector.learning_rate or classifier.learning_rate:
        return own
    if config.weights == "none":
        return 1e-3  # Adam's usual one
    if re.fullmatch(r"resnet\d+(\.a1_in1k)?", backbone):
        return 2e-3  # timm's default ResNet weights are large, and move slowly
    if backbone == _CPU_BACKBONE:
        return 5e-4
    has_batch_norm = backbone.startswith(("resnet", "mobilenet", "efficientnet", "regnet"))
    return 4e-4 if has_batch_norm else 2e-4


def _batch_size(pixels: float, machine: Machine) -> int:
    """For samples of `pixels` times the usual. On a CPU, small batches make more updates in the same time."""
    if machine.device == "cuda":
        fitting = machine.gpu_memory * 4 / pixels  # a usual sample takes a quarter of a GiB
        return min(32, 2 ** int(np.log2(max(2, fitting))))
    if pixels < 0.6:
        return 16
    if pixels <= 5:
        return 8
    return 4 if pixels <= 12 else 2


def _classes_share_places(dataset: Dataset, rows: np.ndarray) -> bool:
    """Whether, on any of these images, true boxes of two classes overlap as two boxes on one finding would."""
    boxes = dataset.boxes.assign(row=dataset.box_rows)[np.isin(dataset.box_rows, rows)]
    boxes = boxes[boxes.groupby("row")["class"].transform("nunique") > 1]
    corners = boxes[CORNERS].to_numpy(float)
    classes = boxes["class"].factorize()[0]
    for members in boxes.groupby("row").indices.values():
        differ = classes[members, None] != classes[members]
        if (differ & (overlaps(corners[members], corners[members]) > _SAME_PLACE_IOU)).any():
            return True
    return False
