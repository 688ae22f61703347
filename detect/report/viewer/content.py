"""What a page hands to the viewer's script. script/content.d.ts describes the same structures to it.

Tables go by column, and rows that repeat are stored once.
"""

import base64
import gzip
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from data_tools.tables import CORNERS

Level = Literal["images", "patients"]
MOST_PLAIN = 10**6  # characters of tables; more would make a report too large to send
_GZIP_LEVEL = 4  # higher ones take several times as long, for a tenth less
_GAP = 1.5  # times the usual step between slices: nearer to two steps than to one
_SCORE_DECIMALS = 4
_PIXEL_DECIMALS = 1


@dataclass(frozen=True)
class Coded:
    """A column in which row `n` has the value `values[codes[n]]`."""

    values: list[Any]
    codes: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame, describe: Callable[..., Any] = dict) -> Coded:
        """`describe` is called once for each distinct row, with its cells as keywords."""
        codes = table.groupby(list(table), sort=False, dropna=False).ngroup().to_numpy()
        _, firsts = np.unique(codes, return_index=True)
        return cls([describe(**cells) for cells in table.iloc[firsts].to_dict("records")], codes)


@dataclass(frozen=True)
class Likeliest:
    """The first column of each list is for every row's likeliest class, the second for the next, and so on."""

    names: list[str]
    classes: list[np.ndarray]  # places in `names`
    percents: list[np.ndarray]


@dataclass(frozen=True)
class Reading:
    """One model's numbers for each row."""

    model: str
    scores: np.ndarray
    probabilities: np.ndarray
    says: Coded  # of text
    threshold: float | None  # on the score; None where each class has its own
    threshold_probability: float | None
    likeliest: Likeliest


@dataclass(frozen=True)
class Rows:
    """Images, or patients."""

    ids: list[str]
    facts: Coded  # of Facts
    readings: list[Reading] = field(default_factory=list)


@dataclass(frozen=True)
class Layout:
    """For each image. A patient's images lie together, each series in its order."""

    patient: np.ndarray  # the row of patients
    series: np.ndarray  # a number for each series; -1 for an image that is in none
    after_gaps: np.ndarray  # the images before which slices are missing
    whole: bool  # no image of these patients is left out, so they can be stepped through


@dataclass(frozen=True)
class PictureSet:
    """Window `n` of an image is STEM-n.jpg, and its heat map STEM-heat.png."""

    windows: list[str]
    stems: list[str]  # empty where an image has no picture
    about: Coded  # of width, height, heat, the fields of a View, and `absent`: why there is no picture
    embedded: dict[str, str] = field(default_factory=dict)  # data URIs, in place of files of these names. Never packed


@dataclass(frozen=True)
class Boxes:
    """In pixels of the original images."""

    rows: np.ndarray
    classes: list[str]
    corners: np.ndarray
    scores: np.ndarray | None

    @classmethod
    def of(cls, boxes: pd.DataFrame, image_ids: pd.Series) -> Boxes:
        """From either boxes.csv. Those on other images are left out."""
        rows = pd.Series(np.arange(len(image_ids)), image_ids.to_numpy(), name="row")
        boxes = boxes.astype({"image_id": object}).join(rows, on="image_id", how="inner")
        return cls(
            rows=boxes["row"].to_numpy(int),
            classes=boxes["class"].tolist(),
            corners=boxes[CORNERS].to_numpy(float).round(_PIXEL_DECIMALS),
            scores=boxes["score"].to_numpy(float) if "score" in boxes else None,
        )


@dataclass(frozen=True)
class Opinion:
    """Whose results a list shows."""

    reading: int  # the model whose probabilities are listed and charted
    images: Coded  # of Verdict
    patients: Coded
    basis: str  # for the legend: which model the results are from
    detector: str  # the model whose boxes are drawn
    findings: np.ndarray  # the images that "next finding" visits
    openings: np.ndarray  # for each patient, the image that is shown first


@dataclass(frozen=True)
class Worklist:
    name: str  # in the page's address
    title: str
    level: Level
    rows: np.ndarray
    opinion: int | None = None
    beside: np.ndarray | None = None  # for each row, an image to show next to it
    remarks: Coded | None = None  # of text, and whether it is a warning


@dataclass(frozen=True)
class Content:
    images: Rows
    patients: Rows
    layout: Layout
    pictures: PictureSet
    true_boxes: Boxes
    lists: list[Worklist]
    boxes: dict[str, Boxes] = field(default_factory=dict)  # by detector
    opinions: list[Opinion] = field(default_factory=list)

    def as_json(self) -> Markup:
        """Safe inside a script element, whatever the names in it. Long tables become one string: gzip, in base64."""
        tables = replace(self, pictures=replace(self.pictures, embedded={}))
        text = htmlsafe_json_dumps(tables, json.dumps, default=_plain, separators=(",", ":"), allow_nan=False)
        if len(text) <= MOST_PLAIN:
            return text
        return htmlsafe_json_dumps(base64.b64encode(gzip.compress(text.encode(), _GZIP_LEVEL, mtime=0)).decode())


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        return vars(value)
    if value.dtype.kind == "f":
        return np.where(np.isfinite(value), value.round(_SCORE_DECIMALS).astype(object), np.array(None)).tolist()
    return value.tolist()


def address_name(title: str) -> str:
    return re.sub(r"[ :()]+", "-", title).strip("-")


def in_reading_order(images: pd.DataFrame) -> pd.DataFrame:
    """By patient, series and position, with a patient's loose images last. The index is kept."""
    series = pd.factorize(images["series"])[0]
    keys = (images["position"].to_numpy(float), series, images["series"] == "", pd.factorize(images["group"])[0])
    return images.iloc[np.lexsort(keys)]


def layout_of(images: pd.DataFrame, patients: pd.DataFrame, whole: bool) -> Layout:
    return Layout(
        patient=pd.Index(patients["group"]).get_indexer(images["group"]),
        series=pd.factorize(images["series"].mask(images["series"] == ""))[0],
        after_gaps=_after_gaps(images) if "undecided" in images else np.empty(0, int),
        whole=whole,
    )


def _after_gaps(images: pd.DataFrame) -> np.ndarray:
    """Only of patients who are known to be incomplete: an uneven spacing alone may be how a scan was made."""
    slices = images[images["undecided"] & (images["series"] != "")]
    series = [slices["group"], slices["series"]]
    steps = slices["position"].astype(float).groupby(series).diff()
    return slices.index[steps > _GAP * steps.groupby(series).transform("median")].to_numpy()
