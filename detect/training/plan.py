"""Choosing what the user left open, from the training split and the machine. Needs no torch."""

import re
from typing import Any

import numpy as np

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.pixels.geometry import Size
from data_tools.tables import CORNERS
from detect.config import SMALL_NETWORKS, Config, Plan
from detect.machine import Machine
from detect.training.sampling import epoch_size

_USUAL = 256  # pixels a side, where nothing asks for more


def _round(value: float, step: int = 32) -> int:
    return max(2 * step, step * round(value / step))


def box_sides(dataset: Dataset, canvas: Size, stretch: bool = False, rows: np.ndarray | None = None) -> np.ndarray:
    """The side of a square as large as each box on `rows` (default: every box), after resizing to `canvas`."""
    corners = dataset.boxes[CORNERS].to_numpy(float)
    scales = np.array(canvas) / dataset.images[["width", "height"]].to_numpy()[dataset.box_rows]
    scales = scales if stretch else scales.min(1, keepdims=True)
    sides = np.sqrt(((corners[:, 2:] - corners[:, :2]) * scales).prod(1))
    return sides if rows is None else sides[np.isin(dataset.box_rows, rows)]


def _training_rows(dataset: Dataset) -> np.ndarray:
    rows = dataset.rows("train")
    return rows if len(rows) else np.arange(len(dataset.images))


def choose_size(dataset: Dataset, gpu: bool) -> tuple[Size, str]:
    rows = _training_rows(dataset)
    shapes = dataset.images[["width", "height"]].to_numpy()[rows]
    native = float(np.median(shapes.max(1)))
    shape = np.quantile(shapes / shapes.max(1, keepdims=True), 0.9, axis=0)  # nine in ten images fit it
    shape /= shape.max()
    side = min(native, _USUAL * (1.5 if gpu else 1))
    reason = f"the images' longer side is about {native:.0f} px"
    if len(sides := box_sides(dataset, (1000, 1000), rows=rows)):
        small, wanted = np.quantile(sides, 0.25) / 1000, 32 if gpu else 20
        most = min(native * 1.5, 1536) if gpu else min(native, 1024)
        most = max(most, min(8 / small, native, 2048))  # below 8 px a finding is lost, whatever it costs
        side = max(side, min(wanted / small, most))
        reason += f"; at this size three boxes in four are over {small * _round(side):.0f} px"
    return (_round(side * shape[0]), _round(side * shape[1])), reason


def _learning_rate(backbone: str, config: Config) -> float:
    if config.architecture == "torchvision":
        return 2e-4  # its heads have no normalisation
    if config.weights == "none" or backbone in SMALL_NETWORKS:
        return 1e-3
    if re.fullmatch(r"resnet\d+(\.a1_in1k)?", backbone):
        return 2e-3  # timm's default ResNet weights are large, and move slowly
    return 4e-4 if backbone.startswith(("resnet", "mobilenet", "efficientnet", "regnet")) else 2e-4


class _Choices:
    """The plan as it is made. A setting that the user gave always wins."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.values: dict[str, Any] = {"minutes": config.minutes, "epochs": None}
        self.reasons: dict[str, str] = {}

    def __call__(self, name: str, value: Any, reason: str) -> Any:
        given = getattr(self.config, name)
        self.values[name], self.reasons[name] = (value, reason) if given is None else (given, "as you set it")
        return self.values[name]


def make_plan(dataset: Dataset, config: Config, machine: Machine) -> Plan:
    choose, gpu = _Choices(config), machine.device == "cuda"
    size = choose("size", *choose_size(dataset, gpu))
    _choose_slices(choose, dataset)
    _choose_backbone(choose, size, gpu)
    _choose_heads(choose, dataset, size, gpu)
    crop = _choose_windows(choose, dataset, size, gpu)
    _choose_schedule(choose, dataset, size, crop, machine)
    return Plan(**choose.values, reasons=choose.reasons)


def _choose_slices(choose: _Choices, dataset: Dataset) -> None:
    ordered, rows = (dataset.images["series"] != "").all(), _training_rows(dataset)
    if choose.config.slices == 3 and not ordered:
        raise UserError(
            "slices=3 needs ordered slices: DICOM with positions, volumes, or files prepared with a pattern "
            r"for the series and the slice number, such as --set 'series=(\d+)_(\d+)'."
        )
    if ordered and (dataset.neighbours[rows, 0] != dataset.neighbours[rows, 2]).mean() >= 0.8:
        choose("slices", 3, "slices have neighbours")
    else:
        choose("slices", 1, "the images are not ordered slices")


def _choose_backbone(choose: _Choices, size: Size, gpu: bool) -> None:
    config = choose.config
    if config.architecture == "torchvision" and config.weights == "coco":
        backbone = choose("backbone", "resnet50", "the one that the COCO weights are for")
    elif gpu and config.architecture == "compact":
        backbone = choose("backbone", "convnext_tiny.fb_in22k_ft_in1k", "a GPU affords a stronger backbone")
    else:
        backbone = choose("backbone", "resnet18.a1_in1k", "small, and quick on a CPU")
    if min(size) < SMALL_NETWORKS.get(backbone, 0):
        raise UserError(f"{backbone} needs --size {SMALL_NETWORKS[backbone]} or more.")
    choose("learning_rate", _learning_rate(backbone, config), "suits this kind of backbone under AdamW")


def _box_sizes(dataset: Dataset, config: Config, size: Size) -> np.ndarray:
    """The 5th, 25th and 95th percentile of the training boxes' sides."""
    sides = box_sides(dataset, size, config.resize == "stretch", _training_rows(dataset))
    return np.quantile(sides if len(sides) else size, [0.05, 0.25, 0.95])


