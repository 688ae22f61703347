"""Predicted boxes as a start for labelling: a COCO dataset for CVAT, and Label Studio tasks on the same pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np
import pandas as pd

from data_tools.catalogue.entry import Entry, grouped
from data_tools.files import write_json, write_text
from data_tools.labels.matching import PRELABEL_PICTURES
from data_tools.pixels.drawing import Box, boxes_of, windows_of
from data_tools.pixels.encoding import png_bytes
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.pixels.read import read_frames
from data_tools.tables import write_table
from data_tools.task import column
from detect.inference.result import FAILED

_ANNOTATIONS = "annotations/instances_default.json"
PRELABEL_FILES = (f"{PRELABEL_PICTURES}**/*.png", _ANNOTATIONS, "tasks.json", "config.xml", "ranking.csv")


def rank_for_labelling(images: pd.DataFrame) -> pd.DataFrame:
    """The scored images with their `priority`, the highest first.

    A label helps most where the models are unsure or disagree. A patient's images are much alike, so the
    second of them counts half, the third a third, and so on.
    """
    from scipy.special import entr  # slow to load, and `predict` seldom needs it

    images = images[images["result"] != FAILED]
    chances = images.filter([column("detector", "probability"), column("classifier", "probability")]).astype(float)
    mean = chances.mean(axis=1)
    entropy = (entr(mean) + entr(1 - mean)) / np.log(2)
    worth = (entropy + chances.max(axis=1) - chances.min(axis=1)).sort_values(ascending=False, kind="stable")
    priority = worth / (1 + worth.groupby(images["group"]).cumcount())
    return images.assign(priority=priority).sort_values("priority", ascending=False, kind="stable")


def write_prelabels(
    folder: Path, ranked: pd.DataFrame, boxes: pd.DataFrame, classes: Sequence[str], count: int
) -> list[str]:
    """For the first `count` images, whose IDs it returns. The ranking lists them all."""
    chosen = ranked.head(count)[["image_id", "width", "height", "detector_score"]].to_dict("records")
    found = {image_id: boxes_of(rows) for image_id, rows in boxes.groupby("image_id")}
    (folder / _ANNOTATIONS).parent.mkdir(parents=True)
    write_json(folder / _ANNOTATIONS, _coco(chosen, found, classes))
    write_json(folder / "tasks.json", [_task(image, found.get(image["image_id"], [])) for image in chosen])
    write_text(folder / "config.xml", _labelling_interface(classes))
    write_table(folder / "ranking.csv", ranked[["image_id", "group", "priority", "result"]])
    return [image["image_id"] for image in chosen]


def write_pictures(folder: Path, root: Path, images: Sequence[Entry], preprocessing: Preprocessing) -> None:
    """At their own size, as the model's first window shows them: labelling tools read neither DICOM nor 16 bits."""
    for file, entries in grouped(images, lambda entry: entry.file).items():
        wanted = {entry.header.index: entry for entry in entries}
        for frame in read_frames(root / file):
            if entry := wanted.get(frame.index):
                path = folder / PRELABEL_PICTURES / _picture_name(entry.image_id)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(png_bytes(windows_of(preprocessing, frame)[0]))


def _picture_name(image_id: str) -> str:
    """The whole ID, by which `prepare` finds the original again."""
    return f"{image_id}.png"


def _coco(images: list[dict[str, Any]], found: Mapping[str, list[Box]], classes: Sequence[str]) -> dict[str, Any]:
    listed = []
    annotations: list[dict[str, Any]] = []
    for number, image in enumerate(images, 1):
        name = _picture_name(image["image_id"])
        listed.append({"id": number, "file_name": name, "width": int(image["width"]), "height": int(image["height"])})
        for box in found.get(image["image_id"], []):
            width = round(box.x2 - box.x1, 2)
            height = round(box.y2 - box.y1, 2)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": classes.index(box.name) + 1,
                    "bbox": [box.x1, box.y1, width, height],
                    "area": round(width * height, 2),
                    "segmentation": [],
                    "iscrowd": 0,
                }
            )
    return {
        "info": {"description": "Model-labelled by detect, to be corrected"},
        "licenses": [],
        "categories": [{"id": number, "name": name, "supercategory": ""} for number, name in enumerate(classes, 1)],
        "images": listed,
        "annotations": annotations,
    }


def _task(image: dict[str, Any], boxes: list[Box]) -> dict[str, Any]:
    """Label Studio's coordinates are percentages of the image's size."""
    width = int(image["width"])
    height = int(image["height"])
    regions = [
        {
            "id": f"box{number}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            "score": box.score,
            "value": {
                "x": 100 * box.x1 / width,
                "y": 100 * box.y1 / height,
                "width": 100 * (box.x2 - box.x1) / width,
                "height": 100 * (box.y2 - box.y1) / height,
                "rotation": 0,
                "rectanglelabels": [box.name],
            },
        }
        for number, box in enumerate(boxes, 1)
    ]
    address = quote(f"{PRELABEL_PICTURES}{_picture_name(image['image_id'])}")
    return {
        "data": {"image": f"/data/local-files/?d={address}", "image_id": image["image_id"]},
        "predictions": [{"model_version": "detect", "score": image["detector_score"], "result": regions}],
    }


def _labelling_interface(classes: Sequence[str]) -> str:
    labels = "".join(f"    <Label value={quoteattr(name)}/>\n" for name in classes)
    return (
        '<View>\n  <Image name="image" value="$image" zoom="true"/>\n'
        f'  <RectangleLabels name="label" toName="image">\n{labels}  </RectangleLabels>\n</View>\n'
    )
