"""Thresholds, calibration, intervals and the verdict."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT

from detect.evaluation.operating import Point
from detect.evaluation.resampling import Estimate
from detect.evaluation.rules import Rule
from detect.evaluation.verdict import pool_seeds, verdict


@pytest.mark.parametrize(
    ("rule", "threshold"),
    [
        ("youden", 0.55),
        ("f1", 0.55),
        ("sensitivity:1", 0.15),
        ("sensitivity:0.5", 0.75),
        ("specificity:1", 0.75),
        ("specificity:0.8", 0.55),
        ("0.3", 0.3),
    ],
)
def test_threshold_rules(rule, threshold):
    scores, truth = np.arange(9, 0, -1) / 10, np.array([1, 1, 0, 1, 0, 0, 0, 1, 0], bool)
    assert Rule.parse(rule).pick(scores, truth) == pytest.approx(threshold)


def test_calibration_undoes_rebalancing():
    random = np.random.default_rng(0)
    logits = random.normal(-3, 2, 20_000)
    truth = random.random(20_000) < 1 / (1 + np.exp(-logits))
    point = Point.fit(1 / (1 + np.exp(-logits - 2)), truth.astype(float), Rule("youden"))
    assert (point.slope, point.intercept) == pytest.approx((1, -2), abs=0.1)


def test_calibration_stays_finite_when_separated_and_never_reverses_a_ranking():
    scores, truth = np.array([0.1, 0.2, 0.8, 0.9]), np.array([0.0, 0, 1, 1])
    assert np.abs(Point.fit(scores, truth, Rule("youden")).logits(scores)).max() < 2
    assert Point.fit(scores, 1 - truth, Rule("youden")).slope > 0


def test_intervals_cover_and_the_paired_test_holds_its_level():
    rates = runpy.run_path(ROOT / "benchmarks/coverage.py")["simulate"](patients=40, trials=300, resamples=300)
    assert 0.92 <= rates["coverage, patients"] <= 0.98
    assert rates["false alarms, patients"] <= 0.08
    assert rates["coverage, slices"] < 0.85


def estimate(value, spread=0.01):
    return Estimate(np.append(value, np.random.default_rng(0).normal(value, spread, 1000)), 30)


def cohort(ill, well):
    return SimpleNamespace(patients_with=lambda *states: well if states == ("negative",) else ill)


@pytest.mark.parametrize(
    ("value", "patients", "words"),
    [
        (0.05, (10, 10), "these two trained models, the detector classifies images better"),
        (-0.05, (10, 10), "the direct classifier classifies images better"),
        (0.01, (10, 10), "no clear difference"),
        (0.05, (9, 50), "too few patients"),
        (0.05, (50, 9), "too few patients"),
    ],
)
def test_the_verdict(value, patients, words):
    assert words in verdict(estimate(value), cohort(*patients))


def test_seeds_that_disagree_give_no_clear_difference():
    pooled = pool_seeds([estimate(0.09), estimate(0.08), estimate(-0.02)])
    assert pooled.value == pytest.approx(0.05)
    assert verdict(pooled, cohort(20, 20), seeds=3).startswith("Over runs of 3 seeds, there is no clear difference")