def _choose_heads(choose: _Choices, dataset: Dataset, size: Size, gpu: bool) -> None:
    small, quarter, large = _box_sizes(dataset, choose.config, size)
    low = max(4, min(small * 1.1, large / 3))
    anchors = np.geomspace(low, max(large, 3 * low), 4).round().tolist()
    choose("anchors", anchors, f"nine boxes in ten are between {small:.0f} and {large:.0f} px")
    choose("stride", 4 if quarter < 12 else 8, f"a quarter of the boxes are under {quarter:.0f} px")
    counts = np.bincount(dataset.box_rows, minlength=len(dataset.images))[_training_rows(dataset)]
    crowd = int(np.quantile(counts[counts > 0], 0.99)) if counts.any() else 1
    proposals = int(np.clip(3 * crowd, 32 if gpu else 16, 1000))
    choose("proposals", proposals, f"nearly all images have {crowd} or fewer boxes")
    choose("width", 128 if gpu else 64, "a GPU affords wide heads" if gpu else "light heads leave time to the backbone")


def _choose_windows(choose: _Choices, dataset: Dataset, size: Size, gpu: bool) -> int:
    config, status = choose.config, dataset.images["status"].iloc[_training_rows(dataset)]
    window = _round(max(3 * _box_sizes(dataset, config, size)[2], _USUAL * (1.5 if gpu else 0.75)))
    if 2 * min(window, size[0]) * min(window, size[1]) > size[0] * size[1]:
        crop = choose("crop", 0, "findings are large enough for the detector to train on whole images")
    elif (status == "positive").sum() > 0.1 * (status == "boxed").sum():
        crop = choose("crop", 0, "many findings have no box, and could be cut off")
    else:
        crop = choose("crop", window, "findings are small, so the detector trains on windows around them")
    if 0 < crop < 64:
        raise UserError(f"crop={crop} is too small. Use 64 or more, or 0 for whole images.")
    reason = "windows seldom fall on false alarms" if crop else "whole images already show every false alarm"
    choose("hard_negatives", crop > 0, reason)
    mirror = config.flip and config.architecture == "compact" and (gpu or crop > 0)
    choose("flip_average", mirror, "it pays for small findings, and halves the speed of prediction")
    return crop


def _batch_size(pixels: float, machine: Machine) -> int:
    """For samples of `pixels` times 256×256. On a CPU, small batches make more updates in the same time."""
    if machine.device == "cuda":
        return min(32, 2 ** int(np.log2(max(2, machine.gpu_memory * 4 / pixels))))
    return 16 if pixels < 0.6 else 8 if pixels <= 5 else 4 if pixels <= 12 else 2


def _choose_schedule(choose: _Choices, dataset: Dataset, size: Size, crop: int, machine: Machine) -> None:
    config, gpu, pixels = choose.config, machine.device == "cuda", size[0] * size[1] / _USUAL**2
    choose(
        "batch_size", _batch_size(min(pixels, (crop / _USUAL) ** 2 or pixels), machine), "suits the size and machine"
    )
    choose.values["whole_batch_size"] = config.batch_size or _batch_size(pixels, machine)
    choose("precision", "bf16" if machine.bf16 else "fp32", f"the hardware {'has' if machine.bf16 else 'lacks'} bf16")

    epochs, each = 0, epoch_size(dataset.images.iloc[_training_rows(dataset)], dataset.task, config)
    if config.minutes or config.epochs is None and (crop or pixels > 4):
        minutes = round(float(np.clip(each / 200, 1, 5) if gpu else np.clip(each / 50, 2, 15)))
        choose("minutes", minutes, "large images are slow, so the clock bounds each model; --epochs repeats exactly")
    else:
        enough = np.clip(4_000 / each, 50, 150)  # a small set needs more passes to make enough updates
        epochs = round(np.clip((200_000 if gpu else max(8_000, 16_000 / pixels)) / each, 1, enough))
        epochs = choose("epochs", epochs, f"about {epochs * each:,} images; --minutes bounds by the clock instead")
    choose("patience", max(10, epochs // 3), "checks without gain before stopping early")
