"""Lesion metrics of series: boxes are linked across slices, and false alarms are counted by the scan."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from detect.evaluation.boxes import FROC_RATES, BoxMatches
from detect.evaluation.intervals import Estimate, Scale
from detect.evaluation.linking import boxes_before, link_boxes
from detect.evaluation.resampling import Resamples, ratio, tally

_NO_LESION = "no true lesion"


@dataclass(frozen=True)
class Lesions:
    """On the scans whose every slice is boxed or negative. Rows are those of the table of images."""

    scan_rows: np.ndarray  # one of each scan
    scans_left_out: int
    lesion_rows: np.ndarray  # one of each true lesion
    lesion_scores: np.ndarray  # of the best box on it; minus infinity without one
    # As the threshold falls past the score of a box, the number of false alarms changes by so much.
    box_rows: np.ndarray
    box_scores: np.ndarray
    changes: np.ndarray
    threshold: float

    @classmethod
    def of(cls, images: pd.DataFrame, matches: BoxMatches, numbered: bool, threshold: float) -> Lesions | None:
        """None without such a scan."""
        if "series" not in images or (images["series"] == "").all():
            return None
        scan = images.groupby(["group", "series"], sort=False).ngroup().to_numpy()
        in_scan = (images["series"] != "").to_numpy() & (np.bincount(scan)[scan] > 1)
        counted = in_scan & (np.bincount(scan, ~matches.counted)[scan] == 0)
        if not counted.any():
            return None
        lesion = link_boxes(images, matches.true, numbered) - 1
        lesion_rows = matches.true["row"].to_numpy()[np.unique(lesion, return_index=True)[1]]

        kept = counted[matches.found["row"]]
        found = matches.found[kept]
        scores = found["score"].to_numpy()
        partner = matches.loose_partner[kept]
        lesion_scores = np.full(len(lesion_rows), -np.inf)
        np.maximum.at(lesion_scores, lesion[partner[partner >= 0]], scores[partner >= 0])
        # A second box on a lesion is neither a hit nor a false alarm, as in LUNA16.
        stray = (matches.loose_partner < 0) & ~matches.on_true_box(same_class=True) & ~matches.loosely_excused
        # The boxes that pass the threshold are linked just as `predict` links them.
        before = boxes_before(images, found, numbered, ranks=np.minimum(scores, threshold))
        return cls(
            scan_rows=np.flatnonzero(counted)[np.unique(scan[counted], return_index=True)[1]],
            scans_left_out=len(np.unique(scan[in_scan & ~counted])),
            lesion_rows=lesion_rows[counted[lesion_rows]],
            lesion_scores=lesion_scores[counted[lesion_rows]],
            box_rows=found["row"].to_numpy(),
            box_scores=scores,
            changes=_changes_in_false_alarms(before, stray[kept]),
            threshold=threshold,
        )

    def metrics(self, resamples: Resamples) -> dict[str, Estimate]:
        of_lesions = resamples.of(self.lesion_rows)
        of_scans = resamples.of(self.scan_rows)
        lesions = of_lesions.total(np.ones(len(self.lesion_rows)))
        scans = of_scans.total(np.ones(len(self.scan_rows)))
        shares = ratio(self._found_within_rates(resamples), lesions)
        curve = {"lesion_froc": shares.mean(0)}
        curve |= {f"lesion_froc@{rate:g}": row for rate, row in zip(FROC_RATES, shares, strict=True)}
        alarms = resamples.of(self.box_rows).total(self.changes * (self.box_scores >= self.threshold))
        return {
            **{name: Estimate(values, of_lesions.effective_patients, _NO_LESION) for name, values in curve.items()},
            "lesion_sensitivity": Estimate.share(self.lesion_scores >= self.threshold, of_lesions, _NO_LESION),
            "false_alarms_per_scan": Estimate(ratio(alarms, scans), of_scans.effective_patients, scale=Scale.RATE),
            "lesions": Estimate(lesions, 0, scale=Scale.COUNT),
            "scans": Estimate(scans, 0, scale=Scale.COUNT),
        }

    def froc_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """False alarms a scan, never falling, and the sensitivity that can be had with them."""
        found, alarms = self._steps(Resamples.none(np.concatenate([self.lesion_rows, self.box_rows, [0]]).max() + 1))
        rates = alarms.toarray()[:-1, 0].cumsum() / len(self.scan_rows)
        shares = found.toarray()[:-1, 0].cumsum() / max(1, len(self.lesion_rows))
        return np.minimum.accumulate(rates[::-1])[::-1], shares

    def _steps(self, resamples: Resamples) -> tuple[sparse.csr_array, sparse.csr_array]:
        """`[thresholds + 1, patients]`: the lesions and the false alarms that each lower threshold adds.

        The thresholds are the lesions' scores. The last row holds what none of them reaches.
        """
        levels = np.unique(-self.lesion_scores[np.isfinite(self.lesion_scores)])
        shape = len(levels) + 1, resamples.count
        found = tally(np.searchsorted(levels, -self.lesion_scores), resamples.units[self.lesion_rows], shape)
        alarms = tally(np.searchsorted(levels, -self.box_scores), resamples.units[self.box_rows], shape, self.changes)
        return found, alarms

    def _found_within_rates(self, resamples: Resamples) -> np.ndarray:
        """`[rates, columns]`. A lower threshold may join two false alarms, so their number does not only rise."""
        found, alarms = self._steps(resamples)
        scans_of = np.bincount(resamples.units[self.scan_rows], minlength=resamples.count)

        def most_found(weights: np.ndarray) -> np.ndarray:
            all_found = (found @ weights).cumsum(0)[:-1]
            all_alarms = (alarms @ weights).cumsum(0)[:-1]
            allowed = FROC_RATES[:, None] * (scans_of @ weights)
            return np.stack([(all_found * (all_alarms <= limit)).max(0, initial=0) for limit in allowed])

        return resamples.map(most_found)


def _changes_in_false_alarms(before: np.ndarray, stray: np.ndarray) -> np.ndarray:
    """For boxes in order of falling score. A false alarm is a run of linked boxes that are all `stray`."""
    count = len(before)
    after = np.full(count, -1)
    after[before[before >= 0]] = np.flatnonzero(before >= 0)
    other_end = list(range(count))  # this and the next hold for the boxes at the ends of runs
    is_false = stray.tolist()
    changes = np.zeros(count, int)
    for box, sides in enumerate(zip(before.tolist(), after.tolist(), strict=True)):
        joined = [is_false[side] for side in sides if 0 <= side < box]
        first, last = (other_end[side] if 0 <= side < box else box for side in sides)
        run_is_false = is_false[box] and all(joined)
        changes[box] = run_is_false - sum(joined)
        other_end[first] = last
        other_end[last] = first
        is_false[first] = is_false[last] = run_is_false
    return changes
