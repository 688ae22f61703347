"""Which column of a table holds what."""

import re

import pandas as pd

from data_tools.errors import UserError, some
from data_tools.labels.matching import Matcher
from data_tools.pixels.read import EXTENSION
from data_tools.settings import DataSettings
from data_tools.tables import simplify

# The usual names of each role's column, best first.
_SPELLED = {
    "image": "image image_id file_name file image_name image_path file_path image_index path img img_name "
    "image_file sop_instance_uid id_code img_path img_id image_file_name image_file_path file_stem seriesuid",
    "patient": "patient_id patient patient_index patient_number patient_no subject_id subject pid case_id case "
    "group study_instance_uid study_id study",
    "slice": "slice_number slice slice_index slice_no frame frame_index frame_number",
    "class": "class class_name label labels label_name finding_label finding_labels finding category category_name "
    "diagnosis grade level class_id category_id classes class_label findings dx",
    "present": "target patient_overall positive has_finding fractured",
    "split": "split set subset partition train_val_test",
    "reader": "rad_id reader reader_id annotator rater",
    "box": "bounding_boxes bounding_box bbox box bboxes boxes boxes_string bbox_xywh bbox_xyxy xywh xyxy",
    "x1": "x1 x_min left min_x x_start start_x xtl x_left",
    "y1": "y1 y_min top min_y y_start start_y ytl y_top",
    "x2": "x2 x_max right max_x x_end end_x xbr x_right",
    "y2": "y2 y_max bottom max_y y_end end_y ybr y_bottom",
    "x": "x",
    "y": "y",
    "cx": "cx x_center center_x x_centre centre_x xc",
    "cy": "cy y_center center_y y_centre centre_y yc",
    "width": "w width",
    "height": "h height",
    "stated_width": "image_width img_width",
    "stated_height": "image_height img_height",
}
COORDINATES = ["x1", "y1", "x2", "y2", "x", "y", "cx", "cy"]
ALIASES = {role: names.split() for role, names in _SPELLED.items()}
for _role in [*COORDINATES, "width", "height"]:
    ALIASES[_role] = [prefix + name for prefix in ("bbox_", "box_", "roi_", "") for name in ALIASES[_role]]
INSTANCE_NUMBER = "instancenumber"  # as `simplify` spells it
_VAGUE_KEYS = ["id", "name"]
_SAMPLE = 200  # rows that show what a column holds
_NEARLY_ALL = 0.9

Roles = dict[str, str]  # the name of the column that has each role


def header_keys(settings: DataSettings) -> list[str]:
    return [*settings.columns.values(), *ALIASES["image"], *ALIASES["patient"], *_VAGUE_KEYS]


def find_roles(table: pd.DataFrame, origin: str, settings: DataSettings, matcher: Matcher) -> Roles:
    free = {simplify(name): name for name in table.columns}
    if len(free) < len(table.columns):
        twins = [name for name in table.columns if name not in free.values()]
        raise UserError(f"{origin}: {some(twins)} differs from another column only in case or punctuation.")
    roles: Roles = {}
    for role, name in settings.columns.items():  # a mapping may be meant for another of the tables
        if simplify(name) in free:
            roles[role] = free.pop(simplify(name))
    for name in [*settings.extra_columns, *settings.class_columns]:
        free.pop(simplify(name), None)
    if {"x0", "y0", "x1", "y1"} <= free.keys() and "x2" not in free:
        numbered_from_0 = {"x1": "x0", "y1": "y0", "x2": "x1", "y2": "y1"}
        roles = {role: free.pop(name) for role, name in numbered_from_0.items()} | roles

    for kind, aliases in ALIASES.items():
        found = [alias for alias in map(simplify, aliases) if alias in free]
        if kind == "image":  # file names are surer than an image_id, which may be a running number
            found.sort(key=lambda alias: not _holds_file_names(table[free[alias]]))
        if found and kind not in roles:
            roles[kind] = free.pop(found[0])
    if "image" not in roles and (key := _vague_image_column(table, free, roles, matcher)):
        roles["image"] = free.pop(key)
    if "image" not in roles and "slice" not in roles and INSTANCE_NUMBER in free:
        roles["slice"] = free.pop(INSTANCE_NUMBER)
    if "image" not in roles and "patient" not in roles:
        raise UserError(f"{origin}: no column names the image. Give it with --set columns.image=NAME.")
    return roles


def _holds_file_names(cells: pd.Series) -> bool:
    return any(EXTENSION.search(cell) for cell in cells.head(_SAMPLE))


def _vague_image_column(table: pd.DataFrame, free: dict[str, str], roles: Roles, matcher: Matcher) -> str:
    """`id` or `name`, or any column that names nearly every image.

    Beside a column of patients, it must be seen to name files, and not to number the rows.
    """
    keys = [key for key in _VAGUE_KEYS if key in free]
    keys.sort(key=lambda key: not _holds_file_names(table[free[key]]))
    if "patient" not in roles:
        return next(iter(keys), "")
    for key in keys:
        cells = table[free[key]].head(_SAMPLE)
        if any(matcher.find(cell) >= 0 for cell in cells if not re.fullmatch(r"\d*", cell)):
            return key
    return next((key for key, name in free.items() if _names_every_image(table[name], matcher)), "")


def _names_every_image(cells: pd.Series, matcher: Matcher) -> bool:
    if len(cells) < _NEARLY_ALL * len(matcher.files):
        return False
    found = cells.head(_SAMPLE).map(lambda cell: not cell.isdecimal() and matcher.find(cell) >= 0)
    return found.mean() >= _NEARLY_ALL and cells.nunique() >= _NEARLY_ALL * len(matcher.files)
