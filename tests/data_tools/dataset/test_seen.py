import shutil

import pytest
from helpers import blobs

import detect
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
    with pytest.raises(UserError, match="trained or validated on: p00_0.png"):
        detect.compare(study / "run", folder / "again", dataset=folder / "data")
