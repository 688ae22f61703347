"""YOLO: one text file an image, with a line for each box, outline or pose, in shares of the image's size.

By convention an image without a file is a negative. Key points are not read. Lines that end with a confidence
are a model's predictions, and are read only if `extra_columns` has `confidence`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from data_tools.errors import UserError
from data_tools.files import read_text
from data_tools.labels.formats.ultralytics import PROJECT_FOLDERS, PROJECT_SUFFIXES, USUAL_NAMES, read_project
from data_tools.labels.label_file import Context, Format, LabelFile, nearby
from data_tools.labels.shapes import around_outline
from data_tools.labels.source import Row, State, corners, to_floats
from data_tools.tables import CORNERS

NAME_LISTS = ("classes.txt", "labels.txt", "obj.names", "classes.names", "_darknet.labels", "_classes.txt")
_NOT_LABELS = re.compile(r"classes|labels|train|val|valid|trainval|test|licen[cs]e|readme.*", re.IGNORECASE)
_FIRST_LINE = re.compile(r"\s*\S+([ \t]+[-+]?[\d.][-+\d.,eE]*){4,}[ \t]*$", re.MULTILINE)
_MAX_SHARE = 1.5  # boxes may reach past the edge, but pixels are far larger than this
_VISIBILITIES = {0, 1, 2}
_WITH_CONFIDENCE = 5  # numbers after the class
_MOSTLY = 0.8
_AS_POSE = [f"pose_{corner}" for corner in CORNERS]


@dataclass(frozen=True)
class _Project:
    names: dict[str, str]  # by class number
    has_key_points: bool = False


def _recognises(file: LabelFile) -> bool:
    if not file.text.strip():
        return not _NOT_LABELS.fullmatch(file.path.stem)
    return bool(_FIRST_LINE.match(file.text))


def _read(file: LabelFile) -> Iterator[Row]:
    project = _project(file.path.parent, file.context)
    if not file.text.strip():
        yield {"where": str(file.path), "name": file.namesake, "state": State.NEGATIVE}
    for number, line in enumerate(file.text.splitlines(), 1):
        if not line.strip():
            continue
        where = f"{file.path}, line {number}"
        code, *values = to_floats(line.split(), where)
        if len(values) == _WITH_CONFIDENCE:
            values = _without_confidence(values, file.context, where)
        key = f"{code:g}"
        if not key.isdigit() or project.names and key not in project.names:
            raise UserError(f"{where}: {key} is not the number of a class. Classes are numbered from 0.")
        name = project.names.get(key, key)
        yield {"where": where, "name": file.namesake, "class": name, "relative": True, **_box(values, project, where)}


def _without_confidence(values: list[float], context: Context, where: str) -> list[float]:
    if "confidence" not in context.settings.extra_columns:
        raise UserError(
            f"{where}: a sixth number is a confidence, so this box is a model's prediction. If such boxes were "
            "checked and are your labels, add --set extra_columns=confidence."
        )
    return values[:-1]


def _box(values: list[float], project: _Project, where: str) -> Row:
    further = values[4:]
    in_triples = len(further) % 3 == 0 and set(further[2::3]) <= _VISIBILITIES
    is_outline = len(values) % 2 == 0 and further and not project.has_key_points
    if in_triples and 2 in further[2::3]:  # no coordinate is 2, so these are visibilities
        is_outline = False
    if len(values) < 4 or not (is_outline or in_triples or project.has_key_points):
        raise UserError(f"{where}: expected a class number, then centre x, centre y, width and height.")
    if max(values if is_outline else values[:4]) > _MAX_SHARE:
        raise UserError(f"{where}: YOLO coordinates are shares of the image's size, from 0 to 1, not pixels.")
    x, y, width, height = values[:4]
    box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    if not is_outline:
        return corners(box)
    step = 3 if in_triples else 2
    as_pose = dict(zip(_AS_POSE, box, strict=True)) if _fits_pose(box, (width, height), further, step) else {}
    return around_outline(values) | as_pose | {"outline": True}


def _fits_pose(box: list[float], size: tuple[float, float], further: list[float], step: int) -> bool:
    """Key points lie in their box. So do an outline's points in such a box, but then its second point does too."""
    left, top, right, bottom = box

    def inside(x: float, y: float) -> bool:
        return left <= x <= right and top <= y <= bottom

    points = zip(further[::step], further[1::step], strict=True)
    return all(inside(x, y) for x, y in points if x or y) and not inside(*size)


def _settle_poses(rows: pd.DataFrame) -> pd.DataFrame:
    """Without `kpt_shape`, one line cannot tell a pose from an outline. All lines together can."""
    if _AS_POSE[0] in rows:
        fits = rows[_AS_POSE[0]].notna()
        if fits.sum() > _MOSTLY * rows["outline"].count():
            rows.loc[fits, CORNERS] = rows.loc[fits, _AS_POSE].to_numpy()
    return rows.drop(columns=[*_AS_POSE, "outline"], errors="ignore")


def _project(folder: Path, context: Context) -> _Project:
    key = (_Project, folder)
    if key not in context.memo:
        places = [*context.memo.get(PROJECT_FOLDERS, []), *nearby(folder)]
        context.memo[key] = next(filter(None, map(_project_in, places)), _Project({}))
    return context.memo[key]


def _project_in(folder: Path) -> _Project | None:
    documents = [path for suffix in PROJECT_SUFFIXES for path in folder.glob(f"*{suffix}")]
    for path in sorted(documents, key=lambda path: (path.stem not in USUAL_NAMES, path)):
        if project := read_project(path):
            names = project["names"]
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return _Project({str(number): str(name) for number, name in pairs}, "kpt_shape" in project)
    for path in (folder / name for name in NAME_LISTS):
        if path.is_file():
            lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
            return _Project({str(number): line for number, line in enumerate(lines)})
    return None


YOLO = Format(
    name="yolo",
    title="YOLO",
    suffixes=(".txt",),
    recognises=_recognises,
    read=_read,
    needs="a class number, centre x, centre y, width and height on each line",
    per_image=True,
    absent_is_negative=True,
    finish=_settle_poses,
)
