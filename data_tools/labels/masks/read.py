"""From mask files to label rows.

A frame with nothing in it is a negative, unless another label names a finding there. Specks under
`min_mask_area` get no box, but still make their image positive.
"""

from functools import partial
from pathlib import Path

import pandas as pd

from data_tools.catalogue.masks import Content, content_of
from data_tools.errors import UserError, some
from data_tools.labels.label_file import Context
from data_tools.labels.masks.label_maps import find_label_map
from data_tools.labels.masks.regions import SOFT, find_regions
from data_tools.labels.source import Row, Source, State, corners, make_rows
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.frame import NotAnImage, Unreadable
from data_tools.pixels.read import read_mask
from data_tools.tables import simplify

MASKS = "masks"  # as the setting `label_format` spells it
_WHITE = {"1", "255", "65535", "#ffffff", SOFT}  # how one finding is marked, at each depth
_VOID = "255"  # Pascal VOC's outline around each object
_FEWEST_INSTANCES = 3  # fewer values are as likely to be classes that always occur together
_MOST_SPLIT = 0.1  # the share of instances that another may cut in two
_MOST_ORGANS = 200


def read_masks(folder: Path, masks: dict[Path, list[str]], context: Context) -> Source:
    """`masks` gives the images, under the context's root, that each fits."""
    if any(path.parent.name == "SegmentationClass" for path in masks):
        twins = [path for path in masks if path.parent.name == "SegmentationObject"]
        context.notes.add("masks skipped", twins, "SegmentationClass has the same regions, with their classes")
        masks = {path: images for path, images in masks.items() if path.parent.name != "SegmentationObject"}
    found = map_on_all_cores(partial(_read, context.root), list(masks.items()))
    rows = make_rows([row for part in found for row in part])
    if not (rows["state"] == State.BOX).any():
        raise UserError(
            f"{folder}: every mask is empty ({some(masks, 3)}). A mask needs its findings in values above 0, "
            "and not only in its transparency."
        )
    _refuse_pictures(rows)
    rows = _name_classes(rows, next(iter(masks)).parent, context)
    _refuse_filled(rows)
    least = context.settings.min_mask_area
    specks = (rows["state"] == State.BOX) & (rows["area"] < least)
    names = [Path(where).name for where in rows["where"][specks]]
    context.notes.add("mask specks ignored", names, f"under {least} pixels (min_mask_area)")
    frames = pd.MultiIndex.from_frame(rows[["name", "slice"]])
    beside_box = frames.isin(frames[(rows["state"] == State.BOX) & ~specks])
    rows.loc[specks, "state"] = State.POSITIVE.value
    return Source(folder, MASKS, rows[~(specks & beside_box)].drop(columns=["area", "textured"]).reset_index(drop=True))


def _read(root: Path, job: tuple[Path, list[str]]) -> list[Row]:
    path, images = job
    rows = []
    try:
        for frame in read_mask(path, root / images[0] if images else None):
            width, height = frame.size
            common = {"where": str(path), "stated_width": width, "stated_height": height}
            common["slice"] = "" if frame.index is None else str(frame.index)
            regions = list(find_regions(frame.pixels, frame.lossy))
            is_soft = any(region.value == SOFT for region in regions)
            common["textured"] = is_soft and content_of(frame.pixels.max(2)) is Content.TEXTURE
            found = [{"class": region.value, "area": region.area, **corners(region.box)} for region in regions]
            rows += [common | region for region in found or [{"state": State.EMPTY}]]
    except (Unreadable, NotAnImage, OSError) as error:
        raise UserError(f"{path}: this mask cannot be read: {error}.") from error
    return [row | {"name": name} for name in images or [str(path)] for row in rows]


def _name_classes(rows: pd.DataFrame, folder: Path, context: Context) -> pd.DataFrame:
    """`class` holds each region's value, and is given its name. A value without one names itself."""
    regions = rows[rows["state"] == State.BOX]
    values = set(regions["class"].unique())
    given = context.settings.class_names
    origin, names = find_label_map(folder)
    findings = {name for value, name in names.items() if value != "0" and not _is_background(name)}
    is_binary = len(values) == 1 or values <= _WHITE and (regions.groupby("where")["class"].nunique() == 1).all()
    if is_binary and len(findings) == 1:
        names = dict.fromkeys(values, findings.pop()) | names
    elif given and values - given.keys() == {SOFT} and len(given) == 1:
        names = {SOFT: next(iter(given))}
    elif not names and values.isdisjoint(given) and (is_binary or _are_instances(regions)):
        names = dict.fromkeys(values, "")
    elif names and (odd := regions[~regions["class"].isin([*names, *given, _VOID])]).size:
        value = odd["class"].iloc[0]
        cause = "was blurred or saved as JPEG, so its values are lost" if value == SOFT else f"has the value {value}"
        raise UserError(
            f"{odd['where'].iloc[0]} {cause}, and {origin} does not name its class. "
            "Use the masks as they were exported, or name the value with --set class_names.VALUE=NAME."
        )
    elif names:
        names = {_VOID: "void"} | names
    names = {SOFT: ""} | names | {value: value for value in given}  # `settle_classes` applies the given names
    classes = rows["class"].map(lambda value: names.get(value, value)).astype(str)
    final = classes.map(lambda name: given.get(name, name))
    skipped = (rows["state"] == State.BOX) & final.map(_is_background)
    context.notes.add("mask regions skipped", rows["where"][skipped].unique(), "their value means background")
    states = rows["state"].mask(skipped, State.EMPTY.value).mask(final == "ignore", State.UNCERTAIN.value)
    return rows.assign(**{"state": states, "class": classes.where(states == State.BOX, "")})


def _is_background(name: str) -> bool:
    return simplify(name) in ("background", "void", "unlabeled", "unlabelled")


def _are_instances(regions: pd.DataFrame) -> bool:
    """Masks that number their objects count up from the same value, and seldom use one for two regions."""
    if not regions["class"].str.isdecimal().all():
        return False
    ranks = regions["class"].astype(float).rank(method="dense")
    per_mask = ranks.groupby(regions["where"]).agg(["max", "nunique"])
    count_up = (per_mask["max"] == per_mask["nunique"]).all()
    once_each = regions.duplicated(["where", "name", "slice", "class"]).mean() < _MOST_SPLIT
    is_flat = (regions["slice"] == "").all()  # organs in a volume pass the other tests too
    return bool(ranks.max() >= _FEWEST_INSTANCES and count_up and once_each and (is_flat or ranks.max() > _MOST_ORGANS))


def _refuse_pictures(rows: pd.DataFrame) -> None:
    """A folder of images given as labels would give a box around each bright part."""
    textured = rows[rows["state"] == State.BOX].groupby("where")["textured"].any()
    if textured.mean() > 0.5 and not all("mask" in "/".join(Path(path).parts[-2:]).lower() for path in textured.index):
        raise UserError(f"{textured.idxmax()} is a picture, and not a mask with a few flat regions. Check --labels.")


def _refuse_filled(rows: pd.DataFrame) -> None:
    regions = rows[rows["state"] == State.BOX]
    spans = (regions["x2"] - regions["x1"] == regions["stated_width"]) & (
        regions["y2"] - regions["y1"] == regions["stated_height"]
    )
    filled = regions[spans]
    if filled["where"].nunique() > regions["where"].nunique() / 2:
        raise UserError(
            f"{filled['where'].iloc[0]}: a region reaches all four edges, as in most of the masks. If that is the "
            "background, save the masks with it as 0, or name its value with --set class_names.VALUE=background."
        )
