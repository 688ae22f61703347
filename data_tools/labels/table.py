"""CSV and TSV tables of boxes, of image labels or of patient labels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.labels.source import EXTRA, Source, make_rows, to_floats
from data_tools.labels.splits import split_names
from data_tools.settings import DataSettings
from data_tools.tables import BLANKS, CORNERS, numbers, read_table, require, simplify

# The usual names of each column, best first.
ALIASES = {
    "image": "image image_id file_name file image_name image_path file_path image_index path img img_name "
    "image_file sop_instance_uid id_code",
    "patient": "patient_id patient patient_index subject_id subject pid case_id case group "
    "study_instance_uid study_id study",
    "slice": "slice_number slice slice_index frame frame_index",
    "class": "class class_name label labels finding_label finding_labels finding category category_name "
    "diagnosis grade level class_id category_id",
    "present": "target patient_overall positive has_finding fractured",
    "split": "split set subset partition train_val_test",
    "reader": "rad_id reader reader_id annotator rater",
    "box": "bounding_boxes bounding_box bbox box",
    "x1": "x1 x_min left bbox_x1 bbox_x_min",
    "y1": "y1 y_min top bbox_y1 bbox_y_min",
    "x2": "x2 x_max right bbox_x2 bbox_x_max",
    "y2": "y2 y_max bottom bbox_y2 bbox_y_max",
    "x": "x bbox_x box_x",
    "y": "y bbox_y box_y",
    "cx": "cx x_center center_x x_centre centre_x xc",
    "cy": "cy y_center center_y y_centre centre_y yc",
    "width": "bbox_width box_width bbox_w box_w w width",
    "height": "bbox_height box_height bbox_h box_h h height",
    "stated_width": "image_width img_width",
    "stated_height": "image_height img_height",
}
_LAYOUTS = [CORNERS, *([x, y, "width", "height"] for x, y in [("x", "y"), ("x1", "y1"), ("cx", "cy")])]
_YES, _NO = ["1", "true", "yes"], ["0", "false", "no"]


def read_label_table(path: Path, settings: DataSettings) -> Source:
    keys = [*settings.columns.values(), *ALIASES["image"].split(), *ALIASES["patient"].split(), "id", "name"]
    table = read_table(path, keys)
    if table.empty:
        raise UserError(f"{path}: the table has no rows.")
    names = _find_columns(table, path, settings)
    cells = pd.DataFrame({role: table[name] for role, name in names.items()})
    key = "image" if "image" in cells else "patient"
    if (blank := cells[key] == "").any():
        raise UserError(f"{path}, row {blank.idxmax()}: {names[key]} is empty. Fill it in, or delete the row.")

    rows = _boxes(table, names, path, settings)
    if settings.class_columns and not len(rows.columns):
        flags = require(table, path, settings.class_columns)[settings.class_columns]
        marked = flags.apply(_yes_or_no, path=path)
        cells["class"] = ["|".join(flags.columns[row == 1]) for row in marked.to_numpy()]
        cells["present"] = marked.max(axis=1).map({1: "1", 0: "0"}).fillna("")
        cells.loc[marked.isna().any(axis=1) & (cells["class"] == ""), "present"] = ""
    rows["state"], rows["class"] = _states(cells, rows, path, settings)
    rows["where"] = [f"{path}, row {number}" for number in table.index]
    for role, column in [("image", "name"), ("patient", "patient"), ("slice", "slice"), ("reader", "reader")]:
        if role in cells:
            rows[column] = cells[role]
    if "split" in cells:
        rows["split"] = split_names(cells["split"], path, simplify(names["split"]) == "trainvaltest")
    for name in table.columns.difference(list(names.values()), sort=False):
        rows[EXTRA + name] = table[name]
    return Source(path, make_rows(rows))


def _find_columns(table: pd.DataFrame, path: Path, settings: DataSettings) -> dict[str, str]:
    free = {simplify(name): name for name in table.columns}
    if len(free) < len(table.columns):
        twins = [name for name in table.columns if name not in free.values()]
        raise UserError(f"{path}: {some(twins)} differs from another column only in case or punctuation.")
    names: dict[str, str] = {}
    for role, name in settings.columns.items():  # a mapping may be meant for another of the tables
        if simplify(name) in free:
            names[role] = free.pop(simplify(name))
    for kind, aliases in ALIASES.items():
        if kind not in names and (found := [a for a in map(simplify, aliases.split()) if a in free]):
            names[kind] = free.pop(found[0])
    if "image" not in names and "patient" not in names:
        if not (found := [alias for alias in ("id", "name") if alias in free]):
            raise UserError(f"{path}: no column names the image. Give it with --set columns.image=NAME.")
        names["image"] = free[found[0]]
    return names


def _boxes(table: pd.DataFrame, names: dict[str, str], path: Path, settings: DataSettings) -> pd.DataFrame:
    """Corners and any stated image size; no columns for a table without boxes."""
    layout = next((roles for roles in _LAYOUTS if set(roles) <= set(names)), None)
    if layout:
        values = numbers(table[[names[role] for role in layout]], path).to_numpy(copy=True)
        sized = layout != CORNERS
    elif "box" in names:
        values, sized = _packed(table[names["box"]], path), _packed_is_sized(names["box"], path, settings)
    elif partial := [names[role] for role in [*CORNERS, "x", "y", "cx", "cy"] if role in names]:
        raise UserError(
            f"{path}: {some(partial)} do not make a box. It needs x1, y1, x2, y2 or x, y, width, height. "
            "Name other columns with --set columns.x2=NAME."
        )
    else:
        return pd.DataFrame(index=table.index)

    if (torn := np.isnan(values).any(1) & ~np.isnan(values).all(1)).any():
        raise UserError(
            f"{path}, row {table.index[torn.argmax()]}: some of the box's coordinates are blank. "
            "Give all four, or none for an image without a finding."
        )
    if layout and layout[0] == "cx":
        values[:, :2] -= values[:, 2:] / 2
    if sized:
        values[:, 2:] += values[:, :2]
    rows = pd.DataFrame(values, table.index, CORNERS)
    rows["relative"] = settings.relative_boxes
    drawn = values[~np.isnan(values[:, 0])]
    if not settings.relative_boxes and (drawn % 1).any() and drawn.max() <= 1.01:
        raise UserError(
            f"{path}: no coordinate is above 1. If they are shares of the image's size, add --set relative_boxes=true."
        )
    for side, low, high in [("width", "x1", "x2"), ("height", "y1", "y2")]:
        if name := names.get(f"stated_{side}") or (
            names[side] if layout == CORNERS and {"width", "height"} <= set(names) else None
        ):
            stated = numbers(table[[name]], path)[name]
            # Beside corners, this column repeats the size of the box, or gives that of the image.
            repeats = ((stated - (rows[high] - rows[low])).abs() <= 1.5)[rows[low].notna()].mean() > 0.5
            rows[f"stated_{side}"] = np.nan if repeats else stated
    return rows


def _packed(cells: pd.Series, path: Path) -> np.ndarray:
    parts = [re.split(r"[\s,;]+", cell.strip("[]() ")) for cell in cells]
    return np.array(
        [
            [np.nan] * 4 if "".join(part).lower() in BLANKS else to_floats(part, f"{path}, row {number}", 4)
            for number, part in zip(cells.index, parts, strict=True)
        ]
    )


def _packed_is_sized(name: str, path: Path, settings: DataSettings) -> bool:
    if settings.box_format is None and simplify(name) != "boundingboxes":  # DeepLesion's, which are corners
        raise UserError(
            f"{path}: the four numbers in {name} could be corners, or a corner and a size. "
            "Add --set box_format=corners or --set box_format=xywh."
        )
    return settings.box_format == "xywh"


def _whole(cells: pd.Series) -> pd.Series:
    """Spreadsheets write the code 1 as 1.0."""
    return cells.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)


def _yes_or_no(cells: pd.Series, path: Path) -> pd.Series:
    words = _whole(cells).str.lower()
    if (odd := ~words.isin(_YES + _NO + BLANKS)).any():
        raise UserError(f"{path}, row {odd.idxmax()}: '{cells[odd].iloc[0]}' is neither 1 (a finding) nor 0.")
    return words.isin(_YES).astype(float).mask(words.isin(BLANKS))


def _states(
    cells: pd.DataFrame, boxes: pd.DataFrame, path: Path, settings: DataSettings
) -> tuple[np.ndarray, pd.Series]:
    nothing = pd.Series("", cells.index)
    has_boxes = "x1" in boxes
    drawn = boxes["x1"].notna() if has_boxes else nothing != ""
    classes, present = _whole(cells.get("class", nothing)), cells.get("present", nothing)
    classes = classes.mask(classes.str.lower().isin([word for word in BLANKS if word != "none"]), "")
    if "class" not in cells and not _whole(present).str.lower().isin(_YES + _NO + BLANKS).all():
        classes, present = _whole(present), nothing  # a `target` column of grades
    words = classes.str.lower()
    named = settings.class_names or settings.negative and settings.negative.lower() not in _NO
    if not named and words.isin([*_YES, *_NO, ""]).all() and not (drawn & words.isin(_NO)).any():
        classes, present = nothing, present.mask(present == "", classes)
    flag = _yes_or_no(present, path)
    if (clash := drawn & (flag == 0)).any():
        raise UserError(f"{path}, row {clash.idxmax()}: it has a box, yet says that there is no finding.")
    unnamed = classes == ""
    if has_boxes:  # a numeric class that no box ever has, beside blank coordinates, codes "nothing"
        unnamed |= (classes == "0") & ~(drawn & (classes == "0")).any()
    states = np.select(
        [drawn, flag == 0, (flag == 1) | ~unnamed],
        ["box", "negative", "positive"],
        "negative" if has_boxes else "unknown",
    )
    return states, classes.mask(states == "negative", "")
