"""The DATASET folder."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_tools.catalogue.series import neighbours
from data_tools.errors import UserError, some
from data_tools.files import pointer, write_json
from data_tools.labels.splits import SPLITS
from data_tools.pixels.frame import Frame, NotAnImage, Unreadable
from data_tools.pixels.read import read_frames
from data_tools.results import Kind, read_description
from data_tools.tables import CORNERS, numbers, read_table, require, write_table
from data_tools.task import Task

FORMAT = 2
TABLES = ["images", "boxes", "ignored", "patients", "duplicates", "notes"]
DATASET = Kind(
    "prepare", ("dataset.json", "report.html", *(f"{name}.csv" for name in TABLES)), "dataset.json", '"category_ids"'
)
IGNORED_COLUMNS = ["image_id", "class", *CORNERS, "crowd"]
IMAGE_COLUMNS = [
    "image_id", "group", "split", "status", "label", "width", "height", "cluster", "frame", "channels",
    "units", "series", "position", "checksum", "pixel_hash", "turn",
]  # fmt: skip
STATES = ["boxed", "positive", "negative", "unknown"]


@dataclass(frozen=True)
class Dataset:
    """The tables of docs/data.md. The index of `images` is the row number, which caches and samplers use."""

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

    @classmethod
    def load(cls, path: str | Path) -> "Dataset":
        path = Path(path)
        description = read_description(path / "dataset.json", "dataset (make one with `detect prepare`)", FORMAT)
        images = _read(path / "images.csv", IMAGE_COLUMNS[:-1], ["width", "height", "frame", "channels", "position"])
        if description["format"] == 1:  # it knew no turns, and could have a user's column of that name
            images = images.rename(columns={"turn": "table_turn"}).assign(turn="")
        images = images.fillna({"frame": -1}).astype(dict.fromkeys(["width", "height", "frame", "channels"], int))
        dataset = cls(
            path,
            description["roots"],
            Task(**description["task"]),
            description["settings"],
            images,
            _read(path / "boxes.csv", ["image_id", "class", *CORNERS], CORNERS),
            _read(path / "patients.csv", ["group", "split", "status", "label", "cluster"], []),
            description["category_ids"],
        )
        if description["format"] > 1:
            dataset = replace(dataset, ignored=_read(path / "ignored.csv", IGNORED_COLUMNS, [*CORNERS, "crowd"]))
        if failed := [name for name, passed in dataset.checks().items() if not passed]:
            raise UserError(f"{path} was edited, and fails this check: {failed[0]}. Run `detect prepare` again.")
        return dataset

    def save(self, folder: Path, inputs: str) -> None:
        """`inputs` identifies the files and settings that the dataset was made from."""
        frames = self.images["frame"].astype("Int64")
        write_table(folder / "images.csv", self.images.assign(frame=frames.mask(frames < 0)))
        write_table(folder / "boxes.csv", self.boxes)
        write_table(folder / "ignored.csv", self.ignored)
        write_table(folder / "patients.csv", self.patients)
        description = {
            "format": FORMAT,
            "roots": pointer(self.root, self.path),
            "task": self.task.model_dump(),
            "settings": self.settings,
            "category_ids": self.category_ids,
            "inputs": inputs,
        }
        write_json(folder / "dataset.json", description)

    def checks(self) -> dict[str, bool]:
        images = self.images
        boxed = images["image_id"].isin(self.boxes["image_id"])
        copies = images[images["pixel_hash"] != ""]

        def undivided(table: pd.DataFrame, key: str) -> bool:
            return not table[[key, "split"]].drop_duplicates()[key].duplicated().any()

        return {
            "no patient is in two splits": undivided(images, "group") and undivided(images, "cluster"),
            "no identical image is in two splits": undivided(copies, "pixel_hash"),
            "every boxed image has a box": bool(boxed[images["status"] == "boxed"].all()),
            "no negative or other image has a box": not boxed[images["status"] != "boxed"].any(),
            "every box has an image and a known class": bool(
                (self.box_rows >= 0).all() and self.boxes["class"].isin(self.task.findings).all()
            ),
            "every image has a split and a status": bool(
                images["split"].isin(SPLITS).all() and images["status"].isin(STATES).all()
            ),
        }

    @cached_property
    def root(self) -> Path:
        for root in self.roots:
            if (self.path / root / self.files.iloc[0]).exists():
                return (self.path / root).resolve()
        raise UserError(
            f"The images of {self.path} are no longer in {some(self.roots)}. "
            f'Put their new folder under "roots" in {self.path / "dataset.json"}.'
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
        keys = self.images["group"] + "\n" + self.images["series"]
        return neighbours(keys.tolist(), self.images["position"].tolist(), bool(self.settings.get("series")))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any image, label, box or split; not with the dataset's place on disk."""
        digest = hashlib.sha256()
        for name in ("image_id", "group", "split", "status", "label", "checksum"):
            digest.update("\0".join(self.images[name].tolist()).encode())
        digest.update("\0".join(self.boxes["image_id"].tolist() + self.boxes["class"].tolist()).encode())
        digest.update(self.boxes[CORNERS].to_numpy(float).round(3).tobytes())
        return digest.hexdigest()[:20]

    def rows(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(self.images["split"].isin(splits))

    def frames(self, rows: list[int]) -> Iterator[tuple[int, Frame]]:
        """The decoded images of a few rows, each file being read once."""
        for file, members in self.images["frame"].iloc[rows].groupby(self.files.iloc[rows], sort=False):
            wanted = {frame: row for row, frame in members.items()}
            try:
                for frame in read_frames(self.root / str(file)):
                    if (index := -1 if frame.index is None else frame.index) in wanted:
                        yield wanted.pop(index), frame
                    if not wanted:
                        break
            except (Unreadable, NotAnImage) as error:
                raise UserError(f"{self.root / str(file)}: {error}. Run `detect prepare` again.") from error


def _read(path: Path, columns: list[str], numeric: list[str]) -> pd.DataFrame:
    table = require(read_table(path, columns, strip=False), path, columns)
    table[numeric] = numbers(table[numeric], path)
    return table.reset_index(drop=True)
