from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import noise, save, tabulated

from data_tools.dataset.audit import checks
from data_tools.dataset.folder import Dataset
from data_tools.dataset.shortcuts import find_shortcuts
from data_tools.task import Task

TASK = Task(findings=["spot"], has_any=True, has_boxes=False)


def dataset_of(ill, patients=None, suffix=".png", **columns):
    images = pd.DataFrame({"ill": ill, "group": np.arange(len(ill)) if patients is None else patients})
    images = images.assign(width=64, height=64, channels=1, units="8-bit", frame=-1).assign(**columns)
    images["image_id"] = images.index.astype(str) + suffix
    images["cluster"] = images["group"]

    def labelled(table):
        return table.assign(status=np.where(table["ill"], "positive", "negative"), label="")

    patients = images.groupby("group", as_index=False)["ill"].max()
    return Dataset(Path(), [], TASK, {}, labelled(images), pd.DataFrame(), labelled(patients), {})


def clues(dataset):
    return [found.clue for found in find_shortcuts(dataset).found]


ILL = np.arange(40) % 2 == 0


@pytest.mark.parametrize(
    ("clue", "columns"),
    [
        ("image size", {"width": np.where(ILL, 1024, 512)}),
        ("image size", {"width": np.where(ILL, 900, 600) + np.arange(40), "height": 700 + np.arange(40)}),
        ("file type", {"suffix": np.where(ILL, ".png", ".JPG")}),
        ("file type", {"units": np.where(ILL, "8-bit", "deep")}),
        ("Hospital ID", {"Hospital ID": np.where(ILL, "A", "B")}),
        ("dicom_scanner", {"dicom_scanner": (np.arange(40) % 10).astype(str)}),
    ],
)
def test_a_clue_that_tells_the_label_is_named(clue, columns):
    assert clues(dataset_of(ILL, **columns)) == [clue]


@pytest.mark.parametrize(
    "columns",
    [
        {"suffix": np.where(ILL, ".jpeg", ".JPG")},
        {"site": np.where(ILL, "A", "")},  # the table lists only the ill
        {"lesion_site": np.where(ILL, "left", "none")},
        {"site": np.arange(40).astype(str)},
    ],
)
def test_what_only_looks_like_a_shortcut_is_none(columns):
    assert clues(dataset_of(ILL, **columns)) == []


def test_a_shortcut_within_patients_is_found_though_all_of_them_are_ill():
    ill = np.tile([True, False, False, False], 30)
    assert clues(dataset_of(ill, np.arange(30).repeat(4), suffix=np.where(ill, ".png", ".jpg"))) == ["file type"]


def test_many_slices_of_few_patients_are_no_evidence():
    random = np.random.default_rng(0)
    patients = np.arange(14).repeat(50)
    sites = [random.choice(list("ABC"), 14)[patients] for _ in range(60)]
    assert sum(bool(clues(dataset_of(patients % 2 == 0, patients, site=site))) for site in sites) <= 2


def test_the_audit_names_the_one_class_that_has_sizes_of_its_own(tmp_path):
    for number in range(36):
        name = ["covid", "normal", "viral"][number % 3]
        save(tmp_path / name / f"{number}.png", noise(number, (30 + number, 40) if name == "covid" else (48, 48)))
    (warning,) = [check for check in checks(tabulated(tmp_path)) if "Shortcut" in check.text]
    assert not warning.passed
    assert "image size alone tells the class covid" in warning.text
    assert "0 of 24 with 48×48 px, and 12 of 12 others" in warning.text
    assert len(warning.images) == 32
