import json
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from itertools import repeat

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, as_set, blobs, command, run_cli
from pytorch_lightning import Callback
from safetensors.torch import load_file
from training_helpers import Interrupt, same_weights

import detect
from data_tools.errors import UserError
from detect.training import checkpoint, step
from detect.training.callbacks import mining


def test_both_models_learn(study):
    values = pd.read_csv(study / "results/metrics.csv", index_col=["model", "level", "metric"])["value"]
    assert values["detector", "box", "ap50"] > 0.8
    assert min(values[model, "image", "auroc"] for model in ("detector", "classifier", "fused")) > 0.95
    history = pd.read_csv(study / "run/history.csv")
    for _, rows in history.groupby("model"):
        assert rows["epoch"].tolist() == list(range(1, 26))
        assert rows["images_seen"].is_monotonic_increasing
        assert rows["val_loss"].iloc[-1] < rows["val_loss"].iloc[0]


def test_a_run_holds_no_pickle_and_names_no_patient(study):
    for path in (study / "run").glob("[!.]*"):
        assert path.suffix in (".json", ".yaml", ".csv", ".txt", ".md", ".safetensors", ".npz")
        assert b"p01_" not in path.read_bytes()
        if path.suffix == ".npz":
            assert dict(np.load(path, allow_pickle=False))


def test_the_seed_decides_and_test_images_are_never_read(tmp_path):
    folder = blobs(tmp_path, patients=12)
    images = detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv").images
    for name in images["image_id"][images["split"] == "test"]:
        (folder / "images" / name).write_bytes(b"gone")
    for name, seed, workers in [("a", 1, 0), ("b", 1, 1), ("c", 2, 0)]:
        detect.train(folder / "data", folder / name, epochs=2, seed=seed, set=TINY | {"workers": workers})
    assert same_weights(folder / "a", folder / "b")
    assert not same_weights(folder / "a", folder / "c")


def test_early_stopping_keeps_the_best_checkpoint(study, tmp_path, monkeypatch):
    scores, weights = iter([0.1, 0.9, 0.5, 0.4, 1.0]), []

    def validate(job, network, affordable):
        weights.append(network.head.output.weight.detach().clone())
        return {"val_auroc": next(scores)}

    monkeypatch.setattr("detect.training.callbacks.metrics.validate", validate)
    run = detect.train(study / "data", tmp_path, epochs=9, only="classifier", set=TINY | {"patience": 2})
    assert run.history["best"].tolist() == [1, 1, 0, 0]
    assert torch.equal(load_file(run.weights("classifier"))["head.output.weight"], weights[1])


class Clock(Callback):
    """Time passes only here: a second for each step, and for each validation the next of `checks`."""

    def __init__(self, monkeypatch, checks):
        self.now = 0
        self.checks = iter(checks)
        monkeypatch.setattr("detect.training.callbacks.budget.monotonic", lambda: self.now)

    def on_before_backward(self, *_):
        self.now += 1

    def on_validation_start(self, *_):
        self.now += next(self.checks)


@pytest.mark.parametrize("check", [0, 2, 12])
def test_the_clock_bounds_training_and_a_resumed_run_gets_only_what_is_left(study, tmp_path, monkeypatch, check):
    clock = Clock(monkeypatch, repeat(check))
    options = {"minutes": 1, "only": "classifier", "set": TINY | {"patience": 99, "size": 32}}
    with pytest.raises(KeyboardInterrupt):
        detect.train(study / "data", tmp_path, callbacks=[clock, Interrupt(1)], **options)
    before = pd.read_csv(tmp_path / "history.csv")
    with pytest.raises(UserError, match="has not finished"):
        detect.load(tmp_path)
    with pytest.raises(UserError, match="these differ: seed"):
        detect.train(study / "data", tmp_path, resume=True, seed=5)
    history = detect.train(study / "data", tmp_path, resume=True, callbacks=clock).history
    pd.testing.assert_frame_equal(history[:1], before)
    assert 60 - check <= history["seconds"].iloc[-1] == clock.now <= 60
    assert history["learning_rate"].iloc[-1] < 0.02 * 1e-3


WINDOWS = TINY | {"size": 96, "crop": 64, "hard_negatives": True, "batch_size": 8}


