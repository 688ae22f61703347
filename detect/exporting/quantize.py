"""int8 convolutions, kept only where validation shows that they cost nothing."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.console import say
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from detect.evaluation.measure import Cohort, measure
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.evaluation.tables import Predictions
from detect.inference.onnx_engine import OnnxEngine, to_onnx_input
from detect.inference.scoring import CachedImages, score_rows
from detect.run import Run
from detect.training.sampling import Batches, make_pools

MOST_LOSS = 0.01
_CALIBRATION_IMAGES = 96


class _Feed:
    def __init__(self, batches: Iterator[dict[str, np.ndarray]]) -> None:
        self.batches = batches

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def quantize_where_accurate(run: Run, dataset: Dataset, folder: Path) -> tuple[OperatingPoints, dict[str, Any]]:
    """Replace the graphs in `folder` that pass, and fit the operating points anew to what it then holds."""
    from onnxruntime.quantization import QuantType, quantize_static

    description, task, val = run.description, run.description.task, dataset.rows("val")
    if description.config.folds:
        raise UserError("--int8 needs validation images that no fold trained on. Export this run without it.")
    pools = make_pools(dataset.images.iloc[dataset.rows("train")], task, description.config, True)
    examples = Batches(pools, 1, _CALIBRATION_IMAGES, 0).epoch(0)
    source = CachedImages(dataset, description.preprocessing, description.plan.slices, np.append(examples, val))
    cohort = Cohort.of(dataset, val, task, 0)
    trials: dict[str, Any] = {}

    def scored(models: list[Any], suffix: str) -> Predictions:
        return score_rows(OnnxEngine(folder, models, suffix), source, val, label="Scoring validation")

    for model in description.models:
        plain, small = folder / f"{model}.onnx", folder / f"{model}.int8"
        feed = _Feed(to_onnx_input(source.read(row)[None]) for row in examples)
        logging.disable(logging.WARNING)  # its advice goes to the root logger
        try:
            # Box arithmetic stays in floats: only the layers up to the last convolution are touched.
            quantize_static(
                plain,
                small,
                feed,
                nodes_to_quantize=_convolutional(plain),
                per_channel=True,
                activation_type=QuantType.QUInt8,
            )
        finally:
            logging.disable(logging.NOTSET)
        key = (
            (model, "box", "ap50")
            if model == "detector"
            else (model, "image", "auroc" if task.has_any else "macro_auroc")
        )
        before, after = (
            measure(cohort, scored([model], suffix), run.operating(), 0.5).results[key].value
            for suffix in (".onnx", ".int8")
        )
        kept = bool(before - after < MOST_LOSS)
        trials[model] = {"metric": key[2], "fp32": before, "int8": after, "kept": kept}
        choice = "int8" if kept else "fp32"
        say(f"{model}: validation {key[2]} is {before:.3f} in fp32 and {after:.3f} in int8, so {choice} is kept.")
        small.replace(plain) if kept else small.unlink()

    evidence = Evidence.gather(dataset, scored(description.models, ".onnx"))
    evidence.save(folder / "validation.safetensors")
    return OperatingPoints.fit(evidence, task, description.config.threshold), trials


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
