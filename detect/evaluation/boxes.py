"""Box metrics. pycocotools matches the boxes once; every metric and resample reads those matches."""

import io
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from data_tools.pixels.geometry import areas
from data_tools.tables import CORNERS
from detect.evaluation.ranking import Ranking
from detect.evaluation.resampling import Resamples, ratio

COCO_OVERLAPS = np.linspace(0.5, 0.95, 10)
COCO_MOST = 100  # boxes of a class on an image that count towards AP
FROC_RATES = np.array([0.125, 0.25, 0.5, 1, 2, 4, 8])  # false positives an image
SIZES = {"small": 32, "medium": 96, "large": np.inf}  # COCO's upper bounds, in original pixels a side
_AT_50, _LOOSE = 0, len(COCO_OVERLAPS)


class BoxMatches:
    """True and predicted boxes on the `boxed` and `negative` images of a table.

    `true` and `found` gain `row`, the place of their image in `images`. `partner[t, d]` is the true
    box that found box d matches at overlap t, or -1. A found box that matches only a region of `ignored`
    (`Dataset.ignored`) is neither a hit nor a false box.
    """

    def __init__(
        self,
        images: pd.DataFrame,
        true: pd.DataFrame,
        found: pd.DataFrame,
        classes: list[str],
        loose: float = 0.5,
        *,
        ignored: pd.DataFrame | None = None,
    ) -> None:
        self.classes, self.counted = classes, images["status"].isin(["boxed", "negative"]).to_numpy()
        ids = pd.Index(images["image_id"])

        def on_counted(boxes: pd.DataFrame) -> pd.DataFrame:
            boxes = boxes.assign(
                row=ids.get_indexer(boxes["image_id"]), kind=pd.Index(classes).get_indexer(boxes["class"])
            )
            return boxes[np.append(self.counted, False)[boxes["row"]]].reset_index(drop=True)

        self.true = on_counted(true)
        # COCO's order: by score, then by image, then as given.
        found = on_counted(found)
        self.found = found.iloc[np.lexsort((found["row"], -found["score"]))].reset_index(drop=True)
        regions = self.true.assign(ignored=False)
        if ignored is not None and len(ignored):
            regions = pd.concat([regions, on_counted(ignored).assign(ignored=True)], ignore_index=True)
        partner = _match(regions, self.found, np.append(COCO_OVERLAPS, loose))
        self.excused = partner >= len(self.true)
        self.partner = np.where(self.excused, -1, partner)
        self.hit = self.partner[_AT_50] >= 0
        self.false = ~self.hit & ~self.excused[_AT_50]

    def average_precisions(self, resamples: Resamples) -> dict[str, np.ndarray]:
        """`ap`, `ap50` and `ap_loose`, means over the classes that have a true box; and `ap50:CLASS`."""
        ranked = (self.found.groupby(["row", "kind"]).cumcount() < COCO_MOST).to_numpy()
        units, kinds = resamples.units[self.found["row"]], self.found["kind"].to_numpy()

        def of_class(kind: int) -> np.ndarray:
            rows = np.flatnonzero(ranked & (kinds == kind))
            owners = resamples.units[self.true["row"][self.true["kind"] == kind]]
            boxes_of = np.bincount(owners, minlength=resamples.count)
            judged = [rows[~excused[rows]] for excused in self.excused]
            rankings = [
                Ranking(-kept, partner[kept] >= 0, units[kept], resamples.count)
                for kept, partner in zip(judged, self.partner, strict=True)
            ]
            return resamples.map(lambda w: np.stack([ranking.coco_precision(w, boxes_of @ w) for ranking in rankings]))

        values = np.stack([of_class(kind) for kind in range(len(self.classes))])
        mean = ratio(np.nansum(values, 0), (~np.isnan(values)).sum(0))
        result = {"ap": mean[:_LOOSE].mean(0), "ap50": mean[_AT_50], "ap_loose": mean[_LOOSE]}
        if len(self.classes) > 1:
            result |= {f"ap50:{name}": values[kind, _AT_50] for kind, name in enumerate(self.classes)}
        return result

    def _true_count(self, resamples: Resamples, selected: np.ndarray | bool = True) -> np.ndarray:
        return resamples.of(self.true["row"].to_numpy()).total(np.ones(len(self.true)) * selected)

    def froc(self, resamples: Resamples) -> dict[str, np.ndarray]:
        """The share of true boxes found, at an overlap of 0.5, within each rate of false positives."""
        judged = self.hit | self.false
        found = self.found[judged]
        ranking = Ranking(found["score"].to_numpy(), self.hit[judged], resamples.units[found["row"]], resamples.count)
        images_of = np.bincount(resamples.units[self.counted], minlength=resamples.count)
        hits = resamples.map(lambda w: ranking.hits_within(w, FROC_RATES[:, None] * (images_of @ w)))
        shares = ratio(hits, self._true_count(resamples))
        return {"froc": shares.mean(0), **{f"froc@{rate:g}": row for rate, row in zip(FROC_RATES, shares, strict=True)}}

    def at_threshold(self, resamples: Resamples, threshold: float) -> dict[str, np.ndarray]:
        shown = (self.found["score"] >= threshold).to_numpy()
        of_found = resamples.of(self.found["row"].to_numpy()[shown])
        hits, alarms = of_found.total(self.hit[shown]), of_found.total(self.false[shown])
        result = {
            "precision": ratio(hits, hits + alarms),
            "recall": ratio(hits, self._true_count(resamples)),
            "false_positives_per_image": ratio(alarms, resamples.total(self.counted)),
        }
        recalled = np.isin(np.arange(len(self.true)), self.partner[_AT_50][shown])
        size = np.searchsorted(list(SIZES.values()), np.sqrt(areas(self.true[CORNERS].to_numpy(float))), "right")
        for number, name in enumerate(SIZES):
            of_size = size == number
            result[f"recall_{name}"] = ratio(
                self._true_count(resamples, of_size & recalled), self._true_count(resamples, of_size)
            )
        return result

    def on_finding(self, resamples: Resamples, threshold: float) -> np.ndarray:
        """Of the boxed images that show a box, the share where one lies on a finding, at the loose overlap."""
        shown = (self.found["score"] >= threshold).to_numpy()
        every, rows = np.arange(len(self.counted)), self.found["row"].to_numpy()
        flagged = np.isin(every, rows[shown]) & np.isin(every, self.true["row"])
        right = np.isin(every, rows[shown & (self.partner[_LOOSE] >= 0)])
        return ratio(resamples.total(right), resamples.total(flagged))

    def froc_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """False positives an image and sensitivity, at each distinct score."""
        last = np.diff(self.found["score"].to_numpy(), append=-np.inf) != 0
        return self.false.cumsum()[last] / max(1, self.counted.sum()), self.hit.cumsum()[last] / max(1, len(self.true))