def test_hard_negatives_are_mined_in_time_after_a_slow_validation(study, tmp_path, monkeypatch):
    monkeypatch.setattr(mining, "FEWEST_MINED", 10)
    clock = Clock(monkeypatch, repeat(6))
    run = detect.train(study / "data", tmp_path, minutes=0.7, only="detector", set=WINDOWS, callbacks=clock)
    progress = checkpoint.progress_of(run, "detector")
    second_check = progress.history[1]["images_seen"] / WINDOWS["batch_size"]
    assert progress.hard and progress.hard_from < second_check / 2
    assert run.description.plan.hard_negatives


def test_resuming_after_mining_gives_the_same_weights(study, tmp_path, monkeypatch):
    monkeypatch.setattr(mining, "FEWEST_MINED", 10)
    monkeypatch.setattr(mining, "_PREFETCHED", 3)
    options = {"epochs": 4, "only": "detector", "set": WINDOWS}
    run = detect.train(study / "data", tmp_path / "whole", **options)
    assert checkpoint.progress_of(run, "detector").hard
    with pytest.raises(KeyboardInterrupt):
        detect.train(study / "data", tmp_path / "cut", callbacks=Interrupt(2), **options)
    resumed = detect.train(study / "data", tmp_path / "cut", resume=True)
    assert same_weights(tmp_path / "whole", tmp_path / "cut", ["detector"])
    assert resumed.history["train_loss"].equals(run.history["train_loss"])


