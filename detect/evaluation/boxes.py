"""Box metrics. The boxes are matched once; every metric and resample reads those matches."""

import numpy as np
import pandas as pd

from data_tools.pixels.geometry import areas, overlaps
from data_tools.status import has_box_truth
from data_tools.tables import CORNERS
from detect.evaluation.intervals import Estimate, Scale
from detect.evaluation.matching import match_boxes
from detect.evaluation.ranking import Ranking
from detect.evaluation.resampling import Resamples, mean_of_defined, ratio

COCO_IOUS = np.linspace(0.5, 0.95, 10)
COCO_MOST = 100  # boxes of a class on an image that count towards AP
FROC_RATES = np.array([0.125, 0.25, 0.5, 1, 2, 4, 8])  # false positives an image
SIZES = {"small": 32, "medium": 96, "large": np.inf}  # COCO's upper bounds, in original pixels a side
_AT_50 = 0
_LOOSE = len(COCO_IOUS)
_NO_TRUE_BOX = "no true box"


class BoxMatches:
    """True and predicted boxes of `classes`, on the `boxed` and `negative` images of a table.

    `true` and `found` gain `row`, the place of their image in `images`. `partner[t, d]` is the true box that
    found box d matches at the t-th IoU, or -1. A found box that matches only a region of `ignored`
    (`Dataset.ignored`) is `excused`: neither a `hit` nor `false`.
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
        self.classes = classes
        self.loose_iou = loose
        self.counted = has_box_truth(images["status"]).to_numpy()
        ids = pd.Index(images["image_id"])

        def placed(boxes: pd.DataFrame) -> pd.DataFrame:
            rows = ids.get_indexer(boxes["image_id"])
            kinds = pd.Index(classes).get_indexer(boxes["class"])
            kept = np.isin(rows, np.flatnonzero(self.counted)) & (kinds >= 0)
            return boxes.assign(row=rows, kind=kinds)[kept].reset_index(drop=True)

        self.true = placed(true)
        found = placed(found)
        # COCO's order: by score, then by image, then as given.
        self.found = found.iloc[np.lexsort((found["row"], -found["score"]))].reset_index(drop=True)
        regions = self.true.assign(ignored=False, crowd=0)
        if ignored is not None and len(ignored):
            regions = pd.concat([regions, placed(ignored).assign(ignored=True)], ignore_index=True)
        partner = match_boxes(regions, self.found, np.append(COCO_IOUS, loose))
        self.excused = partner >= len(self.true)
        self.partner = np.where(self.excused, -1, partner)
        self.hit = self.partner[_AT_50] >= 0
        self.false = ~self.hit & ~self.excused[_AT_50]
        self.loose_partner = self.partner[_LOOSE]
        self.loosely_excused = self.excused[_LOOSE]

    def metrics(self, resamples: Resamples, threshold: float) -> dict[str, Estimate]:
        """Every metric of the level `box`."""
        owners = resamples.of(self.true["row"].to_numpy())
        result = {}
        for name, values in (self.average_precisions(resamples) | self.froc(resamples)).items():
            _, _, of_class = name.partition(":")
            rests_on = owners.of((self.true["class"] == of_class).to_numpy()) if of_class else owners
            result[name] = Estimate(values, rests_on.effective_patients, _NO_TRUE_BOX)
        return result | self.at_threshold(resamples, threshold)

    def average_precisions(self, resamples: Resamples) -> dict[str, np.ndarray]:
        """`ap`, `ap50` and `ap_loose`, means over the classes that have a true box; and `ap50:CLASS`."""
        ranked = (self.found.groupby(["row", "kind"]).cumcount() < COCO_MOST).to_numpy()
        values = np.stack([self._class_precisions(kind, ranked, resamples) for kind in range(len(self.classes))])
        mean = mean_of_defined(values)
        result = {"ap": mean[:_LOOSE].mean(0), "ap50": mean[_AT_50], "ap_loose": mean[_LOOSE]}
        if len(self.classes) > 1:
            result |= {f"ap50:{name}": values[kind, _AT_50] for kind, name in enumerate(self.classes)}
        return result

    def _class_precisions(self, kind: int, ranked: np.ndarray, resamples: Resamples) -> np.ndarray:
        """`[IoUs, columns]`: one class's average precision."""
        rows = np.flatnonzero(ranked & (self.found["kind"] == kind))
        units = resamples.units[self.found["row"]]
        owners = resamples.units[self.true["row"][self.true["kind"] == kind]]
        boxes_of = np.bincount(owners, minlength=resamples.count)
        rankings = []
        for partner, excused in zip(self.partner, self.excused, strict=True):
            judged = rows[~excused[rows]]
            rankings.append(Ranking(-judged, partner[judged] >= 0, units[judged], resamples.count))

        def precisions(weights: np.ndarray) -> np.ndarray:
            true_boxes = boxes_of @ weights
            return np.stack([ranking.coco_precision(weights, true_boxes) for ranking in rankings])

        return resamples.map(precisions)

    def froc(self, resamples: Resamples) -> dict[str, np.ndarray]:
        """The share of true boxes found, at an IoU of 0.5, within each rate of false positives."""
        judged = self.hit | self.false
        found = self.found[judged]
        ranking = Ranking(found["score"].to_numpy(), self.hit[judged], resamples.units[found["row"]], resamples.count)
        images_of = np.bincount(resamples.units[self.counted], minlength=resamples.count)
        hits = resamples.map(lambda weights: ranking.hits_within(weights, FROC_RATES[:, None] * (images_of @ weights)))
        shares = ratio(hits, resamples.of(self.true["row"].to_numpy()).total(np.ones(len(self.true))))
        return {"froc": shares.mean(0), **{f"froc@{rate:g}": row for rate, row in zip(FROC_RATES, shares, strict=True)}}

    def at_threshold(self, resamples: Resamples, threshold: float) -> dict[str, Estimate]:
        shown = (self.found["score"] >= threshold).to_numpy() & (self.hit | self.false)
        of_shown = resamples.of(self.found["row"].to_numpy()[shown])
        of_true = resamples.of(self.true["row"].to_numpy())
        recalled = np.isin(np.arange(len(self.true)), self.partner[_AT_50][shown])
        rate = ratio(of_shown.total(self.false[shown]), resamples.total(self.counted))
        patients = resamples.of(self.counted).effective_patients
        result = {
            "precision": Estimate.share(self.hit[shown], of_shown, "no box is shown"),
            "recall": Estimate.share(recalled, of_true, _NO_TRUE_BOX),
            "false_positives_per_image": Estimate(rate, patients, "no boxed or negative image", Scale.RATE),
        }
        sides = np.sqrt(areas(self.true[CORNERS].to_numpy(float)))
        sizes = np.searchsorted(list(SIZES.values()), sides, "right")
        for number, name in enumerate(SIZES):
            chosen = sizes == number
            result[f"recall_{name}"] = Estimate.share(recalled[chosen], of_true.of(chosen), "no true box of this size")
        return result

    def on_finding(self, resamples: Resamples, threshold: float) -> Estimate:
        """Of the boxed images that show a box, the share where one lies on a finding, whatever class it names."""
        shown = (self.found["score"] >= threshold).to_numpy() & ~self.loosely_excused
        rows = self.found["row"].to_numpy()
        flagged = np.intersect1d(rows[shown], self.true["row"])
        right = np.isin(flagged, rows[shown & self.on_true_box(same_class=False)])
        return Estimate.share(right, resamples.of(flagged), "no boxed image shows a box")

    def on_true_box(self, *, same_class: bool) -> np.ndarray:
        """For each found box, whether it reaches the loose IoU with a true one, even one that is matched already."""
        keys = ["row", "kind"] if same_class else ["row"]
        found_on = self.found.groupby(keys).indices
        found = self.found[CORNERS].to_numpy(float)
        true = self.true[CORNERS].to_numpy(float)
        result = np.zeros(len(found), bool)
        for key, rows in self.true.groupby(keys).indices.items():
            if key in found_on:
                ious = overlaps(found[found_on[key]], true[rows])
                result[found_on[key]] = (ious >= self.loose_iou).any(1)
        return result

    def froc_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """False positives an image and sensitivity, at each distinct score."""
        last = np.diff(self.found["score"].to_numpy(), append=-np.inf) != 0
        rates = self.false.cumsum()[last] / max(1, self.counted.sum())
        return rates, self.hit.cumsum()[last] / max(1, len(self.true))
