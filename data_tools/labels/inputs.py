"""What `prepare` is given: the images, their labels and any splits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_tools.catalogue.files import list_files
from data_tools.catalogue.masks import find_masks
from data_tools.errors import UserError
from data_tools.pixels.read import stamp
from data_tools.settings import DataSettings


@dataclass(frozen=True)
class Inputs:
    root: Path
    files: list[str]  # under root, without masks
    labels: list[Path]
    splits: Path | None

    @classmethod
    def find(
        cls, root: Path, labels: Sequence[Path], splits: Path | None, out: Path, settings: DataSettings
    ) -> "Inputs":
        if not root.is_dir():
            raise UserError(f"{root} is not a folder. IMAGES is the folder that holds the images.")
        labels = list(labels)
        for name in settings.label_files:
            places = [folder / name for folder in (root, root.resolve().parent, *(p.parent for p in labels))]
            if not any(path.name == name for path in labels):
                labels.append(next((path for path in places if path.exists()), places[0]))
        inner = settings.subfolder if settings.subfolder and (root / settings.subfolder).is_dir() else ""
        files = [f"{inner}/{file}".lstrip("/") for file in list_files(root / inner, skip=[out, *labels])]
        masks = find_masks(root, files)
        return cls(root, [file for file in files if file not in masks], labels or [root] * bool(masks), splits)

    def label_files(self) -> list[Path]:
        return [path for path in (*self.labels, self.splits) if path and path.is_file()]

    def signature(self, settings: dict[str, Any]) -> str:
        """Changes when any input file or setting does."""
        paths = [f"{self.root}/{file}" for file in self.files] + [str(self.splits)]
        for label in self.labels:
            paths += [f"{label}/{file}" for file in list_files(label)] if label.is_dir() else [str(label)]
        return hashlib.sha256(repr((settings, self.files, list(map(stamp, paths)))).encode()).hexdigest()[:20]
