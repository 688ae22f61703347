"""The folder that `predict` writes. Pictures go to disk as they come; only table rows are kept."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_tools.errors import UserError
from data_tools.files import write_text
from data_tools.tables import CORNERS, write_table
from detect.evaluation.tables import Predictions, pool_by_patient
from detect.extras import require_extra
from detect.inference.inputs import Failure
from detect.inference.predictor import Predictor
from detect.inference.result import Result
from detect.outputs.linking import finding_table, link_boxes
from detect.outputs.pictures import Pictures

FILES = ("images.csv", "boxes.csv", "patients.csv", "findings.csv", "coco.json", "dicom-sr/study-*.dcm")
_ABOUT = ["image_id", "result", "group", "series", "position", "width", "height", "overlay", "error"]


class Writer:
    def __init__(self, folder: Path, predictor: Predictor, pictures: Pictures, dicom_sr: bool) -> None:
        if dicom_sr:
            require_extra("dicom", "highdicom")
            if "detector" not in predictor.models:
                raise UserError("--dicom-sr writes boxes, and this run has no detector.")
        self.folder, self.predictor, self.pictures = folder, predictor, pictures
        self.failed: list[Failure] = []
        self._tables: list[pd.DataFrame] = []
        self._boxes: list[tuple[Any, ...]] = []
        self._sources: dict[str, tuple[str, int | None]] | None = {} if dicom_sr else None

    def add(self, chunk: list[Result | Failure]) -> None:
        self.failed += [failure for failure in chunk if isinstance(failure, Failure)]
        if not (results := [result for result in chunk if isinstance(result, Result)]):
            return
        pictures = self.pictures.add(results)
        rows = []
        for result, picture in zip(results, pictures, strict=True):
            item = result.item
            about = (
                item.image_id,
                result.reading,
                item.group,
                item.series,
                item.position,
                *item.frame.size,
                picture,
                "",
            )
            rows.append((*about, *result.columns.values()))
            self._boxes += [(item.image_id, *box) for box in result.boxes]
            if self._sources is not None and result.boxes:
                self._sources[item.image_id] = item.path, item.frame.index
        self._tables.append(pd.DataFrame(rows, columns=[*_ABOUT, *results[0].columns]))

    def finish(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        if not self._tables and not self.failed:
            raise UserError("None of the files is an image. DICOM, NIfTI, PNG, TIFF, JPEG, BMP and PPM are read.")
        description = self.predictor.description
        scored = pd.concat(self._tables, ignore_index=True) if self._tables else pd.DataFrame(columns=_ABOUT)
        self._tables.clear()
        boxes = pd.DataFrame(self._boxes, columns=["image_id", "class", *CORNERS, "score"])
        boxes["finding"] = link_boxes(scored, boxes, bool(description.config.series)) if len(boxes) else 0
        patients = self._patients(scored)

        failures = pd.DataFrame(
            [(f.image_id, "failed", f.reason) for f in self.failed], columns=["image_id", "result", "error"]
        )
        whole = {
            name: "Int64" for name in scored if name in ("width", "height") or "_positive" in name.partition(":")[0]
        }
        images = pd.concat([scored, failures], ignore_index=True).astype(whole) if self.failed else scored
        images = images[["image_id", *(name for name in images if name not in _ABOUT), *_ABOUT[1:]]]

        Predictions(images, boxes).save(self.folder)
        write_table(self.folder / "patients.csv", patients)
        write_table(self.folder / "findings.csv", finding_table(scored, boxes))
        write_text(self.folder / "coco.json", json.dumps(_coco_results(boxes, description.task.findings)))
        if self._sources is not None:
            from detect.outputs.dicom_sr import write_reports

            write_reports(self.folder / "dicom-sr", boxes, self._sources, description.versions["detect-findings"])
        return images, boxes, patients

    def _patients(self, scored: pd.DataFrame) -> pd.DataFrame:
        numbers, groups = pd.factorize(scored["group"])
        patients = pd.DataFrame({"group": groups, "images": np.bincount(numbers)})
        if not len(patients):
            return patients
        pooled = pool_by_patient(Predictions(scored, None).scores(), numbers)
        patients = patients.assign(**self.predictor.operating.apply(pooled, self.predictor.description.task, "patient"))
        # An unread file may be the slice with the finding, so such a patient is never called negative.
        folders = scored["image_id"].str.rpartition("/")[0]
        at_risk = folders.isin({failure.image_id.rpartition("/")[0] for failure in self.failed}) & (
            scored["series"] != ""
        )
        at_risk |= scored["group"].isin({failure.group for failure in self.failed})
        patients["incomplete"] = patients["group"].isin(scored["group"][at_risk]).astype(int)
        for name in patients.filter(regex="^[a-z]+_positive"):
            patients[name] = patients[name].astype("Int64").mask((patients[name] == 0) & (patients["incomplete"] == 1))
        return patients


def _coco_results(boxes: pd.DataFrame, classes: list[str]) -> list[dict[str, Any]]:
    return [
        {
            "image_id": image_id,
            "category_id": classes.index(name) + 1,
            "category_name": name,
            "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
            "score": score,
        }
        for image_id, name, x1, y1, x2, y2, score, _ in boxes.itertuples(index=False)
    ]