def _match(true: pd.DataFrame, found: pd.DataFrame, overlaps: np.ndarray) -> np.ndarray:
    partner = np.full((len(overlaps), len(found)), -1, np.int32)
    # One COCO image for each pair of image and class that has a true box. Other boxes match nothing.
    true_key, found_key = (table["row"].to_numpy() * 2**20 + table["kind"].to_numpy() for table in (true, found))
    near = np.flatnonzero(np.isin(found_key, true_key))
    if not len(near):
        return partner

    def as_coco(table: pd.DataFrame, keys: np.ndarray, rows: np.ndarray) -> COCO:
        boxes = table[CORNERS].to_numpy(float)[rows]
        boxes[:, 2:] -= boxes[:, :2]
        crowd = (table["crowd"] == 1).to_numpy() if "crowd" in table else np.zeros(len(table), bool)
        # pycocotools ignores a true box whose area is out of range, and lets it be matched once.
        area = np.where(table["ignored"], 3, 1) if "ignored" in table else np.ones(len(table))
        coco = COCO()
        coco.dataset = {
            "images": [{"id": key} for key in np.unique(true_key).tolist()],
            "categories": [{"id": 1}],
            # Numbered from 1, because pycocotools takes id 0 for no match.
            "annotations": [
                {
                    "id": row + 1,
                    "image_id": key,
                    "category_id": 1,
                    "bbox": box,
                    "area": area[row],
                    "iscrowd": crowd[row],
                    "score": -row,
                }
                for row, key, box in zip(rows.tolist(), keys[rows].tolist(), boxes.tolist(), strict=True)
            ],
        }
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):
        job = COCOeval(as_coco(true, true_key, np.arange(len(true))), as_coco(found, found_key, near), "bbox")
        job.params.iouThrs, job.params.areaRng, job.params.maxDets = overlaps, [[0, 2]], [len(found)]
        job.evaluate()
    for image in filter(None, job.evalImgs):
        partner[:, np.array(image["dtIds"], int) - 1] = image["dtMatches"] - 1
    return partner
