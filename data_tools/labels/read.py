"""Recognising the format of `--labels`, and reading class folders where there is none."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_tools.catalogue.files import list_files
from data_tools.errors import UserError, some
from data_tools.labels.classes import is_health_word
from data_tools.labels.coco import read_coco
from data_tools.labels.masks import MASK_SUFFIX, read_masks
from data_tools.labels.matching import Matcher
from data_tools.labels.source import Source, make_rows
from data_tools.labels.splits import SPLIT_WORDS
from data_tools.labels.table import read_label_table
from data_tools.labels.voc import read_voc
from data_tools.labels.yolo import NOT_LABELS, read_yolo
from data_tools.notes import Notes
from data_tools.pixels.read import EXTENSION
from data_tools.settings import DataSettings


def read_labels(path: Path, root: Path, matcher: Matcher, settings: DataSettings, notes: Notes) -> list[Source]:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Check --labels.")
    if path.is_file():
        if path.suffix.lower() == ".xml":
            return [read_voc(path.parent, [path.name])]
        return [read_coco(path) if path.suffix.lower() == ".json" else read_label_table(path, settings)]

    files = list_files(path)

    def ending(*suffixes: str) -> list[str]:
        return [file for file in files if file.lower().endswith(suffixes)]

    if found := ending(".xml"):
        return [read_voc(path, found)]
    texts = [file for file in ending(".txt") if not NOT_LABELS.search(file)]
    if texts and max(matcher.find_all([text[:-4] for text in texts])) >= 0:
        return [read_yolo(path, texts)]
    if found := [file for file in files if MASK_SUFFIX.search(file) and EXTENSION.search(file)]:
        masks = read_masks(path, found, root, matcher, settings, notes)
        return [_with_class_folders(masks, matcher)]
    pictures = [file for file in files if EXTENSION.search(file)]
    if pictures and not root.resolve().is_relative_to(path.resolve()):
        return [read_masks(path, pictures, root, matcher, settings, notes)]
    if found := ending(".json") or ending(".csv", ".tsv"):
        return [source for file in found for source in read_labels(path / file, root, matcher, settings, notes)]
    if texts:
        raise UserError(f"{path}: no label file is named after an image ({some(texts, 3)}). Check IMAGES.")
    raise UserError(f"{path}: holds no VOC (.xml), YOLO (.txt), COCO (.json), tables or masks.")


def _class_folder(file: str) -> str:
    """The first folder below the split's folder; without one there, the first folder of all."""
    folders = [part for part in file.split("/")[:-1] if part.lower() != "images"]
    below = max((number + 1 for number, part in enumerate(folders) if part.lower() in SPLIT_WORDS), default=0)
    return next((part for part in folders[below:] + folders if part.lower() not in SPLIT_WORDS), "")


def _with_class_folders(masks: Source, matcher: Matcher) -> Source:
    """Masks beside images in folders such as benign/ and normal/ take their class from the folder.

    A folder named for health is the sign that folders are classes, and not patients.
    """
    files = [matcher.files[n] if n >= 0 else "" for n in matcher.find_all(masks.rows["name"].tolist())]
    rows = masks.rows.assign(**{"class": [_class_folder(file) for file in files]})
    if not any(map(is_health_word, rows["class"].unique())) or (masks.rows["class"] != "").any():
        return masks
    rows.loc[rows["state"] == "negative", "state"] = "positive"  # the class name decides
    return replace(masks, rows=rows)


def read_class_folders(root: Path, files: Sequence[str], silent: Sequence[Source]) -> Source:
    """`silent` are the given sources, none of which holds a label."""
    classes = [_class_folder(file) for file in files]
    if silent and not any(map(is_health_word, set(classes))):  # then folders may well be patients
        raise UserError(f"{silent[0].path}: no column holds a box or a class. Name one with --set columns.class=NAME.")
    if len(set(classes) - {""}) < 2:
        raise UserError(
            f"{root}: found no labels. Give --labels (a table, COCO, VOC, YOLO or masks), "
            "or put the images in one folder for each class."
        )
    pairs = [(file, name) for file, name in zip(files, classes, strict=True) if name]
    rows = [{"where": f"{root}/{file}", "name": file, "state": "positive", "class": name} for file, name in pairs]
    return Source(root, make_rows(rows))
