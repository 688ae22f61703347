"""Whether as many patients as the verdict asks for do settle a difference, on synthetic scores.

python benchmarks/sample_size.py

It prints the table of docs/metrics.md. Small pilot tests are drawn from two models with a known difference in AUROC.
The advice takes the difference seen for the true one, so the pilots that see about the true one are kept. Tests of the
median size that they ask for are then drawn afresh, and the power is the share whose interval misses zero.
"""

from itertools import count, islice

import numpy as np
import pandas as pd
from scipy.special import ndtri

from detect.evaluation.intervals import Estimate
from detect.evaluation.ranking import Ranking
from detect.evaluation.resampling import Resamples
from detect.evaluation.sample_size import patients_needed

CASES = [(1, 0.8, 0.05), (1, 0.9, 0.1), (1, 0.98, 0.03), (5, 0.8, 0.05), (5, 0.95, 0.05)]  # slices, AUROC, difference
RESAMPLES = 100
NEAR = 0.15  # of the true difference
SHARED = np.sqrt(0.5)  # half of a score's variance is the patient's, and half is common to both models


def difference(random, patients, slices, auroc, gap):
    """Of a test with `patients` on each side."""
    patient = np.repeat(np.arange(2 * patients), slices)
    ill = patient < patients
    noise = SHARED * (random.normal(size=(3, 2 * patients))[:, patient] + random.normal(size=(3, len(patient))))
    resamples = Resamples.draw(pd.Series(patient), RESAMPLES, random.integers(2**31))
    estimates = []
    for own, value in zip(noise[1:], (auroc, auroc - gap), strict=True):
        scores = SHARED * (noise[0] + own) + ill * np.sqrt(2) * ndtri(value)
        ranking = Ranking(scores, ill, resamples.units, resamples.count)
        estimates.append(Estimate(resamples.map(ranking.auroc), patients))
    return estimates[0] - estimates[1]


def check(slices, auroc, gap, pilot=25, pilots=60, trials=400):
    random = np.random.default_rng(0)
    drawn = (difference(random, pilot, slices, auroc, gap) for _ in count())
    near = islice((found for found in drawn if abs(found.value / gap - 1) < NEAR), pilots)
    low, asked, high = np.quantile([patients_needed(found, 2 * pilot) for found in near], [0.1, 0.5, 0.9])
    settled = [difference(random, round(asked / 2), slices, auroc, gap).interval[0] > 0 for _ in range(trials)]
    return {"asked": asked, "low": low, "high": high, "power": np.mean(settled)}


if __name__ == "__main__":
    print("| Slices a patient | AUROCs | Patients asked for: median (10% to 90%) | Power at the median |")
    print("|---|---|---|---|")
    for slices, auroc, gap in CASES:
        result = "{asked:.0f} ({low:.0f} to {high:.0f}) | {power:.2f}".format(**check(slices, auroc, gap))
        print(f"| {slices} | {auroc} and {auroc - gap:.2f} | {result} |")
