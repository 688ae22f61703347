"""What a run holds, and how it finds its way back without a path."""

import os
import shutil

import pandas as pd
import pytest
import timm
from helpers import ROOT, TINY, blobs
from safetensors.torch import load_file, save_file

import detect
from data_tools.errors import UserError


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A dataset and a file of weights in a folder named after a person, and a run of them outside it."""
    root = tmp_path_factory.mktemp("machine")
    folder = blobs(root / "lovelace", patients=12)
    detect.prepare(folder / "images", folder / "data", set={"label_files": [str(folder / "labels.csv")]})
    save_file(timm.create_model("test_resnet").state_dict(), folder / "lovelace.safetensors")
    settings = TINY | {"weights": str(folder / "lovelace.safetensors"), "whole_batch_size": 4}
    umask = os.umask(0o027)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("detect.run.places.user_state_path", lambda *_, **__: root / "state")
        try:
            detect.train(folder / "data", root / "runs/first", epochs=1, set=settings)
        finally:
            os.umask(umask)
        yield root


def test_a_run_names_nobody_and_its_modes_follow_the_umask(home):
    for path in (home / "runs/first").rglob("*"):
        if path.is_file() and path.name != "lock":
            assert b"lovelace" not in path.read_bytes(), path
            assert path.stat().st_mode & 0o777 == 0o640, path


def test_pretrained_weights_get_the_input_that_they_were_trained_on(home):
    description = detect.Run.load(home / "runs/first").description
    assert (description.pretrained, description.mean, description.std) == (True, [0.5], [0.5])


def test_the_dataset_is_found_after_moving_the_run_alone_or_both_to_another_machine(home, tmp_path, monkeypatch):
    alone = shutil.copytree(home / "runs/first", tmp_path / "alone")
    assert detect.Run.load(alone).dataset().path == home / "lovelace/data"
    monkeypatch.setattr("detect.run.places.user_state_path", lambda *_, **__: tmp_path / "state")
    with pytest.raises(UserError, match="Give --dataset"):
        detect.Run.load(alone).dataset()
    both = shutil.copytree(home, tmp_path / "both")
    assert detect.Run.load(both / "runs/first").dataset().path == both / "lovelace/data"


def test_a_runs_own_config_repeats_it(home, tmp_path):
    first = detect.Run.load(home / "runs/first")
    again = detect.train(home / "lovelace/data", tmp_path, config=first.path / "config.yaml")
    assert (tmp_path / "config.yaml").read_text() == (first.path / "config.yaml").read_text()
    for model in first.description.models:
        weights = load_file(again.weights(model))
        assert all(value.equal(weights[name]) for name, value in load_file(first.weights(model)).items())


def test_a_run_of_format_1_is_stored_again_without_its_paths():
    run = detect.Run.load(ROOT / "tests/fixtures/format-1/run")
    config = run.description.config.model_copy(
        update={"weights": "/home/ada/w.pth", "label_files": ["/home/ada/l.csv"]}
    )
    stored = run.with_description(config=config).description.stored()
    assert "/" not in repr(stored).replace("image/", "")
    assert (stored["format"], stored["soften_logits"], stored["plan"]["exclusive_boxes"]) == (4, False, False)
    assert (stored["config"]["gamma"], stored["plan"]["last_stride"], stored["plan"]["rescore"]) == (0, 32, False)


def test_a_detector_of_several_classes_gives_each_lesion_one_box_of_a_class_that_it_was_shown(tmp_path):
    folder = blobs(tmp_path, patients=36, classes=("bright", "dark"))
    labels = pd.read_csv(folder / "labels.csv")
    number = labels["patient_id"].str[1:].astype(int)
    labels["split"] = pd.cut(number, [-1, 23, 29, 35], labels=["train", "val", "test"])
    labels.loc[labels["image"] == "p25_1.png", "class"] = "absent"
    labels.to_csv(folder / "labels.csv", index=False)
    detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv")
    settings = TINY | {"learning_rate": 0.01, "batch_size": 8, "patience": 24, "size": 48}
    run = detect.train(folder / "data", tmp_path / "run", epochs=24, only="detector", set=settings)
    assert run.description.task.findings == ["bright", "dark"]
    test = labels[labels["split"] == "test"].dropna()
    results = detect.load(run.path).predict([folder / "images" / name for name in test["image"]])
    assert [[box.name for box in result.boxes] for result in results] == [[name] for name in test["class"]]
