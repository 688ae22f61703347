"""A run, loaded once, that scores paths and arrays."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from data_tools.catalogue.catalogue import Catalogue, Hints
from data_tools.catalogue.entry import Entry, Fate, grouped
from data_tools.catalogue.files import Files, absolute
from data_tools.catalogue.names import Pattern
from data_tools.catalogue.series import places
from data_tools.catalogue.survey import survey
from data_tools.errors import UserError
from data_tools.parallel import cores, in_background
from data_tools.pixels.frame import Units, Unreadable, plain_frame
from data_tools.pixels.raster import displayed_pixels
from detect.config import ModelName, Precision, make_config
from detect.evaluation.operating import OperatingPoints
from detect.inference.engines import graph_engine, load_engine
from detect.inference.onnx_engine import OnnxEngine
from detect.inference.rescoring import joined, of_image, rescored
from detect.inference.result import Result, is_flagged, reading_of
from detect.inference.scoring import Engine, interpret
from detect.inference.stream import Failure, Item, Neighbourhoods, decoded, in_slice_order, with_neighbours
from detect.models.outputs import Outputs
from detect.run import EXPORT_FILE, Description, Run
from detect.run.familiarity import Familiar
from detect.run.folder import EXPORTED_RUN

Pixels = np.ndarray | Image.Image

# One chunk is decoded while earlier ones are scored, and one before those is written.
_CHUNKS_SCORED = 2  # at once, so that no core waits at the end of a batch
_CHUNK_IMAGES = 64
_CHUNK_BYTES = 1 << 25
_MOST_BYTES = 1 << 27  # of decoded images in a chunk, even if they make no whole batch


class _Batch(NamedTuple):
    items: list[Item]
    outputs: Outputs


class Predictor:
    def __init__(
        self,
        description: Description,
        operating: OperatingPoints,
        engine: Engine,
        models: Sequence[str],
        familiar: Familiar | None = None,
    ) -> None:
        self.description = description
        self.operating = operating
        self.engine = engine
        self.models = models
        self.familiar = familiar

    @property
    def _reads_neighbours(self) -> bool:
        return self.description.plan.slices > 1

    def predict(
        self, inputs: str | Path | Pixels | Iterable[str | Path | Pixels], units: Units | None = None
    ) -> list[Result]:
        """One result an image, in the order given. Raises UserError on a file that fails; `stream` goes on instead.

        Pixels are a PIL image, or an array `[H, W]` or `[H, W, C]`. `units` says what their values are where the
        type does not: "hounsfield" for CT.
        """
        given = [inputs] if isinstance(inputs, str | Path | Image.Image) or hasattr(inputs, "shape") else list(inputs)
        paths = [item for item in given if isinstance(item, str | Path)]
        if len(paths) < len(given):
            if paths:
                raise UserError("Give paths or arrays, not both at once.")
            if self._reads_neighbours:
                raise UserError("This model reads neighbouring slices: give the ordered slices to predict_series.")
            return self._results(self._batches(self._from_arrays(given, units)))
        results = []
        for result in self.stream(paths):
            if isinstance(result, Failure):
                raise UserError(f"{result.path}: {result.reason}.")
            results.append(result)
        return _in_given_order(results, paths)

    def predict_series(self, slices: Iterable[Pixels], units: Units | None = None) -> list[Result]:
        """For evenly spaced slices in order, such as a `[slices, H, W]` volume."""
        items = self._from_arrays(slices, units)
        entries = [item.entry for item in items]
        self._mark_places(entries)
        if self._reads_neighbours and items:
            items = list(with_neighbours(items, entries, upright=True))
        return [result for chunk in self._in_series([self._batches(items)], entries) for result in chunk]

    def stream(self, paths: str | Path | Sequence[str | Path]) -> Iterator[Result | Failure]:
        """Files and folders of any number, in bounded memory. Each file that failed is told after the results."""
        files = Files.under([paths] if isinstance(paths, str | Path) else paths)
        catalogue = self.catalogue(files)
        for chunk in self.chunks(files.root, catalogue):
            yield from chunk
        yield from failures(files.root, catalogue)

    def catalogue(self, files: Files, group: str | None = None) -> Catalogue:
        """What this model cannot take has failed in it. Patterns may need a folder above the one that was given."""
        config = self.description.config
        task = self.description.task

        def pattern(text: str | None) -> Pattern | None:
            return Pattern(text, above=files.root.as_posix()) if text else None

        hints = Hints(
            series=pattern(config.series),
            group=pattern(group),
            trained_group=pattern(config.group),
            trained_names=self.description.patient_name_forms,
            classes=[*task.findings, task.negative],
        )
        catalogue = survey(files.root, files.names, hints, self.description.preprocessing.source_channels > 1)
        names = f", or a name that fits '{config.series}'" if config.series else ""
        unordered = f"it has no order, and this model reads neighbouring slices. It needs DICOM positions{names}"
        for entry in catalogue.having(Fate.IMAGE) if self._reads_neighbours else ():
            if not entry.series:
                entry.set_aside(Fate.FAILED, unordered)
        for entry in catalogue.having(Fate.OTHER):
            if entry.file in files.asked_for:
                entry.fate = Fate.FAILED
        return catalogue

    def chunks(self, root: Path, catalogue: Catalogue) -> Iterator[list[Result]]:
        """The results of a catalogue's images. Those that cannot be decoded or mapped become failed entries."""
        preprocessing = self.description.preprocessing
        images = catalogue.having(Fate.IMAGE)
        self._mark_places(images)
        if self._reads_neighbours or self.description.plan.rescore:
            images = in_slice_order(images)
        with ThreadPoolExecutor(cores()) as pool:
            items = decoded(root, images, preprocessing, pool)
            if self._reads_neighbours and images:
                items = with_neighbours(items, images, preprocessing.upright)
            chunks = iter(partial(self._next_chunk, items), [])
            if not self.engine.shares_cores:
                yield from self._in_series(map(self._batches, chunks), images)
                return
            with closing(in_background(chunks)) as coming, ThreadPoolExecutor(_CHUNKS_SCORED) as scorers:
                yield from self._in_series(scorers.map(self._batches, coming, buffersize=_CHUNKS_SCORED), images)

    def _mark_places(self, images: Sequence[Entry]) -> None:
        if self.description.class_places.log_ratios:
            found = places([(entry.group, entry.series) for entry in images], [entry.position for entry in images])
            for entry, place in zip(images, found.tolist(), strict=True):
                entry.place = place

    def _in_series(self, chunks: Iterable[list[_Batch]], images: Sequence[Entry]) -> Iterator[list[Result]]:
        """Where slices are rescored, a chunk's last one waits for the next chunk."""
        if not (self.description.plan.rescore and images):
            yield from map(self._results, chunks)
            return
        neighbourhoods: Neighbourhoods[_Batch] = Neighbourhoods(images)
        for batches in chunks:
            ready = []
            for items, outputs in batches:
                for number, item in enumerate(items):
                    ready += neighbourhoods.add(item.entry, _Batch([item], of_image(outputs, number)))
            yield from self._rescored(ready)
        yield from self._rescored(neighbourhoods.rest())

    def _rescored(self, neighbourhoods: list[list[_Batch]]) -> Iterator[list[Result]]:
        """No chunk, or one."""
        if neighbourhoods:
            any_class = self.description.plan.exclusive_boxes
            items = [own.items[0] for _, own, _ in neighbourhoods]
            outputs = [rescored([near.outputs for near in around], any_class) for around in neighbourhoods]
            yield self._results([_Batch(items, joined(outputs))])

    def _next_chunk(self, items: Iterator[Item]) -> list[Item]:
        batch_size = self.engine.batch_size(self.description.plan.size)
        chunk = []
        held = 0
        for item in items:
            chunk.append(item)
            held += item.frame.pixels.nbytes + item.pixels.nbytes
            enough = held > _CHUNK_BYTES or len(chunk) >= _CHUNK_IMAGES
            if enough and len(chunk) % batch_size == 0 or held > _MOST_BYTES:
                break
        return chunk

    def _from_arrays(self, arrays: Iterable[object], units: Units | None) -> list[Item]:
        items = []
        for number, given in enumerate(arrays):
            array = displayed_pixels(given.copy()) if isinstance(given, Image.Image) else np.asarray(given)
            if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "buif":
                raise UserError(f"Array {number} has the shape {array.shape}; an image is numbers [H, W] or [H, W, C].")
            frame = plain_frame(array)
            frame = replace(frame, units=units or frame.units)
            entry = Entry(str(number), position=number, numbered=True)
            try:
                items.append(Item.of(entry, "", frame, self.description.preprocessing))
            except Unreadable as error:
                raise UserError(f"Array {number}: {error}, or say what its values are with `units`.") from error
        return items

    def _batches(self, items: list[Item]) -> list[_Batch]:
        size = self.engine.batch_size(self.description.plan.size)
        groups = (items[start : start + size] for start in range(0, len(items), size))
        return [_Batch(group, self.engine(np.stack([item.pixels for item in group]))) for group in groups]

    def _results(self, batches: list[_Batch]) -> list[Result]:
        return [result for batch in batches for result in self._interpreted(*batch)]

    def _interpreted(self, items: list[Item], outputs: Outputs) -> Iterator[Result]:
        task = self.description.task
        scored = interpret(outputs, [item.placement for item in items], task)
        scores = self.description.class_places.adjust(scored.scores, np.array([item.entry.place for item in items]))
        columns = {name: values.tolist() for name, values in self.operating.apply(scores, task).items()}
        for number, item in enumerate(items):
            row = {name: values[number] for name, values in columns.items()}
            boxes = scored.boxes(number, task, self.operating.box_threshold()) if "detector" in self.models else []
            if self.familiar:
                row |= self.familiar.columns(item.pixels, item.placement, self.description.plan.slices)
            reading = reading_of(row, task)
            flagged = is_flagged(reading, task)
            yield Result(
                image_id=item.image_id,
                reading=reading,
                boxes=boxes,
                columns=row,
                flagged=flagged,
                heat=scored.heat[number] if scored.heat is not None and flagged and not boxes else None,
                item=item,
                preprocessing=self.description.preprocessing,
            )


