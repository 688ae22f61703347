import json
import os
import socket
import subprocess
import sys
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, blobs
from hypothesis import given
from hypothesis import strategies as st
from training_helpers import Interrupt, same_weights

import detect
from data_tools.errors import UserError
from detect.run import familiarity
from detect.training import checkpoint
from detect.training.bags import Guess, guess_bag, least_trusted, patient_bags, sample_of_series
from detect.training.callbacks import averaging
from detect.training.progress import Guesses, Progress
from detect.training.sampling import Batches, Pool

QUICK = TINY | {"learning_rate": 0.01, "batch_size": 8}


def prepare_with_boxes_for(folder, boxed):
    """Of the 16 ill training patients, the first `boxed`. With None, nobody has a box in any split."""
    table = pd.read_csv(blobs(folder, patients=36) / "labels.csv").drop(columns="site")
    number = table["patient_id"].str[1:].astype(int)
    ill = number % 3 > 0
    keeps_boxes = ill & ((number >= 24) | (number < 1.5 * boxed)) if boxed else ill & False
    table[keeps_boxes].to_csv(folder / "boxes.csv", index=False)
    patients = pd.DataFrame({"patient_id": table["patient_id"], "target": ill.astype(int)}).drop_duplicates()
    patients.to_csv(folder / "patients.csv", index=False)
    split = np.select([number < 24, number < 30], ["train", "val"], "test")
    pd.DataFrame({"group": table["patient_id"], "split": split}).drop_duplicates().to_csv(
        folder / "splits.csv", index=False
    )
    labels = [folder / "patients.csv", *([folder / "boxes.csv"] if boxed else [])]
    return detect.prepare(
        folder / "images", folder / "data", labels=labels, group=r"(p\d+)", splits=folder / "splits.csv"
    )


@pytest.fixture(scope="module")
def partly_boxed(tmp_path_factory):
    return prepare_with_boxes_for(tmp_path_factory.mktemp("partly"), boxed=4)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=60), st.floats(0.01, 1))
def test_a_bags_best_image_is_positive_and_its_guesses_keep_the_order_of_its_scores(scores, share):
    scores = np.array(scores)
    labels = guess_bag(scores, share)
    assert labels[scores.argmax()] == 1
    assert pd.Series(labels[np.argsort(-scores, kind="stable")]).dropna().is_monotonic_decreasing


def test_a_guessed_positive_outscores_nearly_every_negative_image():
    least = least_trusted(np.array([0.9, *np.linspace(0, 0.2, 299)]))
    seen = np.array([0.02, 0.03, 0.04, 0.5, 0.8, 0.05])
    missed = np.array([0.02, 0.03, 0.04, 0.22, 0.24, 0.05])
    np.testing.assert_array_equal(guess_bag(seen, 0.3, least), [0, 0, 0, 1, 1, 0])
    np.testing.assert_array_equal(guess_bag(missed, 0.3, least), [0, 0, 0, np.nan, np.nan, 0])


def test_the_negatives_to_outscore_are_stretches_of_many_series():
    images = pd.DataFrame({"series": np.repeat(np.arange(50), 64), "position": np.tile(np.arange(64), 50)})
    rows = sample_of_series(images.sample(frac=1, random_state=1), 300)
    assert len(set(rows)) == 300
    assert (np.diff(rows) == 1).mean() > 0.9 and images["series"][rows].nunique() > 12


def test_the_guesses_in_a_checkpoint_of_version_0_4_0_are_read():
    stored = {"row": 3, "positive": True, "boxes": [[[1, 2, 3, 4], 0]], "sureness": 0.8}
    progress = Progress(guesses=[{"from_step": 5, "labels": [stored]}])
    assert progress.guesses_at(5).labels == [Guess(3, positive=True, boxes=(((1, 2, 3, 4), 0),))]


def test_bags_hold_only_the_ill_training_patients_without_a_positive_image(partly_boxed):
    train = partly_boxed.rows("train")
    bags = patient_bags(partly_boxed, train, None)
    groups = [partly_boxed.images["group"].iloc[bag.rows].unique().item() for bag in bags]
    assert sorted(groups) == [f"p{number:02}" for number in range(6, 24) if number % 3]
    assert len(patient_bags(partly_boxed, train, most_images=10)) == 3


@pytest.mark.parametrize("positives, negatives", [(10, 10), (10, 0), (0, 10)])
def test_guesses_of_both_kinds_are_drawn_from_their_step_on_and_true_labels_keep_a_share(positives, negatives):
    guesses = Guesses(from_step=50, labels=[Guess(row, positive=row < 200) for row in range(100, 300)])
    rows = np.arange(positives + negatives)
    batches = Batches([Pool(rows, 1)], 5, 20, 0, Progress(guesses=[guesses]), frozenset(rows[positives:]), positives)
    steps = list(islice(batches, 150))
    assert all(draw.guess is None for step in steps[:50] for draw in step)
    kinds = pd.Series([draw.guess and draw.guess.positive for step in steps[50:] for draw in step])
    shares = kinds.value_counts(normalize=True, dropna=False)
    assert shares[True] == pytest.approx(0.125 if positives else 0.5, abs=0.04)
    assert shares[False] == pytest.approx(0.125 if negatives else 0.5, abs=0.04)


