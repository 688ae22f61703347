import shutil

import numpy as np
import pytest
from helpers import noise, save

import detect
from data_tools.errors import UserError


@pytest.fixture(autouse=True)
def without_the_report(monkeypatch):
    monkeypatch.setattr("detect.report.audit.write_audit", lambda *arguments: None)


def enrol(folder, numbers):
    for number in numbers:
        save(folder / ("ill" if number % 3 else "normal") / f"p{number}_a.png", noise(number))


def prepared(tmp_path, out="data", **options):
    dataset = detect.prepare(tmp_path / "in", tmp_path / out, **{"group": r"(p\d+)_", "overwrite": True} | options)
    return dataset.patients.set_index("group")["split"].to_dict()


@pytest.mark.parametrize(
    ("out", "splits"), [("data", None), ("new", "data"), ("new", "data/patients.csv"), ("data", "data")]
)
def test_adding_patients_moves_nobody(tmp_path, out, splits):
    enrol(tmp_path / "in", range(1, 60, 2))
    before = prepared(tmp_path)
    enrol(tmp_path / "in", range(0, 60, 2))
    after = prepared(tmp_path, out, splits=splits and tmp_path / splits)
    assert before.items() <= after.items()
    assert np.unique(list(after.values()), return_counts=True)[1] == pytest.approx([9, 42, 9], abs=1)


def test_a_validation_split_drawn_from_training_is_kept_too(tmp_path):
    enrol(tmp_path / "in/train", range(1, 60, 2))
    enrol(tmp_path / "in/test", range(100, 106))
    before = prepared(tmp_path)
    enrol(tmp_path / "in/train", range(0, 60, 2))
    assert before.items() <= prepared(tmp_path).items()


def test_another_seed_draws_afresh(tmp_path):
    enrol(tmp_path / "in", range(30))
    before = prepared(tmp_path)
    assert prepared(tmp_path, set={"split_seed": 1}) == prepared(tmp_path, "new", set={"split_seed": 1}) != before


def test_a_new_copy_between_two_splits_neither_leaks_nor_moves_anyone(tmp_path):
    enrol(tmp_path / "in", range(30))
    before = prepared(tmp_path)
    trained, tested = (next(name for name in before if before[name] == split) for split in ("train", "test"))
    (source,) = (tmp_path / "in").rglob(f"{trained}_a.png")
    shutil.copy(source, source.with_name(f"{tested}_b.png"))
    del before[trained]
    assert prepared(tmp_path) == before
    assert prepared(tmp_path) == before


def test_earlier_splits_that_cannot_be_trained_on_are_not_kept(tmp_path):
    enrol(tmp_path / "in", range(12))
    (tmp_path / "s.csv").write_text("group,split\n" + "".join(f"p{number},test\n" for number in range(12)))
    prepared(tmp_path, splits=tmp_path / "s.csv")
    assert set(prepared(tmp_path).values()) == {"train", "val", "test"}


def test_an_earlier_dataset_of_other_patients_is_refused(tmp_path):
    enrol(tmp_path / "in", range(6))
    prepared(tmp_path)
    with pytest.raises(UserError, match="has none of these patients"):
        prepared(tmp_path, "new", splits=tmp_path / "data", group="image")
