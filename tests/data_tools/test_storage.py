import os
import shutil
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, frame_of, noise, preprocessing_for, save, write
from hypothesis import given
from hypothesis import strategies as st

import detect
from data_tools import cache
from data_tools.errors import UserError
from data_tools.files import locked, output_folder
from data_tools.tables import read_table, write_table


@given(st.lists(st.text("=+-@'\"\n,; a1é\t", max_size=5), min_size=1, max_size=5))
def test_text_stays_text_and_reads_back_unchanged(tmp_path, cells):
    write_table(tmp_path / "t.csv", pd.DataFrame({"image_id": cells, "=x": -1.5}))
    assert not pd.read_csv(tmp_path / "t.csv", dtype=str, keep_default_na=False)["image_id"].str.match(r"[=+\-@]").any()
    table = read_table(tmp_path / "t.csv", ["image_id"], strip=False)
    assert table["image_id"].tolist() == cells
    assert (table["=x"] == "-1.5").all()


@pytest.fixture
def dataset(tmp_path):
    folder = blobs(tmp_path / "study", patients=6)
    return detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv")


def opened(dataset, rows):
    preprocessing = preprocessing_for(frame_of(dataset.root / "p00_0.png"), (32, 32))
    return cache.open_cache(dataset, preprocessing, np.array(rows)), preprocessing


def test_the_cache_holds_what_was_asked_for_and_decodes_it_once(dataset, monkeypatch):
    pixels, preprocessing = opened(dataset, [5, 2])
    assert pixels.path.stat().st_size == 2 * 32 * 32
    opened(dataset, [2, 7])
    monkeypatch.setattr(cache, "read_frames", None)
    pixels, _ = opened(dataset, [2, 5, 7])
    for row in (2, 5, 7):
        np.testing.assert_array_equal(pixels.read([row]), preprocessing(frame_of(dataset.root / dataset.files[row])))


def test_the_cache_notices_a_changed_image_but_not_a_touched_one(dataset):
    before = opened(dataset, [0])[0].read([0])
    os.utime(dataset.root / "p00_0.png", (1, 1))
    np.testing.assert_array_equal(opened(dataset, [0])[0].read([0]), before)
    save(dataset.root / "p00_0.png", noise(1, (80, 64)))
    with pytest.raises(UserError, match="p00_0.png has changed"):
        opened(dataset, [0])


def test_the_cache_checks_for_room_first(dataset, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("usage", "free")(100))
    with pytest.raises(UserError, match="disk space"):
        opened(dataset, [0])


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


def test_a_failure_leaves_earlier_results_and_other_files_alone(tmp_path):
    write(tmp_path / "a.csv", "old")
    write(tmp_path / "mine.txt", "mine")
    with pytest.raises(OSError), output_folder(tmp_path, ["a.csv"], overwrite=True) as staging:
        write(staging / "a.csv", "half")
        raise OSError
    assert (tmp_path / "a.csv").read_text() == "old"
    with output_folder(tmp_path, ["a.csv"], overwrite=True) as staging:
        write(staging / "a.csv", "new")
    assert [(tmp_path / name).read_text() for name in ("a.csv", "mine.txt")] == ["new", "mine"]


def test_two_commands_cannot_write_one_folder(tmp_path):
    with locked(tmp_path), pytest.raises(UserError, match="Another command"), locked(tmp_path):
        pass


def test_not_even_overwrite_replaces_an_input_or_a_dataset(dataset, study):
    labels = shutil.copy(dataset.root.parent / "labels.csv", dataset.root.parent / "boxes.csv")
    with pytest.raises(UserError, match="would replace"):
        detect.prepare(dataset.root, dataset.root.parent, labels=labels, overwrite=True)
    with pytest.raises(UserError, match="would replace"):
        detect.predict(study / "run", dataset.root, dataset.path, overwrite=True)
