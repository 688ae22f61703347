"""The files that name the values of masks. Values are spelled as in `Region`."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from data_tools.files import read_json, read_text
from data_tools.labels.label_file import nearby

LabelMap = dict[str, str]
_COLOUR = r"(?P<red>\d+)[ ,\t]+(?P<green>\d+)[ ,\t]+(?P<blue>\d+)"


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip() and not line.startswith("#")]


def _colours(pattern: str) -> Callable[[Path], LabelMap]:
    """A line for each class, in the order of a palette."""

    def read(path: Path) -> LabelMap:
        entries = [found for line in _lines(path) if (found := re.match(pattern, line))]
        names = {str(index): entry["name"] for index, entry in enumerate(entries)}
        for entry in entries:
            red, green, blue = (int(entry[part]) for part in ("red", "green", "blue"))
            names[f"#{red:02x}{green:02x}{blue:02x}"] = entry["name"]
            if red == green == blue:
                names[str(red)] = entry["name"]
        return names

    return read


def _one_a_line(path: Path) -> LabelMap:
    names = [name for name in _lines(path) if name != "__ignore__"]
    return {str(index): name for index, name in enumerate(names)}


def _numbered(path: Path) -> LabelMap:
    return {found[1]: found[2] for line in _lines(path) if (found := re.fullmatch(r"(\d+),\s*(.+)", line))}


def _dataset_json(path: Path) -> LabelMap:
    """Decathlon maps values to names. nnU-Net maps names to a value, or to all the values of a region."""
    document = read_json(path)
    labels = document.get("labels") if isinstance(document, dict) else None
    if not isinstance(labels, dict):
        return {}
    if all(key.isdecimal() for key in labels):
        return {key: str(name) for key, name in labels.items()}
    regions = {name: values if isinstance(values, list) else [values] for name, values in labels.items()}
    widest_first = sorted(regions, key=lambda name: -len(regions[name]))
    return {str(value): name for name in widest_first for value in regions[name]}


LABEL_MAPS: dict[str, Callable[[Path], LabelMap]] = {
    "labelmap.txt": _colours(rf"(?P<name>[^:]+):{_COLOUR}"),  # CVAT
    "label_colors.txt": _colours(rf"{_COLOUR}\s+(?P<name>.+)"),  # CamVid
    "class_dict.csv": _colours(rf"(?P<name>[^,]+),\s*{_COLOUR}"),
    "class_names.txt": _one_a_line,  # LabelMe
    "label_names.txt": _one_a_line,  # LabelMe, for one image
    "_classes.csv": _numbered,  # Roboflow
    "dataset.json": _dataset_json,
}


def find_label_maps(masks: Iterable[str]) -> dict[str, str]:
    """For each mask, the path of the nearest one at or above its folder. Empty if there is none."""

    @cache
    def within(place: Path) -> str:
        return next((str(place / name) for name in LABEL_MAPS if read_label_map(place / name)), "")

    @cache
    def nearest(folder: Path) -> str:
        return next(filter(None, map(within, nearby(folder))), "")

    return {mask: nearest(Path(mask).parent) for mask in masks}


def read_label_map(path: Path) -> LabelMap:
    return LABEL_MAPS[path.name](path) if path.is_file() else {}
