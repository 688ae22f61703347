"""A run that predicts with its graphs."""

import gc
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT

import detect
from detect.inference import engines
from detect.inference.graphs.engine import GraphEngine
from detect.inference.torch_engine import TorchEngine
from detect.training import graphs


def finished_again(study, folder, **changes):
    """The study's run, from the end of its training on, with graphs."""
    shutil.copytree(study / "run", folder)
    run = detect.Run.load(folder)
    config = run.description.config.model_copy(update={"cpu_graph": "int8"})
    run.with_description(config=config, operating=None, graphs={}, **changes).save()
    return detect.train(study / "data", folder, resume=True)


@pytest.fixture(scope="module")
def run(study, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graphs, "MOST_LOSS", 0.1)  # one of its few validation boxes is worth more than the usual limit
        return finished_again(study, tmp_path_factory.mktemp("graphs") / "run").path


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(engines, "may_have_gpu", lambda: False)


def scores(predictor, study):
    return pd.DataFrame(result.columns for result in predictor.predict(study / "images")).filter(like="_score")


def test_predict_compare_and_the_thresholds_share_one_int8_model(study, run, tmp_path):
    stored = detect.Run.load(run).description
    assert all(graph.int8_layers for graph in stored.graphs.values()) and list(stored.graphs) == stored.models
    found = detect.predict(run, study / "images", tmp_path / "found", overlays="none").images.set_index("image_id")
    (source,) = detect.compare(run, tmp_path / "results", set={"resamples": 10}).sources
    for split in (source.val, source.test):
        compared = split.images.set_index("image_id")
        pd.testing.assert_frame_equal(found.loc[compared.index, compared.columns], compared, atol=1e-6, rtol=0)
    evidence = detect.Run.load(run).operating("f1").points["image"]["detector_score"]
    in_torch = detect.Run.load(study / "run").operating("f1").points["image"]["detector_score"]
    assert evidence.threshold != in_torch.threshold == pytest.approx(evidence.threshold, abs=0.05)


def test_int8_is_close_to_torch_which_a_precision_asks_for(study, run):
    default = detect.load(run)
    exact = detect.load(run, precision="fp32")
    assert isinstance(default.engine, GraphEngine) and isinstance(exact.engine, TorchEngine)
    assert 0 < (scores(default, study) - scores(exact, study)).abs().mean().max() < 0.01


def test_a_predictor_may_be_pickled_and_shared_by_threads(study, run):
    predictor = detect.load(run)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(scores, [predictor, predictor, pickle.loads(pickle.dumps(predictor))], [study] * 3)
    assert all(first.equals(other) for other in others)


def test_a_predictor_can_be_used_and_dropped_in_a_forked_process(study, run):
    path = study / "images/p01_1.png"
    held = [detect.load(run, only="classifier")]
    (expected,) = detect.load(run, only="classifier").predict(path)  # one that is gone by the fork

    def use_and_drop():
        assert held.pop().predict(path)[0].columns == expected.columns
        gc.collect()

    child = multiprocessing.get_context("fork").Process(target=use_and_drop, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


LIGHT_AND_OFFLINE = """
import os, sys
def refuse(event, arguments):
    if event.startswith(("socket.", "urllib.")) and event != "socket.gethostname":
        os._exit(9)
sys.addaudithook(refuse)
from detect.cli import app
assert not app(["predict", *sys.argv[1:], "--out", "found", "--device", "cpu"], standalone_mode=False)
assert "openvino" in sys.modules
heavy = {"torch", "timm", "pytorch_lightning", "scipy", "sklearn", "matplotlib", "pydicom", "openvino_telemetry"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""


def test_predict_loads_no_torch_opens_no_connection_and_writes_nothing_but_results(study, run, tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in run.rglob("*")}

    before = files()
    (tmp_path / "home").mkdir()
    # Its telemetry is silent where it sees CI, which would prove nothing.
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "TF_BUILD", "JENKINS_URL")}
    command = [sys.executable, "-c", LIGHT_AND_OFFLINE, run, study / "images/p01_1.png"]
    subprocess.run(command, cwd=tmp_path, env=environment | {"HOME": str(tmp_path / "home")}, check=True)
    assert files() == before
    assert not list((tmp_path / "home").iterdir())


def test_making_graphs_loads_no_telemetry_and_stores_no_path(study, run):
    assert "openvino_telemetry" not in sys.modules
    stored = b"".join(path.read_bytes() for path in (run / "graphs").iterdir())
    assert not any(path in stored for path in (b"site-packages", bytes(ROOT), bytes(study), bytes(run)))


@pytest.mark.parametrize("spoiled", ["graphs/detector-trunk.bin", "graphs/classifier-heads.xml", "weights", "plan"])
def test_a_damaged_or_outdated_graph_is_never_run(study, run, tmp_path, capsys, spoiled):
    copy = shutil.copytree(run, tmp_path / "run")
    if spoiled == "weights":
        content = (copy / "detector.safetensors").read_bytes()
        (copy / "detector.safetensors").write_bytes(content[:-4] + bytes([content[-4] ^ 1]) + content[-3:])
    elif spoiled == "plan":
        values = json.loads((copy / "run.json").read_text())
        values["plan"]["flip_average"] ^= True
        (copy / "run.json").write_text(json.dumps(values))
    elif spoiled.endswith("xml"):
        (copy / spoiled).unlink()
    else:
        (copy / spoiled).write_bytes((run / spoiled).read_bytes()[::-1])
    assert isinstance(detect.load(copy).engine, TorchEngine)
    assert "are not used" in capsys.readouterr().out


@pytest.mark.parametrize(("limit", "int8_layers"), [("MOST_LOSS", [0]), ("MOST_DIFFERENCE", [])])
def test_a_graph_that_fails_its_trial_gives_way_to_floats_and_then_to_torch(
    study, tmp_path, monkeypatch, limit, int8_layers
):
    monkeypatch.setattr(graphs, limit, -1)
    monkeypatch.setattr(graphs, "_INT8_SHARES", (1,))
    run = finished_again(study, tmp_path / "run", models=["classifier"])
    assert [graph.int8_layers for graph in run.description.graphs.values()] == int8_layers
    assert isinstance(detect.load(run.path).engine, GraphEngine) == bool(int8_layers)


def test_an_export_predicts_with_the_graphs_of_its_run(study, run, tmp_path, monkeypatch):
    monkeypatch.setattr("detect.commands.export.write_onnx", lambda run, model, path: path.touch())
    exported = detect.load(detect.export(run, tmp_path))
    assert isinstance(exported.engine, GraphEngine)
    assert scores(exported, study).equals(scores(detect.load(run), study))


def test_backbones_lent_to_another_device_give_the_same(study):
    engine = TorchEngine.load(detect.Run.load(study / "run"), device="cpu")
    pixels = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 1), np.uint8)
    before = engine(pixels)
    engine.lend_backbones(torch.device("cpu"))
    assert all(type(network.members[0].backbone).__name__ == "_Lent" for network in engine.networks.values())
    np.testing.assert_equal(engine(pixels), before)
