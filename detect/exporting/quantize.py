"""int8 convolutions, kept only where validation shows that they cost nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.console import say
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.task import Task
from detect.evaluation.measure import Cohort, measure
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.evaluation.tables import Predictions
from detect.inference.onnx_engine import OnnxEngine, graph_file, to_onnx_input
from detect.inference.scoring import CachedImages, predict_rows
from detect.models.specification import ROLES
from detect.run import Run
from detect.run.folder import EVIDENCE_FILE
from detect.training.process import borrowed_process
from detect.training.sampling import Batches, make_pools

MOST_LOSS = 0.01  # of AP50 or AUROC
_CALIBRATION_IMAGES = 96  # enough to see the range of each layer's values
_ANY_IOU = 0.5  # for the loose AP, which is not looked at
_PLAIN = ".onnx"
_SMALL = ".int8"


class _Feed:
    def __init__(self, batches: Iterator[dict[str, np.ndarray]]) -> None:
        self.batches = batches

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def quantize_where_accurate(run: Run, dataset: Dataset, folder: Path) -> tuple[OperatingPoints, dict[str, Any]]:
    """Replace the graphs in `folder` that pass, and fit the operating points anew to what it then holds."""
    description = run.description
    task = description.task
    if description.config.folds:
        raise UserError("--int8 needs validation images that no fold trained on. Export this run without it.")
    val = dataset.rows("val")
    pools = make_pools(dataset.images.iloc[dataset.rows("train")], task, description.config, prefer_boxed=True)
    examples = Batches(pools, steps_per_epoch=1, batch_size=_CALIBRATION_IMAGES, seed=0).epoch(0)
    source = CachedImages(dataset, description.preprocessing, description.plan.slices, examples)
    cohort = Cohort.of(dataset, val, task, 0)

    def scored(models: Sequence[str], suffix: str) -> Predictions:
        return predict_rows(OnnxEngine(folder, models, suffix), dataset, description, val, "Scoring validation")

    def accuracy(model: str, suffix: str) -> float:
        results = measure(cohort, scored([model], suffix), run.operating(), _ANY_IOU).results
        found = results.get((model, *_judged_by(model, task)))
        return np.nan if found is None else found.value

    trials: dict[str, Any] = {}
    for model in description.models:
        plain = graph_file(folder, model, _PLAIN)
        small = graph_file(folder, model, _SMALL)
        _quantize(plain, small, _Feed(to_onnx_input(source.read(row)[None]) for row in examples))
        _, metric = _judged_by(model, task)
        before = accuracy(model, _PLAIN)
        after = accuracy(model, _SMALL)
        kept = bool(before - after < MOST_LOSS)
        if np.isnan(before):
            trials[model] = {"metric": metric, "fp32": None, "int8": None, "kept": kept}
            say(f"{model}: validation has no {metric} to judge int8 by, so fp32 is kept.")
        else:
            trials[model] = {"metric": metric, "fp32": before, "int8": after, "kept": kept}
            choice = "int8" if kept else "fp32"
            say(f"{model}: validation {metric} is {before:.3f} in fp32 and {after:.3f} in int8, so {choice} is kept.")
        if kept:
            small.replace(plain)
        else:
            small.unlink()

    evidence = Evidence.gather(dataset, scored(description.models, _PLAIN), task)
    evidence.save(folder / EVIDENCE_FILE)
    return OperatingPoints.fit(evidence, task, description.config.threshold, run.operating().poolings), trials


def _judged_by(model: str, task: Task) -> tuple[str, str]:
    """The level and the metric."""
    if ROLES[model].finds_boxes:
        return "box", "ap50"
    return "image", "auroc" if task.has_any else "macro_auroc"


def _quantize(plain: Path, small: Path, feed: _Feed) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    with borrowed_process("root"):  # its advice goes to the root logger
        quantize_static(
            plain,
            small,
            feed,
            nodes_to_quantize=_convolutional(plain),  # box arithmetic stays in floats
            per_channel=True,
            activation_type=QuantType.QUInt8,
        )


def _convolutional(path: Path) -> list[str]:
    """Convolutions, and the additions, activations and pooling that work on nothing but their outputs."""
    import onnx

    names: list[str] = []
    maps: set[str] = set()
    for node in onnx.load(path).graph.node:
        inputs = node.input[:1] if node.op_type == "Resize" else node.input
        follows = node.op_type in ("Relu", "Add", "MaxPool", "Resize") and maps.issuperset(inputs)
        if follows or node.op_type == "Conv":
            names.append(node.name)
            maps.update(node.output)
    return names
