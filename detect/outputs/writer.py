"""The tables that `predict` writes. Of each result only its rows are kept."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from data_tools.catalogue.catalogue import Catalogue
from data_tools.catalogue.entry import Fate
from data_tools.files import write_text
from data_tools.tables import CORNERS, write_table
from detect.evaluation.challenge import submission
from detect.evaluation.linking import link_boxes
from detect.evaluation.tables import Predictions
from detect.inference.predictor import Predictor, failures
from detect.inference.result import FAILED, Result
from detect.inference.stream import Failure
from detect.outputs.linking import finding_table
from detect.outputs.patients import decision_columns, patient_table
from detect.outputs.unfamiliar import with_unfamiliar

SUBMISSION = "submission.csv"
TABLE_FILES = ("images.csv", "boxes.csv", "patients.csv", "findings.csv", "coco.json", SUBMISSION)
_ABOUT = ["result", "group", "series", "position", "width", "height", "overlay", "error"]  # after the scores


@dataclass(frozen=True)
class Predicted:
    """The tables that were written."""

    images: pd.DataFrame
    boxes: pd.DataFrame
    patients: pd.DataFrame
    failed: list[Failure]


class Writer:
    def __init__(self, predictor: Predictor, root: Path, catalogue: Catalogue) -> None:
        self.predictor = predictor
        self.root = root
        self.catalogue = catalogue
        self._tables: list[pd.DataFrame] = []
        self._boxes: list[tuple[Any, ...]] = []

    def add(self, results: Sequence[Result], overlays: Sequence[str]) -> None:
        self._tables.append(pd.DataFrame(map(_row, results, overlays, strict=True)))
        self._boxes += [(result.image_id, *box) for result in results for box in result.boxes]

    def finish(self, folder: Path) -> Predicted:
        task = self.predictor.description.task
        scored = pd.concat(self._tables or [pd.DataFrame(columns=["image_id", *_ABOUT, "numbered"])], ignore_index=True)
        self._tables.clear()
        numbered = scored.pop("numbered").tolist()
        boxes = pd.DataFrame(self._boxes, columns=["image_id", "class", *CORNERS, "score"])
        boxes["finding"] = link_boxes(scored, boxes, numbered) if len(boxes) else 0
        patients = patient_table(scored, self.catalogue.problems(), self.predictor.operating, task)
        patients = with_unfamiliar(patients, scored)
        failed = failures(self.root, self.catalogue)
        images = self._with_failures(scored, failed) if failed else scored

        Predictions(images, boxes).save(folder)
        write_table(folder / "patients.csv", patients)
        write_table(folder / "findings.csv", finding_table(scored, boxes))
        write_text(folder / "coco.json", json.dumps(_coco_results(boxes, task.findings)))
        if self.predictor.description.config.challenge and (rows := submission(patients)) is not None:
            write_table(folder / SUBMISSION, rows)
        return Predicted(images, boxes, patients, failed)

    def _with_failures(self, scored: pd.DataFrame, failed: list[Failure]) -> pd.DataFrame:
        entries = {entry.file: entry for entry in reversed(self.catalogue.having(Fate.FAILED))}
        rows = [
            {
                "image_id": failure.image_id,
                "result": FAILED,
                "group": failure.group,
                "series": entries[failure.image_id].series,
                "position": entries[failure.image_id].position,
                "overlay": "",
                "error": failure.reason,
            }
            for failure in failed
        ]
        images = pd.concat([scored, pd.DataFrame(rows)], ignore_index=True)
        return images.astype(
            dict.fromkeys([*images.filter(["width", "height", "unfamiliar"]), *decision_columns(images)], "Int64")
        )


def _row(result: Result, overlay: str) -> dict[str, Any]:
    entry = result.item.entry
    width, height = result.item.frame.size
    return {
        "image_id": result.image_id,
        **result.columns,
        "result": result.reading,
        "group": entry.group,
        "series": entry.series,
        "position": float(entry.position),
        "width": width,
        "height": height,
        "overlay": overlay,
        "error": "",
        "numbered": entry.numbered,
    }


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
