import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import dicom, noise, noted, pictures, save, tabulated, write
from hypothesis import given
from hypothesis import strategies as st

from data_tools.catalogue.series import neighbours
from data_tools.dataset.audit import checks
from data_tools.dataset.clusters import tie_groups
from data_tools.dataset.draw import draw
from data_tools.dataset.splits import assign_splits, split_problems
from data_tools.errors import UserError
from data_tools.notes import Notes
from data_tools.settings import DataSettings


def table(groups, status):
    return pd.DataFrame({"group": groups, "cluster": groups, "status": status, "label": "", "patient": ""}).assign(
        image_id=lambda rows: rows.index.astype(str)
    )


@given(
    st.lists(
        st.tuples(
            st.integers(0, 15),
            st.sampled_from(["boxed", "negative", "unknown"]),
            st.integers(0, 60),
            st.sampled_from(["", "train", "val", "test"]),
        ),
        min_size=1,
        max_size=60,
    ),
    st.booleans(),
    st.integers(0, 99),
)
def test_no_group_and_no_copy_is_ever_in_two_splits(rows, supplied, seed):
    groups, status, hashes, splits = zip(*rows, strict=True)
    images = table(list(map(str, groups)), status).assign(pixel_hash=list(map(str, hashes)))
    copies = pd.DataFrame({"image_id": images.groupby("pixel_hash")["image_id"].transform("first")})
    images["cluster"] = tie_groups(images, [], copies.assign(other_id=images["image_id"]))
    result = assign_splits(
        images, pd.Series(splits if supplied else [""] * len(rows)), DataSettings(split_seed=seed), Notes()
    )
    assert result.groupby("group")["split"].nunique().max() == 1
    assert result.groupby("pixel_hash")["split"].nunique().max() == 1
    assert supplied or len(result) == len(images)


@given(st.integers(3, 60), st.integers(3, 200), st.integers(0, 99))
def test_drawn_splits_are_stratified(ill, well, seed):
    images = table([str(n) for n in range(ill + well)], ["boxed"] * ill + ["negative"] * well)
    parts = draw(images, (0.7, 0.15, 0.15), seed)
    for members in (parts[:ill], parts[ill:]):
        counts = np.bincount(members, minlength=3)
        assert counts.min() >= 1
        assert np.abs(counts - np.array([0.7, 0.15, 0.15]) * len(members)).max() <= 2.1


def test_without_a_patient_it_stops_and_suggests_a_pattern(tmp_path):
    pictures(tmp_path, *(f"{kind}/{kind}{p}_{s}.png" for kind in ("normal", "ill") for p in range(4) for s in range(2)))
    with pytest.raises(UserError, match="which reads 'ill0' from ill/ill0_0.png.*--group image"):
        tabulated(tmp_path, group=None)


def test_the_higher_split_keeps_a_patient_or_a_copy(tmp_path):
    pictures(
        tmp_path,
        "train/ill/a_1.png",
        "test/ill/a_2.png",
        "train/normal/b_1.png",
        "val/normal/c_1.png",
        "train/ill/d_1.png",
    )
    shutil.copy(tmp_path / "val/normal/c_1.png", tmp_path / "train/normal/e_1.png")
    for name in ("train/normal/f_1.png", "test/normal/g_1.png"):
        save(tmp_path / name, np.zeros((30, 40), np.uint8))
    built = tabulated(tmp_path, group=r"(\w)_")
    assert sorted(noted(built, "images left out to prevent a leak")) == ["train/ill/a_1.png", "train/normal/e_1.png"]
    assert dict(zip(built.dataset.images["group"], built.dataset.images["split"], strict=True)) == {
        "a": "test", "b": "train", "c": "val", "d": "train", "f": "train", "g": "test",
    }  # fmt: skip


def test_two_studies_of_one_patient_stay_together(tmp_path):
    for study in range(12):
        dicom(tmp_path / "in" / f"s{study}.dcm", noise(study), PatientID=f"P{study // 2}")
    labels = write(tmp_path / "l.csv", "study,label\n" + "".join(f"s{n},{n % 2}\n" for n in range(12)))
    images = tabulated(tmp_path / "in", labels, group=None).dataset.images
    assert images["split"][::2].tolist() == images["split"][1::2].tolist()
    assert images["split"].nunique() == 3


