"""Intervals and the verdict."""

import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy import stats

from data_tools.task import Task
from detect.evaluation.classification import binary_metrics
from detect.evaluation.intervals import Estimate, OverSeeds, Scale
from detect.evaluation.question import Question
from detect.evaluation.resampling import Resamples
from detect.evaluation.sample_size import patients_needed
from detect.evaluation.verdict import Patients, verdict

COVERAGE = runpy.run_path(ROOT / "benchmarks/coverage.py")


def metrics_of(scores, slices=1):
    """The first half is positive, and 0.5 is the threshold."""
    rows = np.arange(len(scores))
    resamples = Resamples.draw(pd.Series(rows // slices), 300)
    return binary_metrics((rows < len(rows) / 2) * 1.0, scores, scores.clip(0, 1), scores > 0.5, resamples)


def noisy(seed, count=60, separation=1.0):
    return np.random.default_rng(seed).normal(0, 0.5, count) + separation * (np.arange(count) < count / 2)


@pytest.mark.parametrize("design", COVERAGE["DESIGNS"])
@pytest.mark.parametrize("value", [0.7, 0.95])
def test_intervals_cover_with_ten_patients_a_side(design, value):
    found = COVERAGE["simulate"](COVERAGE["DESIGNS"][design], 10, 10, value, trials=300)
    assert found["coverage"].min() >= 0.92


@pytest.mark.parametrize("hits", [0, 13, 19, 20])
def test_with_one_image_a_patient_a_proportion_has_the_exact_interval(hits):
    found = metrics_of((np.arange(40) < hits) * 1.0)["sensitivity"]
    assert found.interval == pytest.approx(tuple(stats.binomtest(hits, 20).proportion_ci()))


def test_at_hundreds_of_patients_auroc_is_near_delongs():
    first = noisy(0, 600, 0.7)
    second = (first + noisy(1, 600, 0.3)) / 2
    wins = [scores[:300, None] > scores[300:] for scores in (first, second)]
    one, other = (metrics_of(scores)["auroc"] for scores in (first, second))
    for found, table in [(one, wins[0]), (one - other, wins[0] * 1.0 - wins[1])]:
        error = np.sqrt((table.mean(0).var(ddof=1) + table.mean(1).var(ddof=1)) / 300)
        assert np.ptp(found.interval) == pytest.approx(2 * 1.96 * error, rel=0.15)


@pytest.mark.parametrize("slices", [1, 5])
def test_a_perfect_score_has_width_and_stays_in_range(slices):
    found = metrics_of(np.repeat([1.0, 0], 15 * slices), slices)
    for name, estimate in found.items():
        if estimate.scale is not Scale.COUNT:
            low, high = estimate.interval
            assert 0 <= low <= estimate.value <= high <= 1, name
            assert high - low > 0.05, name
    assert found["sensitivity"].interval[0] == pytest.approx(0.025 ** (1 / 15))
    gap = found["auroc"] - found["auroc"]
    assert gap.interval[0] < -0.1 and gap.interval[1] > 0.1
    assert gap.p_value == 1
    assert "cannot tell them apart" in verdict(gap, *cohort(15, 15))


def test_no_false_box_has_the_poisson_bound():
    assert Estimate(np.zeros(50), 10, scale=Scale.RATE).interval == pytest.approx((0, -np.log(0.025) / 10))


@pytest.mark.parametrize("seed", range(6))
def test_the_p_value_is_the_level_at_which_the_interval_reaches_zero(seed):
    gap = metrics_of(noisy(seed))["auroc"] - metrics_of(noisy(seed + 9, separation=0.5))["auroc"]
    low, high = gap.interval
    assert (gap.p_value < 0.05) == (low > 0 or high < 0)
    assert np.abs(gap.bounds(gap.p_value)).min() == pytest.approx(0, abs=1e-5)


def estimate(value, spread=0.01):
    return Estimate(np.append(value, np.random.default_rng(0).normal(value, spread, 1000)), 100)


def gap(value):
    return estimate(0.7 + value) - estimate(0.7)


def cohort(ill, well):
    return Question(Task(findings=["a"], has_any=True, has_boxes=True)), Patients(ill, well, ill + well)


@pytest.mark.parametrize(
    ("value", "patients", "words"),
    [
        (0.05, (10, 10), "these two trained models, the detector classifies images better"),
        (-0.05, (10, 10), "the classifier classifies images better"),
        (0.005, (10, 10), "no clear difference"),
        (0.05, (9, 50), "too few patients"),
        (0.05, (50, 9), "too few patients"),
    ],
)
def test_the_verdict(value, patients, words):
    assert words in verdict(gap(value), *cohort(*patients))


def test_seeds_that_disagree_give_no_clear_difference_and_stay_in_range():
    pooled = OverSeeds.of([gap(0.09), gap(0.08), gap(-0.02)])
    assert pooled.value == pytest.approx(0.05)
    assert verdict(pooled, *cohort(20, 20), seeds=3).startswith("Over runs of 3 seeds, there is no clear difference")
    low, high = OverSeeds.of([estimate(0.85), estimate(0.95)]).interval
    assert (low, high) == (pytest.approx(0.9 - 12.706 * 0.05, abs=0.01), 1)


def test_a_large_difference_that_varies_by_seed_asks_for_seeds_and_is_not_called_small():
    sentence = verdict(OverSeeds.of([gap(-0.04), gap(-0.3)]), *cohort(20, 20), seeds=2)
    assert sentence.endswith("from -0.300 to -0.040, a spread that more patients would not overcome: train more seeds.")
    assert verdict(OverSeeds.of([gap(0), gap(0)]), *cohort(20, 20), seeds=2).endswith("a difference so small.")


def test_the_patients_needed_are_the_textbooks_for_a_large_study():
    found = estimate(0.71, spread=0.03) - estimate(0.7, spread=0.01)  # their errors are in step, and differ by 0.02
    assert patients_needed(found, 200) == pytest.approx(200 * ((1.96 + 0.84) * 0.02 / 0.01) ** 2, rel=0.1)
    assert "patients like these 200 would settle" in verdict(found, *cohort(100, 100))
    assert "settle" not in verdict(gap(0.05), *cohort(100, 100))
    assert "Not even 100,000 patients" in verdict(gap(0), *cohort(100, 100))


def test_so_many_patients_do_settle_it_about_four_times_in_five():
    check = runpy.run_path(ROOT / "benchmarks/sample_size.py")["check"]
    assert 0.68 <= check(slices=1, auroc=0.9, gap=0.1, pilot=20, pilots=30, trials=80)["power"] <= 0.95
