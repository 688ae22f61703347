"""How often the AUROC interval covers the truth, and the paired test rejects a true null, on synthetic scores.

python benchmarks/coverage.py
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from detect.evaluation.classification import binary_metrics
from detect.evaluation.resampling import Resamples


def simulate(patients, trials=1000, resamples=1000, auroc=0.85, seed=0):
    """Each patient has 10 to 30 slices. Half have a finding, on about 40% of theirs.

    Half of a score's variance belongs to the patient's positive or negative slices as a whole. The
    two models are equally good, and share half of their errors.
    """
    random, shift, rows = np.random.default_rng(seed), np.sqrt(2) * ndtri(auroc), []
    for trial in range(trials):
        patient = np.repeat(np.arange(patients), random.integers(10, 31, patients))
        truth = ((patient % 2 == 0) & (random.random(len(patient)) < 0.4)).astype(int)
        errors = (
            random.normal(size=(3, patients, 2))[:, patient, truth] + random.normal(size=(3, len(patient)))
        ) / np.sqrt(2)
        scores = ndtr(shift * truth + (errors[0] + errors[1:]) / np.sqrt(2))
        row = {}
        for unit, units in [("patients", patient), ("slices", np.arange(len(patient)))]:
            drawn = Resamples.draw(pd.Series(units), resamples, trial)
            first, second = (binary_metrics(truth.astype(float), s, s, s > 0.5, drawn)["auroc"] for s in scores)
            row[f"coverage, {unit}"] = first.interval[0] <= auroc <= first.interval[1]
            row[f"false alarms, {unit}"] = (first - second).p_value < 0.05
        rows.append(row)
    return pd.DataFrame(rows).mean()


if __name__ == "__main__":
    cases = [(40, 0.85), (40, 0.95), (100, 0.85)]
    print(pd.DataFrame({f"{n} patients, AUROC {auroc}": simulate(n, auroc=auroc) for n, auroc in cases}).to_string())
