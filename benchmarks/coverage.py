"""How often the 95% intervals cover the truth, and how wide they are, on synthetic scores.

python benchmarks/coverage.py

It prints the tables of docs/metrics.md. The intervals are the product's. For speed the resampled metrics
that they start from are counted here, for many trials at once; the first trial of every batch also goes
through `binary_metrics`, and must give the same intervals.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from detect.evaluation.classification import binary_metrics
from detect.evaluation.intervals import ALPHA, Estimate, OverSeeds
from detect.evaluation.resampling import Resamples, ratio

VALUES = [0.7, 0.8, 0.9, 0.95, 0.98, 0.99]
SIZES = [(10, 10), (15, 15), (20, 20), (10, 40), (40, 10)]  # patients with and without a finding
TRIALS = 1000
DELONG_TRIALS = 500
BATCH = 100  # trials that share their series lengths
RESAMPLES = 200
SHARED_ERRORS = 0.5  # of a score's variance, between the two models
PLAIN = 20  # standard deviations: never mistaken
WORSE = 1.5  # in the unequal pair, the second model has this many times the first one's errors
COLUMNS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auroc": "AUROC",
    "auroc, equal pair": "AUROC difference",
    "auroc, unequal pair": "AUROC difference",
    "sensitivity, equal pair": "Sensitivity difference",
    "sensitivity, unequal pair": "Sensitivity difference",
    "two seeds": "AUROC of two seeds",
}


@dataclass(frozen=True)
class Design:
    slices: int = 1  # of a patient; the median, where they are uneven
    correlation: float = 0  # the share of a score's variance that is the patient's
    uneven: bool = False  # log-normal lengths, and ill patients have negative slices too
    invisible: bool = False  # not binormal: findings are plain or, in some patients, look like none
    failing: bool = False  # not binormal: half of the errors are of rare patients who fail throughout


DESIGNS = {
    "one image": Design(),
    "independent slices": Design(slices=8),
    "correlated slices": Design(slices=8, correlation=0.5),
    "near-copies, uneven": Design(slices=5, correlation=0.9, uneven=True),
    "invisible findings": Design(slices=5, correlation=0.5, invisible=True),
    "failing patients": Design(slices=10, failing=True),
}


@dataclass(frozen=True)
class Study:
    """The rows of a test split. The positive ones come first, each side sorted by patient."""

    positive: np.ndarray
    resamples: Resamples

    @classmethod
    def draw(cls, random, design, ill, well):
        def rows(patients):
            lengths = np.full(len(patients), design.slices)
            if design.uneven:
                lengths = np.ceil(lengths * random.lognormal(0, 0.8, len(patients))).astype(int)
            return np.repeat(patients, lengths)

        positives = rows(np.arange(ill))
        negatives = rows(np.arange(0 if design.uneven else ill, ill + well))
        patients = pd.Series(np.append(positives, negatives))
        resamples = Resamples.draw(patients, RESAMPLES, random.integers(2**31))
        return cls(np.arange(len(patients)) < len(positives), resamples)

    def noise(self, random, correlation):
        """`[models, trials, rows]`, standard normal. There are three models, with part of it in common."""
        own = random.normal(size=(4, BATCH, len(self.positive)))
        of_patient = random.normal(size=(4, BATCH, self.resamples.count, 2))
        of_patient = of_patient[:, :, self.resamples.units, self.positive.astype(int)]
        noise = np.sqrt(correlation) * of_patient + np.sqrt(1 - correlation) * own
        return np.sqrt(SHARED_ERRORS) * noise[0] + np.sqrt(1 - SHARED_ERRORS) * noise[1:]

    def auroc(self, scores):
        ill = self.resamples.of(self.positive)
        well = self.resamples.of(~self.positive)
        weights = self.resamples.weights.astype(np.float32)
        wins = scores[:, self.positive, None] > scores[:, None, ~self.positive]
        ill_patients, ill_starts, ill_rows = np.unique(ill.units, return_index=True, return_counts=True)
        well_patients, well_starts, well_rows = np.unique(well.units, return_index=True, return_counts=True)
        wins = np.add.reduceat(np.add.reduceat(wins, well_starts, 2, np.float32), ill_starts, 1)
        won = (wins @ weights[well_patients] * weights[ill_patients]).sum(1, dtype=float)
        pairs = (ill_rows @ weights[ill_patients]) * (well_rows @ weights[well_patients])
        return Estimate(ratio(won, pairs), min(ill.effective_patients, well.effective_patients))

    def share(self, right, side):
        rows = self.resamples.of(side)
        weights = rows.weights[rows.units].astype(float)
        return Estimate.proportion(right[:, side] @ weights, weights.sum(0), rows, "")


def model(study, design, value, noise, visibility):
    """Scores whose AUROC is `value`, and decisions whose sensitivity and specificity are."""
    if design.invisible:
        # An invisible finding outscores half of the negatives, and is flagged as often as they are.
        scores = noise + PLAIN * (study.positive & (visibility > 2 * (1 - value)))
        found = (visibility > (1 - value) / value) | (noise > ndtri(value))
    elif design.failing:
        fails = visibility < (1 - value) / 2
        of_the_rest = value / (1 - (1 - value) / 2)
        scores = noise + np.where(fails, -PLAIN, np.sqrt(2) * ndtri(of_the_rest)) * study.positive
        found = ~fails & (noise > -ndtri(of_the_rest))
    else:
        scores = noise + np.sqrt(2) * ndtri(value) * study.positive
        found = noise > -ndtri(value)
    return scores, np.where(study.positive, found, noise > ndtri(value))


def measure(study, scores, flagged):
    found = {
        "sensitivity": study.share(flagged, study.positive),
        "specificity": study.share(~flagged, ~study.positive),
        "auroc": study.auroc(scores),
    }
    whole_path = binary_metrics(study.positive * 1.0, scores[0], ndtr(scores[0]), flagged[0], study.resamples)
    for name, estimate in found.items():
        np.testing.assert_allclose(np.array(estimate.bounds())[:, 0], whole_path[name].interval, atol=1e-6)
    return found


def simulate(design, ill, well, value, trials=TRIALS, seed=0):
    """A row for each metric, with its coverage and mean width, and how often its interval lies above zero."""
    random = np.random.default_rng([seed, ill, well, round(1000 * value)])
    worse = 1 - WORSE * (1 - value)
    rows = []
    for _ in range(trials // BATCH):
        study = Study.draw(random, design, ill, well)
        noise = study.noise(random, design.correlation)
        visibility = ndtr(study.noise(random, correlation=1))
        first, equal, weaker = (
            measure(study, *model(study, design, truth, noise[number], visibility[number]))
            for number, truth in enumerate([value, value, worse])
        )
        cases = {name: (estimate, value) for name, estimate in first.items()}
        cases["two seeds"] = OverSeeds.of([first["auroc"], equal["auroc"]]), value
        for name in ("auroc", "sensitivity"):
            cases[f"{name}, equal pair"] = first[name] - equal[name], 0
            cases[f"{name}, unequal pair"] = first[name] - weaker[name], value - worse
        for name, (estimate, truth) in cases.items():
            low, high = estimate.bounds()
            rows.append((name, np.mean((low <= truth) & (truth <= high)), np.mean(high - low), np.mean(low > 0)))
    return pd.DataFrame(rows, columns=["metric", "coverage", "width", "above zero"]).groupby("metric").mean()


def against_delong(patients, value, seed=0):
    """With one image a patient: mean widths over DeLong's, and how often each finds the better of two models."""
    random = np.random.default_rng([seed, patients])
    design = DESIGNS["one image"]
    study = Study.draw(random, design, patients, patients)
    rows = []
    for _ in range(DELONG_TRIALS // BATCH):
        noise = study.noise(random, correlation=0)
        better, _ = model(study, design, value, noise[0], None)
        worse, _ = model(study, design, 1 - WORSE * (1 - value), noise[1], None)
        wins = [np.float32(scores[:, :patients, None] > scores[:, None, patients:]) for scores in (better, worse)]
        auroc = study.auroc(better)
        gap = auroc - study.auroc(worse)
        margin = delong_margin(wins[0] - wins[1])
        rows.append(
            {
                "AUROC width": np.ptp(auroc.bounds(), axis=0).mean() / (2 * delong_margin(wins[0]).mean()),
                "Difference width": np.ptp(gap.bounds(), axis=0).mean() / (2 * margin.mean()),
                "Power": np.mean(gap.bounds()[0] > 0),
                "DeLong's power": np.mean(gap.values[:, 0] > margin),
            }
        )
    return pd.DataFrame(rows).mean()


def delong_margin(wins):
    variance = sum(wins.mean(side).var(1, ddof=1) for side in (1, 2)) / wins.shape[1]
    return ndtri(1 - ALPHA / 2) * np.sqrt(variance)


def show(table):
    table = table.reset_index()
    for row in [table.columns, ["---"] * table.shape[1], *table.to_numpy()]:
        print("|", " | ".join(map(str, row)), "|")
    print()


def summary(grid, by):
    """The least coverage in per cent, and the mean width."""
    cells = grid.groupby([*by, "column"], sort=False).agg({"coverage": "min", "width": "mean"})
    text = cells["coverage"].mul(100).map("{:.1f}".format) + cells["width"].map(" ({:.2f})".format)
    return text.unstack("column", sort=False)[list(dict.fromkeys(COLUMNS.values()))]


def main():
    cells = {
        (name, f"{ill} + {well}", value): simulate(design, ill, well, value)
        for (name, design), (ill, well), value in product(DESIGNS.items(), SIZES, VALUES)
    }
    grid = pd.concat(cells, names=["Design", "Patients", "True value"]).reset_index()
    grid["column"] = grid["metric"].map(COLUMNS)
    show(summary(grid, ["Design", "True value"]))
    show(summary(grid, ["Patients"]))
    large = {(patients, value): against_delong(patients, value) for patients in (50, 300) for value in (0.8, 0.95)}
    show(pd.DataFrame(large).T.rename_axis(["Patients a side", "AUROC"]).map("{:.2f}".format))


if __name__ == "__main__":
    main()
