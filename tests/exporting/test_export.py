import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import ROOT

import detect
from data_tools.errors import UserError
from detect.exporting import quantize
from detect.inference.onnx_engine import OnnxEngine
from detect.models.factory import load_trained


@pytest.fixture(scope="module")
def exported(study, tmp_path_factory):
    return detect.export(study / "run", tmp_path_factory.mktemp("onnx"))


@pytest.mark.parametrize("model", ["detector", "classifier"])
@pytest.mark.parametrize("batch", [1, 5])
def test_onnxruntime_equals_torch_at_any_batch_size(study, exported, model, batch):
    images = np.random.default_rng(batch).random((batch, 1, 64, 64), np.float32)
    images[:, :, 10:30, 20:40] = 1
    with torch.no_grad():
        expected = load_trained(detect.Run.load(study / "run"), model)(torch.from_numpy(images))
    for found, wanted in zip(
        onnxruntime.InferenceSession(exported / f"{model}.onnx").run(None, {"images": images}), expected, strict=True
    ):
        used = expected.scores.numpy() > 0 if model == "detector" else ...
        np.testing.assert_allclose(found[used], wanted.numpy()[used], atol=2e-3)
    for path in (b"site-packages", bytes(ROOT), bytes(study)):
        assert path not in (exported / f"{model}.onnx").read_bytes() + (exported / "model.json").read_bytes()


@pytest.mark.parametrize("threshold", [None, 2])
def test_predict_gives_the_same_tables_from_an_export_with_or_without_detections(study, exported, tmp_path, threshold):
    ours, theirs = (
        detect.predict(folder, study / "images", tmp_path / folder.name, threshold=threshold, overlays="none")
        for folder in (study / "run", exported)
    )
    pd.testing.assert_frame_equal(ours.images, theirs.images, atol=1e-3)
    pd.testing.assert_frame_equal(ours.boxes, theirs.boxes, atol=0.011)
    assert ours.boxes.empty == bool(threshold)


def test_an_export_describes_itself_and_runs_without_torch(study, exported):
    description = json.loads((exported / "model.json").read_text())
    assert (description["onnx"]["input"]["shape"], description["task"]["findings"]) == (["batch", 1, 64, 64], ["spot"])
    code = "import sys, detect; detect.load(sys.argv[1]).predict(sys.argv[2]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, exported, study / "images/p00_0.png"]).returncode == 0


@pytest.mark.parametrize(("allowed", "kept"), [(1, True), (-1, False)])
def test_int8_is_kept_only_if_validation_allows(study, exported, tmp_path, monkeypatch, allowed, kept):
    monkeypatch.setattr(quantize, "MOST_LOSS", allowed)
    monkeypatch.setattr(
        "detect.commands.export.write_onnx",
        lambda _, model, path: path.write_bytes((exported / path.name).read_bytes()),
    )
    detect.export(study / "run", tmp_path, int8=True)
    trial = json.loads((tmp_path / "model.json").read_text())["int8"]["detector"]
    assert trial["kept"] == kept == (b"QuantizeLinear" in (tmp_path / "detector.onnx").read_bytes())
    assert trial["int8"] > trial["fp32"] - 0.2
    for session in OnnxEngine(tmp_path, ["detector", "classifier"])._sessions.values():
        assert session.get_session_options().get_session_config_entry("session.x64quantprecision") == "1"


def test_a_missing_extra_names_its_install_command(study, tmp_path, monkeypatch):
    monkeypatch.setattr("detect.extras.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install '\.\[onnx\]'"):
        detect.export(study / "run", tmp_path)