@pytest.mark.parametrize("cells", [["Train", "validation", "TEST"], [0, 1, 2], [1, 2, 3]])
def test_a_split_column_is_honoured(tmp_path, cells):
    images = pictures(tmp_path / "in", "0.png", "1.png", "2.png")
    labels = write(
        tmp_path / "l.csv", "image,label,split\n" + "".join(f"{n},{n % 2},{c}\n" for n, c in enumerate(cells))
    )
    assert tabulated(images, labels).dataset.images["split"].tolist() == ["train", "val", "test"]


def test_a_splits_table_must_list_every_group(tmp_path):
    images = pictures(tmp_path / "in", "ill/01_a.png", "normal/02_a.png")
    with pytest.raises(UserError, match="lacks 02"):
        tabulated(images, splits=write(tmp_path / "s.csv", "group,split\n01,train\n2,test"), group=r"(\d+)_")


def test_a_tiny_validation_split_is_redrawn_and_test_is_untouched():
    images, notes = table([str(n) for n in range(436)], ["positive", "negative"] * 218), Notes()
    result = assign_splits(images, pd.Series(["train"] * 384 + ["val"] * 16 + ["test"] * 36), DataSettings(), notes)
    assert result["split"].value_counts().to_dict() == pytest.approx({"train": 340, "val": 60, "test": 36}, abs=2)
    assert (result["split"][400:] == "test").all()
    assert "16 images were too few" in notes.table()["reason"][0]


def test_too_few_positive_patients_are_named(tmp_path):
    built = tabulated(pictures(tmp_path, "ill/a.png", "ill/b.png", *(f"normal/{n}.png" for n in range(9))))
    assert any("At least 3 such patients are needed" in check.text and not check.passed for check in checks(built))


def test_only_training_needs_a_negative_image():
    images = table(list("abcde"), ["boxed", "negative", "boxed", "boxed", "negative"])
    assert not split_problems(images.assign(split=["train", "train", "val", "test", "test"]), ["train", "val"])
    (problem,) = split_problems(images.assign(split=["train", "val", "val", "test", "test"]), ["train", "val"])
    assert "No patient with a negative image is in train" in problem


@given(st.lists(st.sampled_from(["boxed", "negative"]), max_size=60), st.integers(0, 60), st.integers(0, 99))
def test_patients_with_later_names_move_nobody_in_a_fresh_draw(more, cut, seed):
    status = ["boxed", "negative"] * 7 + more
    images = table([f"p{n}" for n in range(len(status))], status)
    first = draw(images[: 14 + cut], (0.7, 0.15, 0.15), seed)
    assert draw(images, (0.7, 0.15, 0.15), seed)[: 14 + cut].tolist() == first.tolist()


def test_over_seeds_every_patient_is_as_likely_to_be_tested():
    images = table([f"p{n}" for n in range(12)], "boxed")
    tested = np.mean([draw(images, (0.5, 0.25, 0.25), seed) == 2 for seed in range(100)], axis=0)
    assert tested == pytest.approx(0.25, abs=0.13)


def test_small_classes_fill_every_fold_between_them():
    images = table([f"p{n}" for n in range(15)], "boxed").assign(label=list("abcde") * 3)
    assert np.bincount(draw(images, [1] * 5, 0)).tolist() == [3] * 5


def test_a_large_cluster_is_never_drawn_for_testing():
    images = table([f"p{n}" for n in range(40)], "boxed")
    images.loc[:19, "cluster"] = "p0"
    assert {draw(images, (0.7, 0.15, 0.15), seed)[0] for seed in range(20)} == {0}


def test_neighbours_at_ends_and_gaps():
    series, positions = ["a", "a", "a", "a", "b", "b", ""], [4, 0, 2, 10, 12, 14, np.nan]
    expected = [[2, 0, 0], [1, 1, 2], [1, 2, 0], [3, 3, 3], [4, 4, 5], [4, 5, 5], [6, 6, 6]]
    assert neighbours(series, positions, numbered=False).tolist() == expected
    assert neighbours(["a"] * 3, [5, 10, 15], numbered=True).tolist() == [[0] * 3, [1] * 3, [2] * 3]
