"""Lightning's loggers and callbacks, and what training leaves of the process."""

import logging
import os
import random
import signal
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, LearningRateMonitor, WeightAveraging
from pytorch_lightning.loggers import CSVLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import detect
from data_tools.errors import UserError
from detect.training.fit import Observers

TERMS = [f"train_loss_{name}" for name in ("objectness", "proposal_box", "class", "box", "image", "projection")]


def test_lightnings_own_logger_and_callbacks_see_each_network_afresh(study, tmp_path):
    logger = CSVLogger(tmp_path / "csv")
    impatient = EarlyStopping("val_loss", min_delta=100, patience=1)
    callbacks = [impatient, LearningRateMonitor()]
    history = detect.train(
        study / "data", tmp_path / "run", epochs=9, set=TINY, logger=logger, callbacks=callbacks
    ).history
    assert history["epoch"].tolist() == [1, 2, 1, 2]
    np.testing.assert_allclose(history[TERMS].sum(axis=1), history["train_loss"], rtol=1e-5)
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    for name in [*TERMS, "learning_rate", "val_ap50"]:
        np.testing.assert_allclose(logged[f"detector/{name}"].dropna(), history[name][:2])


def test_only_callbacks_that_look_inside_a_step_rule_out_the_cuda_graph():
    assert not Observers(callbacks=[EarlyStopping("val_loss"), LambdaCallback(on_train_end=print)]).look_inside_steps
    assert Observers(callbacks=[LambdaCallback(on_after_backward=print)]).look_inside_steps


def test_tensorboard_gets_live_curves(study, tmp_path):
    run = detect.train(study / "data", tmp_path, epochs=2, only="classifier", set=TINY | {"logger": "tensorboard"})
    events = EventAccumulator(str(tmp_path / "logs/tensorboard/version_0")).Reload()
    logged = [event.value for event in events.Scalars("classifier/val_loss")]
    np.testing.assert_allclose(logged, run.history["val_loss"], rtol=1e-6)


def test_mlflow_writes_locally_and_names_no_folder(study, tmp_path):
    run = detect.train(study / "data", tmp_path, epochs=2, only="classifier", set=TINY, logger="mlflow")
    (curve,) = tmp_path.glob("logs/mlflow/*/*/metrics/classifier/val_loss")
    np.testing.assert_allclose(np.loadtxt(curve)[:, 1], run.history["val_loss"])
    files = [path for path in (tmp_path / "logs").rglob("*") if path.is_file()]
    assert not [path for path in files if tmp_path.name in path.read_text() or "pytest" in path.read_text()]


def state_of_process():
    return {
        "torch": torch.get_rng_state().tolist(),
        "numpy": repr(np.random.get_state()[1:3]),
        "python": random.getstate(),
        "levels": [logging.getLogger(name).level for name in ("", "pytorch_lightning", "lightning_fabric")],
        "warnings": list(warnings.filters),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "environment": dict(os.environ),
    }


def test_training_and_loading_leave_the_process_as_it_was(study, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = state_of_process()
    with pytest.raises(KeyboardInterrupt):
        detect.train(study / "data", tmp_path, epochs=1, set=TINY, callbacks=LambdaCallback(on_fit_start=interrupt))
    detect.load(detect.train(study / "data", tmp_path, resume=True).path)
    assert state_of_process() == before


def test_a_callback_that_would_have_no_effect_is_refused():
    with pytest.raises(UserError, match="WeightAveraging"):
        Observers(callbacks=[WeightAveraging()])
