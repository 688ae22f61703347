"""A run, loaded once, that scores paths and arrays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.catalogue.series import neighbours
from data_tools.errors import UserError
from data_tools.parallel import cores
from data_tools.pixels.frame import Units, Unreadable, plain_frame
from data_tools.task import Task, column
from detect.config import ModelName, Precision, make_config
from detect.evaluation.operating import OperatingPoints
from detect.inference.inputs import Failure, File, Item, Reader, find_files, stack
from detect.inference.onnx_engine import EXPORT_FILE, OnnxEngine
from detect.inference.result import NOT_LOCALIZED, Result
from detect.inference.scoring import Engine, interpret
from detect.run import Description, Run

_CHUNK_BYTES = 1 << 25  # of decoded images held at once, unless one batch is more
_CHUNK_IMAGES = 128


class Predictor:
    def __init__(
        self, description: Description, operating: OperatingPoints, engine: Engine, models: Sequence[str]
    ) -> None:
        self.description, self.operating, self.engine, self.models = description, operating, engine, models

    def predict(
        self, inputs: str | Path | np.ndarray | Sequence[str | Path | np.ndarray], units: Units | None = None
    ) -> list[Result]:
        """One result an image. Raises UserError on a file that fails; `stream` goes on instead.

        An array is `[H, W]` or `[H, W, C]`. `units` says what its values are where the type does
        not: "hounsfield" for CT.
        """
        given = [inputs] if isinstance(inputs, str | Path | np.ndarray) else list(inputs)
        if arrays := [item for item in given if isinstance(item, np.ndarray)]:
            if len(arrays) < len(given):
                raise UserError("Give paths or arrays, not both at once.")
            if self.description.plan.slices == 3:
                raise UserError("This model reads neighbouring slices: give the ordered slices to predict_series.")
            return self._results(self._from_arrays(arrays, units))
        results = []
        for result in self.stream([item for item in given if not isinstance(item, np.ndarray)]):
            if isinstance(result, Failure):
                raise UserError(f"{result.path}: {result.reason}.")
            results.append(result)
        return results

    def predict_series(self, slices: Iterable[np.ndarray], units: Units | None = None) -> list[Result]:
        """For evenly spaced slices in order, such as a `[slices, H, W]` volume."""
        items = self._from_arrays(slices, units)
        if self.description.plan.slices == 3:
            items = [
                stack([items[row] for row in rows]) for rows in neighbours([0] * len(items), range(len(items)), True)
            ]
        return self._results(items)

    def stream(self, paths: Sequence[str | Path]) -> Iterator[Result | Failure]:
        """Files and folders of any number, in bounded memory."""
        for chunk in self.chunks(find_files(paths)):
            yield from chunk

    def chunks(
        self, files: Sequence[File], group: str | None = None, on_file: Callable[[], None] = lambda: None
    ) -> Iterator[list[Result | Failure]]:
        """Many images are decoded, then scored, so that decoders and the network seldom compete for cores."""
        description, config = self.description, self.description.config
        reader = Reader(description.preprocessing, description.plan.slices, config.series, group or config.group)
        batch, held = self.engine.batch_size(description.plan.size), 0
        items: list[Item] = []
        with ThreadPoolExecutor(cores()) as pool:
            for item in reader.items(files, pool, on_file):
                if isinstance(item, Failure):
                    yield [item]
                    continue
                items.append(item)
                held += item.frame.pixels.nbytes
                if (
                    len(items) % batch == 0
                    and (held > _CHUNK_BYTES or len(items) >= _CHUNK_IMAGES)
                    or held > 8 * _CHUNK_BYTES
                ):
                    yield list(self._results(items))
                    items, held = [], 0
            yield list(self._results(items))

    def _from_arrays(self, arrays: Iterable[np.ndarray], units: Units | None) -> list[Item]:
        items = []
        for number, array in enumerate(arrays):
            if array.ndim not in (2, 3) or not array.size:
                raise UserError(f"Array {number} has the shape {array.shape}; an image is [H, W] or [H, W, C].")
            frame = plain_frame(array)
            frame = replace(frame, units=units or frame.units)
            try:
                items.append(Item(str(number), "", frame, self.description.preprocessing(frame)))
            except Unreadable as error:
                raise UserError(f"Array {number}: {error}, or say what its values are with `units`.") from error
        return items

    def _results(self, items: list[Item]) -> list[Result]:
        task, preprocessing = self.description.task, self.description.preprocessing
        size, results = self.engine.batch_size(preprocessing.canvas), []
        for batch in (items[start : start + size] for start in range(0, len(items), size)):
            outputs = self.engine(np.stack([item.pixels for item in batch]))
            scored = interpret(
                outputs, [preprocessing.placement(item.frame.size, item.frame.header.turn) for item in batch], task
            )
            columns = {name: values.tolist() for name, values in self.operating.apply(scored.scores, task).items()}
            for number, item in enumerate(batch):
                row = {name: values[number] for name, values in columns.items()}
                boxes = scored.boxes(number, task, self.operating.box_threshold()) if "detector" in self.models else []
                reading = _reading(row, bool(boxes), task)
                flagged = reading not in ("negative", task.negative)
                heat = scored.heat[number] if scored.heat is not None and flagged and not boxes else None
                results.append(Result(item.image_id, reading, boxes, row, flagged, heat, item, preprocessing))
        return results


def _reading(row: dict[str, Any], has_boxes: bool, task: Task) -> str:
    if "detector_score" in row:
        return "positive" if has_boxes else NOT_LOCALIZED if row.get("classifier_positive") else "negative"
    if not task.has_any and not task.exclusive:
        return "|".join(name for name in task.classes if row[column("classifier", "positive", name)]) or "negative"
    return row.get("classifier_class") or ("positive" if row["classifier_positive"] else "negative")


def load(
    run: str | Path,
    *,
    threshold: str | float | None = None,
    only: ModelName | None = None,
    precision: Precision | None = None,
    device: str | None = None,
) -> Predictor:
    """A folder written by `train`, run with torch; or by `export`, run with onnxruntime on the CPU."""
    asked = make_config(threshold=threshold, only=only, precision=precision, device=device).given()
    exported = (Path(run) / EXPORT_FILE).exists() and not (Path(run) / "run.json").exists()
    loaded = Run.load(run, file=EXPORT_FILE if exported else "run.json")
    models = [only] if only else loaded.description.models
    if models[0] not in loaded.description.models:
        raise UserError(f"{run} has no {only}. Leave out --only.")
    engine: Engine
    if exported:
        engine = OnnxEngine(loaded.path, models)
    else:
        from detect.inference.torch_engine import TorchEngine

        engine = TorchEngine.load(loaded, models, precision=precision, device=device)
    return Predictor(loaded.description, loaded.operating(asked.get("threshold")), engine, models)
