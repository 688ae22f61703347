import json
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, as_set, blobs, command, run_cli
from safetensors.torch import load_file

import detect
from data_tools.errors import UserError
from detect.training import mining, module


def same_weights(first, second, models=("detector", "classifier")):
    pairs = [[load_file(run / f"{model}.safetensors") for run in (first, second)] for model in models]
    return all(torch.equal(value, b[name]) for a, b in pairs for name, value in a.items())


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
        assert path.suffix in (".json", ".yaml", ".csv", ".txt", ".safetensors")
        assert b"p01_" not in path.read_bytes()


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

    def validate(model, network, *_):
        weights.append(network.head.output.weight.detach().clone())
        return next(scores), {}

    monkeypatch.setattr("detect.training.fit.validate", validate)
    run = detect.train(study / "data", tmp_path, epochs=9, only="classifier", set=TINY | {"patience": 2})
    assert run.history["best"].tolist() == [1, 1, 0, 0]
    assert torch.equal(load_file(run.weights("classifier"))["head.output.weight"], weights[1])


def interrupt_after_saves(monkeypatch, count):
    save, calls = module.Training._save, iter(range(1, 999))

    def save_then_stop(self):
        save(self)
        if next(calls) == count:
            raise KeyboardInterrupt

    monkeypatch.setattr(module.Training, "_save", save_then_stop)


def test_the_clock_bounds_training_and_a_resumed_run_gets_only_what_is_left(study, tmp_path, monkeypatch):
    options = {"minutes": 0.04, "only": "classifier", "set": TINY | {"patience": 99}}
    interrupt_after_saves(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        detect.train(study / "data", tmp_path, **options)
    before = pd.read_csv(tmp_path / "history.csv")
    with pytest.raises(UserError, match="has not finished"):
        detect.load(tmp_path)
    with pytest.raises(UserError, match="these differ: seed"):
        detect.train(study / "data", tmp_path, resume=True, seed=5)
    history = detect.train(study / "data", tmp_path, resume=True).history
    pd.testing.assert_frame_equal(history[:2], before)
    assert history["seconds"].is_monotonic_increasing
    assert history["seconds"].iloc[-1] >= 1.2


def test_resuming_after_mining_gives_the_same_weights(study, tmp_path, monkeypatch):
    monkeypatch.setattr(mining, "_FEWEST", 10)
    monkeypatch.setattr(module, "_PREFETCHED", 3)
    options = {"epochs": 5, "only": "detector", "set": TINY | {"size": 96, "crop": 64}}
    run = detect.train(study / "data", tmp_path / "whole", **options)
    assert module.checkpoint.read_progress(run.weights("detector")).hard
    interrupt_after_saves(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        detect.train(study / "data", tmp_path / "cut", **options)
    detect.train(study / "data", tmp_path / "cut", resume=True)
    assert same_weights(tmp_path / "whole", tmp_path / "cut", ["detector"])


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
    monkeypatch.setattr(module.Step, "__call__", lambda *_: torch.empty(2**46))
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
import json, sys, detect
from detect.training import module, validation
seen, join, end = [], validation.Predictions.join, module.Training._check
validation.Predictions.join = lambda parts: (whole := join(parts), seen.append(whole.images["image_id"].tolist()))[0]
def check(self):
    end(self)
    sums.append([self.progress.step, sum(float(p.detach().double().sum()) for p in self.network.parameters())])
sums, module.Training._check = [], check
detect.train(sys.argv[1], sys.argv[2], minutes=0.04, set=json.loads(sys.argv[3]))
json.dump([sums, seen], open(sys.argv[4], "w"))
"""


@pytest.mark.parametrize("launcher", ["torchrun", "slurm"])
def test_two_processes_stay_in_step_and_count_each_image_once(study, tmp_path, launcher):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (tmp_path / "rank.py").write_text(
        RANK.replace("sys.argv[4]", "sys.argv[4] + (os.environ.get('RANK') or os.environ['SLURM_PROCID'])").replace(
            "json, sys", "json, os, sys"
        )
    )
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
            "SLURM_NTASKS_PER_NODE": "1",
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
    assert all(ids == images["image_id"][images["split"] == "val"].tolist() for ids in seen)
    np.testing.assert_array_equal(
        run.history["images_seen"], [step * 2 * run.description.plan.batch_size for step, _ in sums]
    )


def test_overwrite_removes_old_folds_and_leaves_other_weights(study, tmp_path):
    for name in ("detector-fold2.safetensors", "detector-mine.safetensors"):
        (tmp_path / name).write_text("weights")
    detect.train(study / "data", tmp_path, epochs=1, only="classifier", set=TINY, overwrite=True)
    assert [path.name for path in tmp_path.glob("detector*")] == ["detector-mine.safetensors"]
