import shutil

import pandas as pd
import pytest
import torch
from helpers import TINY, blobs
from safetensors.torch import load_file
from training_helpers import Interrupt, same_weights

import detect
from data_tools.errors import UserError

FROZEN = {"learning_rate": 1e-12, "precision": "fp32", "device": "cpu", "cpu_graph": "none"}


def prepared(folder, **options):
    return detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv", **options)


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """A parent with the classes dark and spot, and its child on other patients, with bright and spot."""
    folder = tmp_path_factory.mktemp("family")
    first = prepared(blobs(folder / "first", patients=12, classes=("spot", "dark")))
    second = prepared(blobs(folder / "second", patients=12, seed=1, classes=("bright", "spot")))
    detect.train(first.path, folder / "parent", epochs=1, set=TINY | {"intensity": "percentile"})
    detect.train(second.path, folder / "child", from_run=folder / "parent", epochs=2, size=96, set=FROZEN)
    return folder


def test_a_child_keeps_the_backbone_the_mapping_and_each_known_class(family):
    parent, child = (detect.Run.load(family / name) for name in ("parent", "child"))
    about = child.description
    assert (about.plan.backbone, about.preprocessing.intensity, about.plan.size) == (
        "test_resnet",
        "percentile",
        (96, 96),
    )
    assert [ancestor.findings for ancestor in about.lineage] == [["dark", "spot"]]
    for model in ("detector", "classifier"):
        before, after = (load_file(run.weights(model)) for run in (parent, child))
        torch.testing.assert_close(after["backbone.body.conv1.0.weight"], before["backbone.body.conv1.0.weight"])
        torch.testing.assert_close(after["head.output.weight"][-1], before["head.output.weight"][-1])
    before, after = (load_file(run.weights("detector"))["head.output.weight"] for run in (parent, child))
    torch.testing.assert_close(after[4], before[4:].mean(0))
    assert about.operating != parent.description.operating


def test_what_any_ancestor_saw_is_never_tested_on(family, tmp_path):
    with pytest.raises(UserError, match="trained or validated on"):
        detect.compare(family / "child", tmp_path / "results", dataset=family / "first/data")
    first = detect.Dataset.load(family / "first/data")
    shutil.copytree(family / "first", tmp_path / "redrawn", ignore=shutil.ignore_patterns("data"))
    for swap, leaking in [({"train": "test", "test": "train"}, "test"), ({"train": "val", "val": "train"}, "val")]:
        first.patients[["group", "split"]].replace(swap).to_csv(tmp_path / "splits.csv", index=False)
        redrawn = prepared(tmp_path / "redrawn", splits=tmp_path / "splits.csv", overwrite=True)
        with pytest.raises(UserError, match=f"in the {leaking} split .* were seen by"):
            detect.train(redrawn.path, tmp_path / "run", from_run=family / "child")
    grandchild = detect.train(first.path, tmp_path / "run", from_run=family / "child", epochs=1, size=64, set=FROZEN)
    assert len(grandchild.description.lineage) == 2


def test_a_child_resumes_without_being_told_its_parent_again(family, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        options = {"from_run": family / "parent", "epochs": 2, "size": 96, "set": FROZEN}
        detect.train(family / "second/data", tmp_path, callbacks=Interrupt(1), **options)
    with pytest.raises(UserError, match="which was not"):
        detect.train(family / "second/data", tmp_path, resume=True, from_run=family / "child")
    detect.train(family / "second/data", tmp_path, resume=True)
    assert same_weights(tmp_path, family / "child")
    assert pd.read_csv(tmp_path / "history.csv")["epoch"].tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("setting", [{"backbone": "resnet18"}, {"intensity": "minmax"}, {"weights": "none"}])
def test_what_the_weights_depend_on_cannot_change(family, tmp_path, setting):
    with pytest.raises(UserError, match=f"differ: {next(iter(setting))}"):
        detect.train(family / "second/data", tmp_path, from_run=family / "parent", set=setting)
