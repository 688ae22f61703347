import shutil

import pytest

import detect
from data_tools.errors import UserError
from data_tools.tables import write_table


def test_a_dataset_can_be_moved_with_or_without_its_images(dataset, tmp_path):
    shutil.copytree(dataset.path, tmp_path / "alone")
    assert detect.Dataset.load(tmp_path / "alone").root == dataset.root
    (tmp_path / "study").rename(tmp_path / "moved")
    moved = detect.Dataset.load(tmp_path / "moved/data")
    assert (moved.root, moved.fingerprint) == (tmp_path / "moved/images", dataset.fingerprint)
    with pytest.raises(UserError, match='under "roots"'):
        _ = detect.Dataset.load(tmp_path / "alone").root


def test_an_edit_that_leaks_a_patient_is_refused(dataset):
    images = dataset.images.copy()
    images.loc[0, "split"] = "test" if images["split"][0] != "test" else "val"
    write_table(dataset.path / "images.csv", images)
    with pytest.raises(UserError, match="no patient is in two splits"):
        detect.Dataset.load(dataset.path)


def test_prepare_again_does_nothing_or_asks_before_overwriting(dataset):
    arguments = {"images": dataset.root, "out": dataset.path, "labels": dataset.root.parent / "labels.csv"}
    written = (dataset.path / "images.csv").stat().st_mtime_ns
    detect.prepare(**arguments)
    with pytest.raises(UserError, match="--overwrite"):
        detect.prepare(**arguments, set=["split_seed=1"])
    assert (dataset.path / "images.csv").stat().st_mtime_ns == written
