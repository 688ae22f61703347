"""Label Studio's JSON, JSON-MIN and CSV exports. Coordinates are percentages of the image's size.

A completed task with no region and no choice is a negative. One that was skipped, or has only
predictions, is unlabelled. Each annotator is a reader. Rectangles, ellipses and polygons give boxes;
choices, key points and brush strokes give findings without one. A control in `extra_columns` is not a label.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from data_tools.errors import UserError, some
from data_tools.labels.health import may_mean_health
from data_tools.labels.label_file import TABLES, Format, LabelFile
from data_tools.labels.shapes import around_ellipse, around_points, around_rectangle
from data_tools.labels.source import EXTRA, Row, State, stated_size, to_floats
from data_tools.pixels.read import EXTENSION
from data_tools.tables import simplify

_PERCENT = 100
_CONTROL = "from_name"  # the control that a result came from
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_FLAT_KEYS = {"annotator", "annotation_id"}  # every flat export has these
_CHOICES = re.compile(r"(choice|label|class|classe|categor(y|ie)|diagnosi|finding)s?|classification", re.IGNORECASE)
_UPLOAD = re.compile(
    r"^.*/upload/(?:\d+/)?(?:[0-9a-f]{8}-)?|^.*images/(?:\d+/)?[0-9a-f]{8}-(?![0-9a-f]{4}-)"
)  # an uploaded file's name gets a random prefix


def _tasks(file: LabelFile) -> list[Any]:
    return file.json if isinstance(file.json, list) else [file.json]


def _recognises(file: LabelFile) -> bool:
    if file.suffix in TABLES:
        return any(
            {"annotator", "annotationid", "leadtime"} <= set(map(simplify, table)) for table in file.tables.values()
        )
    first = next(iter(_tasks(file)), None)
    if not isinstance(first, dict):
        return False
    return isinstance(first.get("data"), dict) and bool(_address(first["data"])) or first.keys() >= _FLAT_KEYS


def _read(file: LabelFile) -> list[Row]:
    rows = list(_all_tasks(file))
    choices: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if control := row.pop(_CONTROL, ""):
            choices[control].add(row["class"])
    if boxed := {row["class"] for row in rows if "x1" in row}:
        for control, names in choices.items():
            _refuse_other_question(file, control, names, boxed)
    return rows


def _refuse_other_question(file: LabelFile, control: str, names: set[str], boxed: set[str]) -> None:
    """Beside boxes, a choice may be about the image's quality or view, and would make every image positive."""
    settings = file.context.settings
    is_declared = control == settings.columns.get("class") or settings.negative in names
    if not is_declared and names.isdisjoint(boxed) and not any(map(may_mean_health, names)):
        raise UserError(
            f"{file.path}: beside its boxes it has the choice `{control}` ({some(sorted(names))}). If that is only "
            f"further information, add --set 'extra_columns=[{control}]'. If it names findings, add "
            f"--set 'columns.class={control}'."
        )


def _all_tasks(file: LabelFile) -> Iterator[Row]:
    if file.suffix in TABLES:
        spelled = {simplify(name): name for name in [*_BOOKKEEPING, "image"]}
        for origin, table in file.tables.items():
            table = table.rename(columns=lambda name: spelled.get(simplify(name), name))
            for number, record in table.to_dict("index").items():
                yield from _flat_task(file, record, f"{origin}, row {number}")
        return
    for number, task in enumerate(_tasks(file), 1):
        where = f"{file.path}, task {task.get('id', number)}"
        yield from _whole_task(file, task, where) if "data" in task else _flat_task(file, task, where)


def _whole_task(file: LabelFile, task: Any, where: str) -> Iterator[Row]:
    image = _image(file, task["data"], where)
    annotations = task.get("annotations") or task.get("completions") or []
    done = [item for item in annotations if not (item.get("was_cancelled") or item.get("skipped"))]
    if not done:
        yield image | {"state": State.SILENT}
    for annotation in done:
        regions: dict[object, dict[str, Any]] = {}
        for number, result in enumerate(annotation["result"] or []):  # a shape and its labels may be two of one id
            if result.get(_CONTROL) in file.context.settings.extra_columns:
                image[EXTRA + result[_CONTROL]] = "|".join(result["value"].get("choices", []))
                continue
            about = {name: result[name] for name in ("original_width", "original_height", _CONTROL) if name in result}
            regions.setdefault(result.get("id") or number, {}).update(result.get("value", {}), **about)
        person = annotation.get("completed_by") or ""
        reader = str(person.get("id", "") if isinstance(person, dict) else person)
        yield from _rows(image | {"reader": reader}, list(regions.values()))


