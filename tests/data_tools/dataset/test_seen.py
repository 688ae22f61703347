import shutil

import numpy as np
import pytest
from helpers import ROOT, blobs, dicom, noise, pictures, save, tabulated
from PIL import Image
from pydicom.uid import generate_uid

import detect
from data_tools.dataset.folder import SIGNATURES
from data_tools.dataset.seen import SEEN_FILES, seen_images, write_seen
from data_tools.errors import UserError

FEW = {"resamples": 50}


def test_external_validation_freezes_thresholds_and_refuses_seen_images(study, tmp_path):
    folder = blobs(tmp_path, patients=6, seed=5)
    detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv")
    found = detect.compare(study / "run", folder / "out", dataset=folder / "data", set=FEW)
    assert len(found.measured[0].predictions.images) == 24
    assert found.sources[0].operating == detect.Run.load(study / "run").description.operating
    assert "too few patients" in found.verdict
    seen = detect.Dataset.load(study / "data").images.query("split == 'val'")["image_id"].iloc[0]
    shutil.copy(study / "images" / seen, folder / "images/p00_0.png")
    detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv", overwrite=True)
    with pytest.raises(UserError, match="trained or validated on.*: p00_0.png"):
        detect.compare(study / "run", folder / "again", dataset=folder / "data")


def saved(folder, **settings):
    built = tabulated(folder / "in", out=folder / "data", **settings)
    (folder / "data").mkdir()
    built.save(folder / "data", "")
    return built.dataset


@pytest.mark.parametrize("stores_signatures", [True, False])
def test_copies_are_recognised_when_the_runs_dataset_is_gone(tmp_path, stores_signatures):
    names = [f"{kind}/{number}.png" for kind in ("ill", "normal") for number in range(8)]
    save(pictures(tmp_path / "own/in", *names) / "normal/blank.png", noise(0) * 0)
    own = saved(tmp_path / "own")
    for row, name in own.images["image_id"].items():
        pixels = np.asarray(Image.open(own.root / name).resize((64, 64)))
        save(tmp_path / "foreign/in" / name.replace(".png", ".jpg"), pixels[:, ::-1], quality=75)
        save(tmp_path / "foreign/in/ill" / f"new{row}.png", noise(100 + row))
    foreign = saved(tmp_path / "foreign")
    if not stores_signatures:
        (own.path / SIGNATURES).unlink()
        (foreign.path / SIGNATURES).unlink()
    for name in own.images["image_id"].iloc[own.rows("test")]:
        (own.root / name).write_text("never to be read")
    write_seen(tmp_path, own, own.rows("train", "val"))
    shutil.rmtree(tmp_path / "own")

    assert sorted(path.name for path in tmp_path.glob("seen*")) == sorted(SEEN_FILES)
    used = own.images["image_id"].iloc[own.rows("train", "val")]
    assert set(seen_images(tmp_path, foreign)) == set(used.str.replace(".png", ".jpg")) - {"normal/blank.jpg"}


@pytest.mark.parametrize("tag", ["SeriesInstanceUID", "StudyInstanceUID"])
def test_another_slice_of_a_training_study_is_recognised_and_no_uid_is_stored(tmp_path, tag):
    uids = [generate_uid(entropy_srcs=[str(number)]) for number in range(8)]
    for seed, (side, number) in enumerate([("own", n) for n in range(6)] + [("foreign", n) for n in range(5, 8)]):
        path = tmp_path / side / "in" / ("ill", "normal")[number % 2] / f"{number}.dcm"
        dicom(path, noise(seed), ImagePositionPatient=[0, 0, seed], **{tag: uids[number]})
    write_seen(tmp_path, saved(tmp_path / "own"), np.arange(6))
    assert seen_images(tmp_path, saved(tmp_path / "foreign")).tolist() == ["normal/5.dcm"]
    assert uids[5] not in (tmp_path / "seen.txt").read_text()


def test_a_run_and_a_dataset_of_format_1_still_know_each_other():
    fixtures = ROOT / "tests/fixtures/format-1"
    dataset = detect.Dataset.load(fixtures / "data")
    assert seen_images(fixtures / "run", dataset).index.tolist() == dataset.rows("train", "val").tolist()
