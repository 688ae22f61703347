"""What `prepare` is given: the images, their labels and any splits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_tools.catalogue.files import list_files
from data_tools.catalogue.masks import find_masks, is_rendering
from data_tools.errors import UserError
from data_tools.labels.clinical.documents import holds_regions
from data_tools.labels.folders import are_plainly_classes, class_folders
from data_tools.labels.formats import FORMATS
from data_tools.labels.formats.ultralytics import PROJECT_SUFFIXES
from data_tools.labels.formats.yolo import NAME_LISTS
from data_tools.labels.label_file import nearby
from data_tools.labels.masks.label_maps import LABEL_MAPS
from data_tools.pixels.read import EXTENSION, stamp
from data_tools.settings import DataSettings

LABEL_SUFFIXES = tuple({suffix for kind in FORMATS for suffix in kind.suffixes})
COMPANIONS = (*NAME_LISTS, *LABEL_MAPS, "data.yaml", "dataset.yaml")  # they name the classes of other files
_IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "imagestr"}
_LABEL_FOLDERS = {"labels", "label", "annotations", "masks", "mask", "labelstr", "segmentationclass", "imagesets"}


@dataclass(frozen=True)
class Inputs:
    root: Path
    files: list[str]  # under root, without masks and `documents`
    labels: list[Path]
    splits: Path | None
    masks: dict[str, list[str]] = field(default_factory=dict)  # under root, with the images that each fits
    documents: list[str] = field(default_factory=list)  # under root: the files that may hold labels
    searched: bool = False  # the user named no labels

    @classmethod
    def find(cls, root: Path, labels: Sequence[Path], splits: Path | None, out: Path, settings: DataSettings) -> Inputs:
        if not root.is_dir():
            raise UserError(f"{root} is not a folder. IMAGES is the folder that holds the images.")
        named = _named_labels(root, labels, settings)
        inner = settings.subfolder if settings.subfolder and (root / settings.subfolder).is_dir() else ""
        listed = [f"{inner}/{file}".lstrip("/") for file in list_files(root / inner, skip=[out, *named])]
        documents = [file for file in listed if is_document(file) or not named and holds_regions(root / file)]
        apart = set(documents)
        files = [file for file in listed if file not in apart]
        masks = find_masks(root, files)
        files = [file for file in files if file not in masks]
        found = [] if named or not all(map(is_rendering, masks)) else _beside(root, files, documents)
        return cls(root, files, named or found, splits, masks, documents, searched=not named)

    def label_files(self) -> list[Path]:
        return [path for path in (*self.labels, self.splits) if path and path.is_file()]

    def signature(self, settings: dict[str, Any]) -> str:
        """Changes when any input file or setting does."""
        files = [*self.files, *self.masks, *self.documents]
        paths = [f"{self.root}/{file}" for file in files] + [str(self.splits)]
        for label in self.labels:
            paths += [f"{label}/{file}" for file in list_files(label)] if label.is_dir() else [str(label)]
        paths += [f"{place}/{name}" for label in self.labels for place in nearby(label) for name in COMPANIONS]
        return hashlib.sha256(repr((settings, files, list(map(stamp, paths)))).encode()).hexdigest()[:20]


def is_document(file: str) -> bool:
    return file.lower().endswith(LABEL_SUFFIXES) and not EXTENSION.search(file)


def _named_labels(root: Path, labels: Sequence[Path], settings: DataSettings) -> list[Path]:
    named = list(labels)
    for name in settings.label_files:
        places = [folder / name for folder in (root, root.resolve().parent, *(path.parent for path in named))]
        if not any(path.name == name for path in named):
            named.append(next((path for path in places if path.exists()), places[0]))
    if settings.challenge:  # its recipe names the table of boxes too, which patient labels can do without
        named = [path for path in named if path in labels or path.exists()] or named
    if any(path.suffix.lower() in PROJECT_SUFFIXES for path in named) and not any(path.is_dir() for path in named):
        named.append(_yolo_labels(root))
    return named


def _yolo_labels(root: Path) -> Path:
    """Ultralytics finds labels by putting `labels` for the last `images` in a path."""
    parts = root.resolve().parts
    for index in reversed(range(len(parts))):
        if parts[index] == "images" and (folder := Path(*parts[:index], "labels", *parts[index + 1 :])).is_dir():
            return folder
    return root


def _beside(root: Path, files: list[str], documents: list[str]) -> list[Path]:
    """For a folder such as images/ that holds nothing else to go by, the labels that lie next to it."""
    if documents or root.resolve().name.lower() not in _IMAGE_FOLDERS:
        return []
    neighbours = [path for path in sorted(root.resolve().parent.iterdir()) if path.name[0] != "."]
    folders = [path for path in neighbours if path.is_dir() and path.name.lower() in _LABEL_FOLDERS]
    classes = class_folders(files)
    if are_plainly_classes(classes) or not folders and len(set(classes) - {""}) > 1:
        return []
    return folders + [path for path in neighbours if path.is_file() and is_document(path.name)]