def test_a_resumed_run_keeps_its_folds(study, tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        detect.train(study / "data", tmp_path, epochs=1, folds=2, only="classifier", set=TINY, callbacks=Interrupt(1))
    drawn = detect.Run.load(tmp_path, unfinished=True).fold_of_rows()
    monkeypatch.setattr("detect.training.parts.draw", lambda *_: pytest.fail("the folds were drawn again"))
    assert detect.train(study / "data", tmp_path, resume=True).fold_of_rows().tolist() == drawn.tolist()


def test_killed_commands_recover_and_training_ends_with_the_same_weights(study, tmp_path):
    """KILLS sets how many times each command is killed."""
    steps = [
        ("data", ["prepare", study / "images", "--labels", study / "labels.csv"]),
        ("run", ["train", tmp_path / "data", "--epochs", 12, "--resume", *as_set(TINY)]),
        ("results", ["compare", tmp_path / "run", "--overwrite", "--set", "resamples=50"]),
    ]
    chance = random.Random(0)
    for name, arguments in steps:
        out = tmp_path / name
        for kill in range(int(os.environ.get("KILLS", 1)) + (name == "run")):
            process = subprocess.Popen(
                command(*arguments, "--out", out), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
            # The moment counts from when it starts writing, or most kills would hit its imports.
            watched, began = out / ("history.csv" if name == "run" else ".detect/lock"), time.time()
            while process.poll() is None and not (watched.exists() and watched.stat().st_mtime > began):
                time.sleep(0.01)
            time.sleep(chance.uniform(0, {"data": 0.5, "run": 0.6, "results": 5}[name]))
            process.send_signal([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT][kill % 4])
            assert b"Traceback" not in process.communicate(timeout=100)[1]
            assert name != "run" or process.returncode != 0 or detect.Run.load(out)
        assert run_cli(*arguments, "--out", out).returncode == 0
    detect.train(tmp_path / "data", tmp_path / "whole", epochs=12, set=TINY)
    assert same_weights(tmp_path / "whole", tmp_path / "run")
    assert (
        pd.read_csv(tmp_path / "run/history.csv")
        .drop(columns=["seconds", "step_seconds"])
        .equals(pd.read_csv(tmp_path / "whole/history.csv").drop(columns=["seconds", "step_seconds"]))
    )


def test_a_non_finite_loss_and_lack_of_memory_end_in_messages(study, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="no longer finite"):
        detect.train(study / "data", tmp_path, epochs=3, set=TINY | {"learning_rate": 1e30})
    monkeypatch.setattr(step.Step, "__call__", lambda *_: torch.empty(2**46))
    with pytest.raises(UserError, match="Out of memory.*batch_size"):
        detect.train(study / "data", tmp_path, epochs=1, set=TINY, overwrite=True)


def test_a_full_disk_ends_in_a_message_and_resume_goes_on(study, tmp_path):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    result = run_cli("train", study / "data", "--out", tmp_path, "--epochs", 2, *as_set(TINY), preexec_fn=small_files)
    assert (result.returncode, "disk is full" in result.stderr, "Traceback" in result.stderr) == (2, True, False)
    assert len(detect.train(study / "data", tmp_path, resume=True).history) == 4


def test_a_run_is_not_overwritten_unasked(study):
    with pytest.raises(UserError, match="--overwrite, or --resume"):
        detect.train(study / "data", study / "run", epochs=1, set=TINY)


RANK = """
import json, os, sys, detect
from pytorch_lightning import Callback
from detect.training import validation
sums, seen, join = [], [], validation.Predictions.join
validation.Predictions.join = lambda parts: (whole := join(parts), seen.append(whole.images["image_id"].tolist()))[0]
class Sums(Callback):
    def on_validation_end(self, trainer, module):
        sums.append([trainer.global_step, sum(float(p.detach().double().sum()) for p in module.parameters())])
detect.train(sys.argv[1], sys.argv[2], minutes=0.04, set=json.loads(sys.argv[3]), callbacks=Sums())
json.dump([sums, seen], open(sys.argv[4] + (os.environ.get("RANK") or os.environ["SLURM_PROCID"]), "w"))
"""


@pytest.mark.parametrize("launcher", ["torchrun", "slurm"])
def test_two_processes_stay_in_step_and_count_each_image_once(study, tmp_path, launcher):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (tmp_path / "rank.py").write_text(RANK)
    script = [tmp_path / "rank.py", study / "data", tmp_path / "run", json.dumps(TINY), tmp_path / "rank"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    if launcher == "torchrun":
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
        ]
        processes = [subprocess.Popen([sys.executable, *torchrun, *script], env=env)]
    else:  # two hosts, as srun describes them
        env |= {
            "SLURM_NTASKS": "2",
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_NNODES": "2",
            "SLURM_LOCALID": "0",
            "SLURM_JOB_NAME": "job",
        }
        env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        processes = [
            subprocess.Popen([sys.executable, *script], env=env | {"SLURM_PROCID": n, "SLURM_NODEID": n}) for n in "01"
        ]
    try:
        assert [process.wait(120) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.terminate()
    (sums, seen), (other_sums, _) = (json.loads((tmp_path / f"rank{n}").read_text()) for n in "01")
    assert sums == other_sums
    run = detect.Run.load(tmp_path / "run")
    images = run.dataset().images
    val = images["image_id"][images["split"] == "val"].tolist()
    assert seen[-1] == val
    assert all(ids == [name for name in val if name in ids] for ids in seen)  # a slow machine's checks take a sample
    np.testing.assert_array_equal(
        run.history["images_seen"], [step * 2 * run.description.plan.batch_size for step, _ in sums]
    )


def test_a_replacement_leaves_the_earlier_run_whole_until_it_is_finished(study, tmp_path):
    out = shutil.copytree(study / "run", tmp_path / "run")
    (out / "detector-mine.safetensors").write_text("the user's")
    before = {path.name: path.read_bytes() for path in out.glob("[!.]*")}
    with pytest.raises(KeyboardInterrupt):
        detect.train(study / "data", out, epochs=2, only="classifier", set=TINY, overwrite=True, callbacks=Interrupt(1))
    assert {path.name: path.read_bytes() for path in out.glob("[!.]*")} == before
    run = detect.train(study / "data", out, resume=True)
    assert (run.path, len(run.history), run.description.models) == (out, 2, ["classifier"])
    assert [path.name for path in out.glob("detector*")] == ["detector-mine.safetensors"]
    assert detect.Run.load(out).dataset().path == study / "data"


def test_a_file_that_appears_during_training_is_not_replaced(study, tmp_path):
    class Intruder(Callback):
        def on_train_start(self, *_):
            (tmp_path / "history.csv").write_text("the user's")

    with pytest.raises(UserError, match="would replace history.csv"):
        detect.train(study / "data", tmp_path, epochs=1, only="classifier", set=TINY, callbacks=Intruder())
    assert (tmp_path / "history.csv").read_text() == "the user's"


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "detector.safetensors", "classifier.checkpoint"])
@pytest.mark.parametrize("option", [{}, {"overwrite": True}, {"resume": True}])
def test_another_tools_file_is_never_replaced(study, tmp_path, name, option):
    (tmp_path / name).write_text('{"format": 1}')
    with pytest.raises(UserError, match="did not write"):
        detect.train(study / "data", tmp_path, epochs=1, set=TINY, **option)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, '{"format": 1}')]
