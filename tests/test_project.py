"""Rules about the project as a whole."""

import ast
import json
import re
import shutil
import subprocess
import sys
from importlib import metadata

import pandas as pd
import pytest
import timm
from helpers import ROOT, TINY, as_set, run_cli
from packaging.requirements import Requirement
from safetensors.torch import save_file

import detect
from detect.config import Config


@pytest.mark.parametrize(
    ("package", "barred"),
    [("data_tools", {"torch", "detect"}), ("detect/evaluation", {"torch"}), ("detect/report", {"torch"})],
)
def test_import_rules(package, barred):
    paths = [path.relative_to(ROOT) for path in (ROOT / package).rglob("*.py")]
    for path in paths:  # imports inside functions too
        for node in ast.walk(ast.parse((ROOT / path).read_text())):
            names = (
                [a.name for a in node.names] if isinstance(node, ast.Import) else [getattr(node, "module", "") or ""]
            )
            assert not {name.partition(".")[0] for name in names} & barred, path
    modules = ", ".join(".".join(path.with_suffix("").parts) for path in paths)
    assert (
        subprocess.run(
            [sys.executable, "-c", f"import sys, {modules}; sys.exit(bool({barred} & set(sys.modules)))"]
        ).returncode
        == 0
    )


def test_albumentations_stays_behind_one_module():
    users = [
        path.name
        for path in (ROOT / "detect").rglob("*.py")
        if re.search("(import|from) albumentations", path.read_text())
    ]
    assert users == ["augmentation.py"]


def test_help_loads_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "detect", "--help"], capture_output=True, text=True
    )
    assert "prepare" in result.stdout
    assert not re.search(r"\| +(torch|pandas|numpy|pydantic)$", result.stderr, re.MULTILINE)


def test_a_mistake_ends_with_status_2_and_no_traceback(tmp_path):
    result = run_cli("prepare", tmp_path / "nothing", "--out", tmp_path / "out")
    assert (result.returncode, result.stderr) == (
        2,
        f"Error: {tmp_path / 'nothing'} is not a folder. IMAGES is the folder that holds the images.\n",
    )


def test_the_base_install_has_no_gpl_package():
    seen, waiting = set(), ["detect-findings"]
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            about = metadata.metadata(name)
            licence = [
                about.get("License-Expression", ""),
                about.get("License", "")[:80],
                *about.get_all("Classifier", []),
            ]
            assert not re.search(r"\bA?GPL|Affero", " ".join(licence)), name
            needs = map(Requirement, metadata.requires(name) or [])
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    assert {"torch", "albumentations"} <= seen


OFFLINE = """
import json, os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print("network:", event, arguments, flush=True)
        os._exit(9)
sys.addaudithook(refuse)
from detect.cli import app
for arguments in json.loads(sys.argv[1]):
    assert not app(arguments, standalone_mode=False)
"""


def test_with_weights_on_disk_no_command_opens_a_connection(ct_study, tmp_path, monkeypatch):
    """The hook ends the process before any connection is made. The weights lie where a download leaves them."""
    model = tmp_path / "hub/models--timm--test_resnet.r160_in1k"
    for folder in ("refs", "snapshots/0"):
        (model / folder).mkdir(parents=True)
    (model / "refs/main").write_text("0")
    save_file(timm.create_model("test_resnet").state_dict(), model / "snapshots/0/model.safetensors")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.delenv("NO_ALBUMENTATIONS_UPDATE")
    series = str(next((ct_study / "phantom/train_images").iterdir()))
    commands = [
        ["prepare", str(ct_study / "phantom"), "--config", "rsna-cspine", "--out", "data"],
        [
            "train",
            "data",
            "--out",
            "run",
            "--epochs",
            "1",
            "--only",
            "classifier",
            *as_set(TINY | {"weights": "pretrained"}),
        ],
        ["compare", "run", "--out", "results", "--set", "resamples=10"],
        ["export", "run", "--out", "onnx"],
        ["predict", "onnx", series, "--out", "a"],
        ["predict", str(ct_study / "run"), series, "--out", "b", "--dicom-sr", "--threshold", "0.05"],
    ]
    result = subprocess.run(
        [sys.executable, "-c", OFFLINE, json.dumps(commands)], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert (tmp_path / "b/index.html").exists()


@pytest.mark.parametrize("folder", sorted((ROOT / "tests/fixtures").glob("format-*")), ids=lambda path: path.name)
def test_stored_datasets_and_runs_still_open_and_score_the_same(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    found = detect.compare(copy / "run", tmp_path / "out", set={"resamples": 10, "device": "cpu"})
    pd.testing.assert_frame_equal(
        found.measured[0].predictions.images, pd.read_csv(copy / "expected.csv"), atol=1e-3, check_dtype=False
    )


def test_every_setting_is_in_the_manual():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in Config.model_fields if f"`{name}`" not in manual] == []


def test_notebooks_are_committed_without_outputs():
    notebooks = [json.loads(path.read_text()) for path in (ROOT / "notebooks").glob("*.ipynb")]
    assert len(notebooks) == 3
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook["cells"])