def _in_given_order(results: list[Result], paths: Sequence[str | Path]) -> list[Result]:
    """A series is scored in slice order, but a caller pairs results with paths. Within a path, the order stays."""
    turns = {absolute(path): turn for turn, path in enumerate(dict.fromkeys(paths))}

    def turn_of(result: Result) -> int:
        file = Path(result.item.path)
        return next(turns[path] for path in (file, *file.parents) if path in turns)

    return sorted(results, key=turn_of)


def failures(root: Path, catalogue: Catalogue) -> list[Failure]:
    """One for each file, once the catalogue's images have been read."""
    found = []
    for file, (entry, *_) in grouped(catalogue.having(Fate.FAILED), lambda entry: entry.file).items():
        owner, *others = catalogue.owners(entry)
        found.append(Failure(file, str(root / file), entry.reason, group="" if others else owner))
    return found


def load(
    run: str | Path,
    *,
    threshold: str | float | None = None,
    only: ModelName | None = None,
    precision: Precision | None = None,
    device: str | None = None,
) -> Predictor:
    """A folder written by `train` or by `export`. docs/prediction.md says which engine runs it."""
    asked = make_config(threshold=threshold, only=only, precision=precision, device=device).given()
    exported = (Path(run) / EXPORT_FILE).exists() and not (Path(run) / "run.json").exists()
    loaded = Run.load(run, file=EXPORT_FILE if exported else "run.json")
    models = [only] if only else loaded.description.models
    if models[0] not in loaded.description.models:
        raise UserError(f"{run} has no {only}. Leave out --only.")
    if exported:
        loaded, engine = _from_export(loaded, models, as_onnx=precision is not None)
    else:
        engine = load_engine(loaded, models, precision=precision, device=device)
    operating = loaded.operating(asked.get("threshold"))
    return Predictor(loaded.description, operating, engine, models, Familiar.load(Path(run)))


def _from_export(export: Run, models: Sequence[str], as_onnx: bool) -> tuple[Run, Engine]:
    """Its run's own graphs where it has them, with their own thresholds: they are faster than any ONNX form."""
    if not as_onnx and (export.path / EXPORTED_RUN / EXPORT_FILE).exists():
        run = Run.load(export.path / EXPORTED_RUN, file=EXPORT_FILE)
        if engine := graph_engine(run, models, has_weights=False):
            return run, engine
    return export, OnnxEngine(export.path, models)
