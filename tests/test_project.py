"""Rules about the project as a whole."""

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


def test_evaluation_and_reports_load_without_torch():
    """import-linter checks our own imports; this also sees what other libraries bring in."""
    packages = ["data_tools", "detect/evaluation", "detect/report"]
    paths = [path.relative_to(ROOT) for package in packages for path in (ROOT / package).rglob("*.py")]
    modules = ", ".join(".".join(path.with_suffix("").parts) for path in paths)
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


UNTOUCHED = """
import ctypes, json, os, sys, warnings, cv2, PIL.Image, pydicom, torch, timm, pytorch_lightning
def state():
    ours = [name for name in os.environ if "TELEMETRY" in name or "ALBUMENTATIONS" in name or "OPENCV" in name]
    hidden = [entry for entry in warnings.filters if "pydicom" in str(entry)]
    threads = cv2.getNumThreads(), torch.get_num_threads()
    return ours, hidden, threads, PIL.Image.MAX_IMAGE_PIXELS, torch.get_rng_state().tolist()
def forbid_mallopt(event, arguments, caller=os.getpid()):  # detect's forked workers inherit this, and may call it
    if event == "ctypes.dlsym" and arguments[1] == "mallopt" and os.getpid() == caller:
        os._exit(9)
sys.addaudithook(forbid_mallopt)
cv2.setNumThreads(3)
before = state()
import detect
assert {"prepare", "train", "compare", "predict", "export", "demo", "load"} <= set(dir(detect))
detect.prepare(sys.argv[1], "data", config="rsna-cspine")
detect.train("data", "run", epochs=1, only="classifier", set=json.loads(sys.argv[2]))
detect.predict("run", sys.argv[1], "found", overlays="none")
assert state() == before
"""


def test_the_library_leaves_the_process_as_it_was(ct_study, tmp_path):
    subprocess.run([sys.executable, "-c", UNTOUCHED, ct_study / "phantom", json.dumps(TINY)], cwd=tmp_path, check=True)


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
    monkeypatch.delenv("NO_ALBUMENTATIONS_UPDATE", raising=False)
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


def test_notebooks_are_committed_with_small_outputs_and_no_error():
    paths = list((ROOT / "notebooks").glob("*.ipynb"))
    assert len(paths) == 3
    for path in paths:
        outputs = [output for cell in json.loads(path.read_text())["cells"] for output in cell.get("outputs", [])]
        assert outputs
        assert "error" not in [output["output_type"] for output in outputs]
        assert path.stat().st_size < 300_000
