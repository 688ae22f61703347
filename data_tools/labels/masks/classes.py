"""The class of each region of a mask: from its value or, in masks of one value, from its file's name."""

import re
from pathlib import Path

import pandas as pd

from data_tools.catalogue.names import stem_of, words_in
from data_tools.errors import UserError
from data_tools.labels.health import is_health_word
from data_tools.labels.label_file import Context
from data_tools.labels.masks.label_maps import LabelMap, find_label_maps, read_label_map
from data_tools.labels.masks.regions import SOFT
from data_tools.labels.source import State
from data_tools.tables import simplify

_WHITE = {"1", "255", "65535", "#ffffff", SOFT}  # how one finding is marked, at each depth
_OUTLINE = "255"  # Pascal VOC draws one around each object, and its label map leaves it out
_HIGHEST_CODE = 40  # of classes that are counted; higher values are shades of grey, of which 255 is one
_HASH = re.compile(r"[0-9a-f-]{16,}")  # names an object, and no class
_UNLABELLED = "ignore"  # nnU-Net's name for what nobody looked at
_FEWEST_INSTANCES = 3  # fewer values are as likely to be classes that always occur together
_MOST_SPLIT = 0.1  # the share of instances that another may cut in two


def name_classes(rows: pd.DataFrame, context: Context) -> pd.DataFrame:
    """`class` holds each region's value, and is given its name. Background regions become empty rows."""
    drawn = rows["state"] == State.BOX
    given = context.settings.class_names
    valued = drawn & ~rows["named"]  # the others have their names from their own file
    classes = rows["class"].copy()
    origins = rows["where"][valued].map(find_label_maps(rows["where"][valued].unique()))
    for origin, regions in rows[valued].groupby(origins):
        names = _value_names(regions, str(origin), given)
        classes[regions.index] = [names.get(value, value) for value in regions["class"]]
    if (classes == "").all():
        classes = rows["where"].map(_file_names(rows)).astype(str)
    final = classes.map(lambda name: given.get(name, name))  # as `settle_classes` will make it
    background = drawn & final.map(is_background)
    context.notes.add("mask regions skipped", rows["where"][background].unique(), "their value means background")
    states = rows["state"].mask(background, State.EMPTY.value).mask(final == _UNLABELLED, State.UNCERTAIN.value)
    return rows.assign(**{"state": states, "class": classes.where(states == State.BOX, "")})


def _value_names(regions: pd.DataFrame, origin: str, given: dict[str, str]) -> LabelMap:
    """`origin` is their label map, if any. A value that is left out names itself, as do those that `given` names."""
    if not origin and _OUTLINE not in given and _has_outlines(regions):
        return _value_names(regions[regions["class"] != _OUTLINE], origin, given) | {_OUTLINE: "void"}
    values = set(regions["class"].unique())
    is_binary = len(values) == 1 or values <= _WHITE and (regions.groupby("where")["class"].nunique() == 1).all()
    if is_binary and len(given) == 1 and given.keys() <= _WHITE:
        return dict.fromkeys(values, next(iter(given)))
    if not origin:
        is_one_finding = values.isdisjoint(given) and (is_binary or _are_instances(regions))
        return dict.fromkeys(values if is_one_finding else [SOFT], "")

    names = read_label_map(Path(origin))
    findings = {name for value, name in names.items() if value != "0" and not is_background(name)}
    if is_binary and len(findings) == 1:
        names = dict.fromkeys(values, findings.pop()) | names
    elif values != {_OUTLINE}:
        names = {_OUTLINE: "void"} | names
    if len(odd := regions[~regions["class"].isin([*names, *given])]):
        value = odd["class"].iloc[0]
        cause = "was blurred or saved as JPEG, so its values are lost" if value == SOFT else f"has the value {value}"
        raise UserError(
            f"{odd['where'].iloc[0]} {cause}, and {origin} does not name its class. "
            f"Use the masks as they were exported, or add --set 'class_names.{value}=NAME'."
        )
    return {value: name for value, name in names.items() if value not in given}


def _has_outlines(regions: pd.DataFrame) -> bool:
    """255 beside classes that are counted from 1, and never in a mask by itself."""
    is_outline = regions["class"] == _OUTLINE
    codes = pd.to_numeric(regions["class"][~is_outline].drop_duplicates(), errors="coerce")
    is_accompanied = regions["where"][is_outline].isin(regions["where"][~is_outline])
    return bool(is_outline.any() and is_accompanied.all() and (codes <= _HIGHEST_CODE).all())


def zero_is_a_class(given: dict[str, str]) -> bool:
    """Where the user names 0, and another value as the background."""
    name = given.get("0", "background")
    return not is_background(name) and not is_health_word(name) and any(map(is_background, given.values()))


def is_background(name: str) -> bool:
    return simplify(name) in ("background", "void", "unlabeled", "unlabelled")


def _are_instances(regions: pd.DataFrame) -> bool:
    """Masks that number their objects count up from the same value, and seldom use one for two regions.

    So do the organs in volumes, which are therefore left as classes.
    """
    if not regions["class"].str.isdecimal().all() or (regions["slice"] != "").any():
        return False
    ranks = regions["class"].astype(float).rank(method="dense")
    per_mask = ranks.groupby(regions["where"]).agg(["max", "nunique"])
    count_up = (per_mask["max"] == per_mask["nunique"]).all()
    once_each = regions.duplicated(["where", "name", "class"]).mean() < _MOST_SPLIT
    return bool(ranks.max() >= _FEWEST_INSTANCES and count_up and once_each)


def _file_names(rows: pd.DataFrame) -> dict[str, str]:
    """Where an image has a mask for each class, as a_cyst.png and a_stone.png, the words in which they differ."""
    pairs = rows[["where", "name"]].drop_duplicates("where")
    own = {}
    for mask, image in pairs.itertuples(index=False):
        text = f"{Path(mask).parent.name} {_HASH.sub('', stem_of(Path(mask).name))}"
        shared = set(words_in(image))
        own[mask] = [word for word in re.findall(r"[^\W\d_]+", text) if word.casefold() not in shared]
    common = set.intersection(*map(set, own.values()))
    names = {mask: " ".join(dict.fromkeys(word for word in words if word not in common)) for mask, words in own.items()}
    differ = pairs["where"].map(names).groupby(pairs["name"]).nunique().max() > 1
    return names if differ and all(names.values()) else dict.fromkeys(names, "")