def _flat_task(file: LabelFile, record: dict[str, Any], where: str) -> Iterator[Row]:
    """JSON-MIN and CSV put the task's data and each control's results side by side."""
    settings = file.context.settings
    regions = []
    data = {}
    for name, value in record.items():
        if isinstance(value, str) and re.match(r'\[?\s*\{\s*"', value):
            value = json.loads(value)
        if name in settings.extra_columns:
            data[name] = value
        elif isinstance(value, list | dict):
            items = value if isinstance(value, list) else [value]
            regions += [item | {_CONTROL: name} for item in items if isinstance(item, dict)]
        elif value and (name == settings.columns.get("class") or _CHOICES.fullmatch(name)):
            regions.append({"choices": [value], _CONTROL: name})
        elif name not in _BOOKKEEPING:
            data[name] = value
    image = _image(file, data, where)
    if record.get("annotation_id") in (None, ""):
        yield image | {"state": State.SILENT}
    else:
        yield from _rows(image | {"reader": str(record.get("annotator") or "")}, regions)


def _address(data: dict[str, Any]) -> str:
    """The key under which a task holds its image."""
    named = (key for key, value in data.items() if isinstance(value, str) and EXTENSION.search(value.partition("&")[0]))
    return "image" if "image" in data else next(named, "")


def _image(file: LabelFile, data: dict[str, Any], where: str) -> Row:
    key = _address(data)
    if not key:
        raise UserError(f"{where}: its data names no image.")
    name = file_name(file, data[key])
    own = str(data.get("image_id") or "")
    if own and not own.isdecimal() and file.context.matcher.knows(own.partition("#")[0]):
        name = own  # the tool was shown a picture that was made of this image
    others = {EXTRA + other: str(value) for other, value in data.items() if other != key and value not in (None, "")}
    others.pop(EXTRA + "image_id", None)
    patient = others.pop(EXTRA + "patient_id", "") or others.pop(EXTRA + "patient", "")
    return {"where": where, "name": name, "patient": patient, **others}


def file_name(file: LabelFile, name: str) -> str:
    """From an image's address in Label Studio, which its COCO export has too."""
    if name.startswith("/data/") or "://" in name:
        address = urlsplit(name)
        name = parse_qs(address.query).get("d", [unquote(address.path)])[0]
    if _UPLOAD.match(name):
        name = _before_upload(file, _UPLOAD.sub("", name))
    return name


def _before_upload(file: LabelFile, name: str) -> str:
    """Uploading turns spaces into underscores, and drops other punctuation."""
    memo = file.context.memo
    if _UPLOAD not in memo:
        originals = {PurePosixPath(path).name for path in file.context.matcher.files}
        memo[_UPLOAD] = {re.sub(r"[^-\w.]", "", original.replace(" ", "_")): original for original in originals}
        memo[_UPLOAD] |= {original: original for original in originals}
    return memo[_UPLOAD].get(name, name)


def _rows(image: Row, regions: list[dict[str, Any]]) -> list[Row]:
    rows = []
    for region in regions:
        names = [name for key, value in region.items() if key.endswith("labels") for name in value]
        shape = _shape(region, image["where"])
        if not shape and not (names := names or region.get("choices", [])):
            continue  # a comment, a rating or a relation
        choice = {"state": State.POSITIVE, _CONTROL: region.get(_CONTROL, "")}
        for name in names or [""]:
            rows.append(image | {"class": str(name)} | (shape or choice))
    return rows or [image | {"state": State.NEGATIVE}]


def _shape(region: dict[str, Any], where: str) -> Row:
    """Shapes are turned in pixels, so without the image's size only upright ones are right."""
    size = stated_size(region.get("original_width"), region.get("original_height"), where)
    across = size.get("stated_width", 1) / _PERCENT
    down = size.get("stated_height", 1) / _PERCENT
    angle = float(region.get("rotation") or 0)
    if angle and not size:
        raise UserError(f"{where}: a rotated region needs original_width and original_height.")

    def pair(x: Any, y: Any) -> tuple[float, float]:
        x, y = to_floats([x, y], where, 2)
        return x * across, y * down

    if "points" in region:
        shape = around_points([pair(x, y) for x, y in region["points"]])
    elif "radiusX" in region:
        shape = around_ellipse(*pair(region["x"], region["y"]), *pair(region["radiusX"], region["radiusY"]), angle)
    elif "height" in region:
        corner = pair(region["x"], region["y"])
        shape = around_rectangle(*corner, *pair(region["width"], region["height"]), angle, pivot=corner)
    else:
        return {"state": State.POSITIVE} if "x" in region or "rle" in region else {}
    return shape | size | {"relative": not size}


LABEL_STUDIO = Format(
    name="label-studio",
    title="Label Studio",
    suffixes=(".json", *TABLES),
    recognises=_recognises,
    read=_read,
    needs="tasks whose `data` names an image, and whose `annotations` each have a `result`",
)
