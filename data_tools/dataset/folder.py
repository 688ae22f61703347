"""The DATASET folder."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_tools.catalogue.series import neighbours, places
from data_tools.console import track
from data_tools.dataset.decoding import Wanted, by_file, decode
from data_tools.dataset.signatures import Signatures
from data_tools.dataset.traits import header_columns
from data_tools.errors import UserError, some
from data_tools.files import pointer, write_json
from data_tools.labels.splits import SPLITS
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.fingerprint import sketch
from data_tools.pixels.frame import Frame
from data_tools.results import Kind, read_description
from data_tools.status import Status, is_boxed
from data_tools.tables import CORNERS, numbers, read_table, require, write_table
from data_tools.task import STATED, Task

FORMAT = 4
DESCRIPTION = "dataset.json"
IMAGES = "images.csv"
BOXES = "boxes.csv"
IGNORED = "ignored.csv"
PATIENTS = "patients.csv"
DUPLICATES = "duplicates.csv"
NOTES = "notes.csv"
SIGNATURES = "signatures.npz"
REPORT = "report.html"
CACHE = "cache"
SCAN_MEMO = f"{CACHE}/scan.npz"
DATASET = Kind(
    command="prepare",
    patterns=(DESCRIPTION, IMAGES, BOXES, IGNORED, PATIENTS, DUPLICATES, NOTES, SIGNATURES, REPORT),
    marker=DESCRIPTION,
    mark='"category_ids"',
)

IGNORED_COLUMNS = ["image_id", "class", *CORNERS, "crowd"]
IMAGE_COLUMNS = [
    "image_id", "group", "split", "status", "label", "width", "height", "cluster", "frame", "channels",
    "units", "series", "position", "checksum", "pixel_hash", "turn", "study_uid",
]  # fmt: skip
_SINCE_FORMAT_2 = ["turn", "study_uid"]
_WHOLE_NUMBERS = ["width", "height", "frame", "channels"]


def describe(folder: Path) -> dict[str, Any]:
    return read_description(folder / DESCRIPTION, "dataset (make one with `detect prepare`)", FORMAT)


@dataclass(frozen=True)
class Dataset:
    """The tables of docs/datasets.md. The index of `images` is the row number, which caches and samplers use."""

    path: Path
    roots: list[str]  # where the images may be, relative to `path` or absolute
    task: Task
    settings: dict[str, Any]  # those that the user gave, which carry into training
    images: pd.DataFrame
    boxes: pd.DataFrame
    patients: pd.DataFrame
    category_ids: dict[str, str]
    # Regions that are neither findings nor background: COCO's crowds (`crowd` is 1) and VOC's difficult objects.
    ignored: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=IGNORED_COLUMNS))
    # The splits of patients who have no image here, which they keep should the dataset be extended.
    left_out: dict[str, str] = field(default_factory=dict)
    # The columns of `images` that came from DICOM headers. None where the headers were not read for them.
    header_columns: list[str] | None = None

    @classmethod
    def load(cls, path: str | Path) -> Dataset:
        path = Path(path)
        description = describe(path)
        task = Task(**description["task"])
        of_patients = ["group", "split", "status", "label", "cluster", *([STATED] if task.patient_classes else [])]
        dataset = cls(
            path=path,
            roots=description["roots"],
            task=task,
            settings=description["settings"],
            images=_read_images(path / IMAGES, description["format"]),
            boxes=_read(path / BOXES, ["image_id", "class", *CORNERS], CORNERS),
            patients=_read(path / PATIENTS, of_patients, []),
            category_ids=description["category_ids"],
            left_out=description.get("left_out", {}),
            header_columns=description.get("header_columns"),
        )
        if description["format"] > 1:
            dataset = replace(dataset, ignored=_read(path / IGNORED, IGNORED_COLUMNS, [*CORNERS, "crowd"]))
        if failed := [name for name, passed in dataset.checks().items() if not passed]:
            raise UserError(f"{path} was edited, and fails this check: {failed[0]}. Run `detect prepare` again.")
        return dataset

    def save(self, folder: Path, inputs: str) -> None:
        """`inputs` identifies the files and settings that the dataset was made from."""
        frames = self.images["frame"].astype("Int64")
        write_table(folder / IMAGES, self.images.assign(frame=frames.mask(frames < 0)))
        write_table(folder / BOXES, self.boxes)
        write_table(folder / IGNORED, self.ignored)
        write_table(folder / PATIENTS, self.patients)
        description = {
            "format": FORMAT,
            "roots": pointer(self.root, self.path),
            "task": self.task.model_dump(),
            "settings": self.settings,
            "category_ids": self.category_ids,
            "left_out": self.left_out,
            "header_columns": self.header_columns,
            "inputs": inputs,
        }
        write_json(folder / DESCRIPTION, description)

    def with_header_columns(self) -> Dataset:
        if self.header_columns is not None:
            return self
        found = header_columns(self.root, self.files, self.images)
        return replace(self, images=self.images.join(found), header_columns=list(found))

    def checks(self) -> dict[str, bool]:
        images = self.images
        has_box = images["image_id"].isin(self.boxes["image_id"])

        def undivided(key: str) -> bool:
            return not images[[key, "split"]].drop_duplicates()[key].duplicated().any()

        return {
            "no patient is in two splits": undivided("group") and undivided("cluster"),
            "every boxed image has a box": bool(has_box[is_boxed(images["status"])].all()),
            "no other image has a box": not has_box[~is_boxed(images["status"])].any(),
            "every box has an image and a known class": bool(
                (self.box_rows >= 0).all() and self.boxes["class"].isin(self.task.findings).all()
            ),
            "every image has a split and a status": bool(
                images["split"].isin(SPLITS).all() and images["status"].isin(list(Status)).all()
            ),
        }

    @cached_property
    def root(self) -> Path:
        for root in self.roots:
            if (self.path / root / self.files.iloc[0]).exists():
                return (self.path / root).resolve()
        raise UserError(
            f"The images of {self.path} are no longer in {some(self.roots)}. "
            f'Put their new folder under "roots" in {self.path / DESCRIPTION}.'
        )

    @cached_property
    def files(self) -> pd.Series:
        ids = self.images["image_id"]
        return ids.mask(self.images["frame"] >= 0, ids.str.replace(r"#\d+$", "", regex=True))

    @cached_property
    def box_rows(self) -> np.ndarray:
        """The row of `images` that each box is on."""
        ids = pd.Index(self.images["image_id"])
        if ids.has_duplicates:
            raise UserError(f"Two images have the ID {ids[ids.duplicated()][0]}. Rename one of the files.")
        return ids.get_indexer(self.boxes["image_id"])

    @cached_property
    def neighbours(self) -> np.ndarray:
        """`[N, 3]` rows of each slice's context. It never reaches into another patient, and so another split."""
        return neighbours(self._series, self.images["position"].tolist(), bool(self.settings.get("series")))

    @cached_property
    def places(self) -> np.ndarray:
        """How far along its series each slice lies."""
        return places(self._series, self.images["position"].tolist())

    @property
    def _series(self) -> list[str]:
        return (self.images["group"] + "\n" + self.images["series"]).tolist()

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any image, label, box or split; not with the dataset's place on disk."""
        digest = hashlib.sha256()
        for name in ("image_id", "group", "split", "status", "label", "checksum"):
            digest.update("\0".join(self.images[name].tolist()).encode())
        digest.update("\0".join(self.boxes["image_id"].tolist() + self.boxes["class"].tolist()).encode())
        digest.update(self.boxes[CORNERS].to_numpy(float).round(3).tobytes())
        if self.task.patient_classes:
            digest.update("\0".join(self.patients[STATED].tolist()).encode())
        return digest.hexdigest()[:20]

    def rows(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(self.images["split"].isin(splits))

    def frames(self, rows: list[int]) -> Iterator[tuple[int, Frame]]:
        """The decoded images of a few rows, each file being read once."""
        for wanted in by_file(self.files, self.images["frame"], rows):
            yield from decode(self.root, wanted)

    def signatures(self, rows: np.ndarray) -> Signatures:
        """Those of `rows`. A dataset of format 1 stores none, so its images are decoded."""
        hashes = self.images["pixel_hash"]
        if (self.path / SIGNATURES).is_file():
            return Signatures.load(self.path / SIGNATURES).only(hashes.iloc[rows])
        files = by_file(self.files, self.images["frame"], rows.tolist())
        results = track(map_on_all_cores(partial(_sketch, self.root), files), "Reading images", len(files))
        sketches = pd.Series({row: value for found in results for row, value in found.items()}, dtype=object)
        return Signatures.of(pd.DataFrame({"pixel_hash": hashes.loc[sketches.index], "sketch": sketches}))


def _sketch(root: Path, wanted: Wanted) -> dict[int, bytes]:
    return {row: sketch(frame) for row, frame in decode(root, wanted)}


def _read_images(path: Path, version: int) -> pd.DataFrame:
    absent = _SINCE_FORMAT_2 if version == 1 else []
    images = _read(path, [name for name in IMAGE_COLUMNS if name not in absent], [*_WHOLE_NUMBERS, "position"])
    images = images.rename(columns={name: f"table_{name}" for name in absent})  # a user's column may have that name
    images = images.assign(**dict.fromkeys(absent, ""))
    return images.fillna({"frame": -1}).astype(dict.fromkeys(_WHOLE_NUMBERS, int))


def _read(path: Path, columns: list[str], numeric: list[str]) -> pd.DataFrame:
    table = require(read_table(path, columns, strip=False), path, columns)
    table[numeric] = numbers(table[numeric], path)
    return table.reset_index(drop=True)