def test_guesses_are_right_resume_exactly_and_stay_out_of_the_dataset(partly_boxed, tmp_path, monkeypatch):
    monkeypatch.setattr(averaging, "_FROM_EPOCH", 7)
    monkeypatch.setattr(averaging, "_FROM_STEP", 0)
    options = {"epochs": 12, "set": QUICK | {"patience": 99}}
    whole = detect.train(partly_boxed.path, tmp_path / "whole", **options)
    last = whole.history.groupby("model").last()
    assert last["guessed_patients"].tolist() == [12, 12]
    assert whole.history.groupby("model")["averaged"].sum().tolist() == [5, 5]

    with pytest.raises(KeyboardInterrupt):
        detect.train(partly_boxed.path, tmp_path / "broken", callbacks=Interrupt(9), **options)
    guesses = checkpoint.read_progress(tmp_path / "broken/detector.checkpoint").guesses[-1].labels
    images = partly_boxed.images.iloc[[guess.row for guess in guesses]]
    assert set(images["split"]) == {"train"} and set(images["status"]) == {"unknown"}
    shows_a_spot = images["image_id"].str.contains("_[12]")
    assert any(guess.positive for guess in guesses)
    assert (shows_a_spot == [guess.positive for guess in guesses]).mean() > 0.9

    detect.train(partly_boxed.path, tmp_path / "broken", resume=True)
    assert same_weights(tmp_path / "whole", tmp_path / "broken")
    assert detect.Dataset.load(partly_boxed.path).fingerprint == partly_boxed.fingerprint


def test_negatives_are_guessed_only_where_labelled_ones_are_few(tmp_path):
    guessed = {}
    for boxed in (4, 12):
        dataset = prepare_with_boxes_for(tmp_path / str(boxed), boxed)
        run = detect.train(dataset.path, tmp_path / f"run-{boxed}", epochs=4, only="classifier", set=QUICK)
        guessed[boxed] = run.history["guessed_negatives"].max()
    assert guessed[4] > 0 == guessed[12]


def test_patient_labels_alone_train_the_classifier(tmp_path):
    dataset = prepare_with_boxes_for(tmp_path, boxed=None)
    run = detect.train(dataset.path, tmp_path / "run", epochs=10, set=QUICK)
    assert run.description.models == ["classifier"]
    assert run.history["guessed_positives"].iloc[0] == 64 > run.history["guessed_positives"].iloc[-1]
    metrics = detect.compare(run.path, tmp_path / "results", set={"resamples": 50}).metrics
    assert metrics.query("model == 'classifier' and level == 'patient' and metric == 'auroc'")["value"].item() == 1
    with pytest.raises(UserError, match="guess_labels"):
        detect.train(dataset.path, tmp_path / "other", set=QUICK | {"guess_labels": False})


def test_images_beyond_the_budget_are_never_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(familiarity, "_MOST_IMAGES", 8)
    dataset = prepare_with_boxes_for(tmp_path, boxed=4)
    settings = QUICK | {"most_images": 16}
    run = detect.train(dataset.path, tmp_path / "run", epochs=1, only="classifier", set=settings)
    assert run.description.saw == {"negative": 16, "boxed": 8}
    (pixels,) = (dataset.path / "cache").glob("*.pixels")
    needed = 16 + 8 + 8 + 24  # with two bags, and validation
    assert needed <= pixels.stat().st_size / 64**2 <= needed + 8


RANK = """
import json, sys, detect
from pytorch_lightning import Callback
from detect.training.callbacks import guessing
guess, guessed = guessing.Guessing._guess, []
guessing.Guessing._guess = lambda *args: (found := guess(*args), guessed.append(repr(found)))[0]
class Guesses(Callback):
    def on_train_end(self, trainer, module):
        json.dump(guessed, open(sys.argv[2] + str(trainer.global_rank), "w"))
detect.train(sys.argv[1], sys.argv[2], epochs=3, only="detector", set=json.loads(sys.argv[3]), callbacks=Guesses())
"""


def test_two_processes_make_the_same_guesses(partly_boxed, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        place = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    script = [tmp_path / "rank.py", partly_boxed.path, tmp_path / "run", json.dumps(QUICK | {"batch_size": 4})]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *place]
    subprocess.run([*torchrun, *script], env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=200)
    first, second = (json.loads((tmp_path / f"run{rank}").read_text()) for rank in (0, 1))
    assert first == second and len(first) == 2
    assert detect.Run.load(tmp_path / "run").history["guessed_patients"].iloc[-1] == 12
