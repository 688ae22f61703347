"""Training one network of a run, from the start or from its checkpoint."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import (
    GradientAccumulationScheduler,
    LambdaCallback,
    ProgressBar,
    StochasticWeightAveraging,
    WeightAveraging,
)
from pytorch_lightning.loggers import Logger
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.utils.data import DataLoader

from data_tools.console import progress_bar
from data_tools.errors import UserError
from data_tools.parallel import START_METHOD
from detect.config import WHOLE_BACKBONE
from detect.models.backbone import freeze_depthwise
from detect.models.factory import build
from detect.models.network import Network
from detect.models.specification import DETECTOR
from detect.run import Description
from detect.run.places import located_weights
from detect.training.callbacks.averaging import Averaging
from detect.training.callbacks.budget import Budget
from detect.training.callbacks.guessing import Guessing
from detect.training.callbacks.metrics import LOG_EVERY, Losses, Validation
from detect.training.callbacks.mining import Mining
from detect.training.callbacks.saving import Checkpoints, EarlyStopping
from detect.training.callbacks.seeds import Reseeding, seed_torch
from detect.training.checkpoint import progress_of
from detect.training.job import Job
from detect.training.loading import Samples, collate
from detect.training.module import Training
from detect.training.parent import Parent
from detect.training.progress import Progress
from detect.training.sampling import Batches, make_pools

_NEED_EPOCHS = (StochasticWeightAveraging, WeightAveraging, GradientAccumulationScheduler)
_HOOKS_IN_A_STEP = ("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad")


@dataclass
class Observers:
    """The user's loggers and callbacks, which see each network in turn."""

    loggers: Sequence[Logger] = ()
    callbacks: Sequence[Callback] = ()
    _first_states: list[dict[str, Any]] = field(init=False)

    def __post_init__(self) -> None:
        if unfit := [type(callback).__name__ for callback in self.callbacks if isinstance(callback, _NEED_EPOCHS)]:
            raise UserError(f"{unfit[0]} needs Lightning's own epochs and optimiser steps, which detect does not use.")
        self._first_states = [deepcopy(vars(callback)) if callback.state_dict() else {} for callback in self.callbacks]

    def watching(self, job: Job) -> list[Callback]:
        """Without those that monitor a metric of boxes, where the network finds none."""
        absent = () if job.kind.role.finds_boxes else DETECTOR.monitored
        return [callback for callback in self.callbacks if getattr(callback, "monitor", None) not in absent]

    def reset(self) -> None:
        """Callbacks that declare a state start afresh, or the detector's best score would stop the classifier."""
        for callback, state in zip(self.callbacks, self._first_states, strict=True):
            vars(callback).update(deepcopy(state))  # a Timer's `load_state_dict` would keep its clock

    @property
    def look_inside_steps(self) -> bool:
        hooks = [(getattr(callback, name), name) for callback in self.callbacks for name in _HOOKS_IN_A_STEP]
        return any(getattr(hook, "__func__", hook) is not getattr(Callback, name) for hook, name in hooks)


@dataclass(frozen=True)
class Start:
    """Where a network's first weights come from."""

    weights: str  # the setting as the user gave it, since a run does not store a file's path
    parent: Parent | None = None

    def network(self, model: str, description: Description) -> Network:
        if self.parent is None:
            return build(model, description, located_weights(self.weights))
        # A detector's backbone may lack the last stage, which a new classifier needs.
        is_new = model not in self.parent.run.description.models
        lacks_a_stage = is_new and description.pretrained and description.plan.last_stride < WHOLE_BACKBONE
        network = build(model, description, "pretrained" if lacks_a_stage else "none")
        self.parent.hand_down(model, network)
        return network


def fit(job: Job, start: Start, observers: Observers) -> None:
    progress = job.cluster.first(partial(progress_of, job.run, job.member))
    if progress.finished:
        return
    seed_torch(job.config.seed, job.machine.device)
    description = job.run.description
    network = build(job.model, description) if progress.step else start.network(job.model, description)
    if job.plan.freeze_depthwise:
        freeze_depthwise(network)
    network.to(memory_format=torch.channels_last).train()
    budget = Budget(job, progress)
    module = Training(network, job, budget, graphed=_may_be_graphed(job) and not observers.look_inside_steps)
    observers.reset()
    with progress_bar() as bar:
        task = bar.add_task(f"Training the {job.member}", total=1)
        display = LambdaCallback(on_train_batch_end=lambda *_: bar.update(task, completed=budget.spent))
        callbacks = _callbacks(job, network, budget, [display, *observers.watching(job)])
        try:
            _trainer(job, callbacks, observers.loggers).fit(module, _loader(job, progress))
        except (SIGTERMException, SystemExit) as error:  # left alone, SIGTERM would exit with status 0
            raise KeyboardInterrupt from error
    if not progress.finished:
        raise UserError(f"A callback stopped the {job.member} before it was validated and saved.")


def _may_be_graphed(job: Job) -> bool:
    return job.machine.device == "cuda" and job.config.cuda_graph and job.cluster.size == 1 and job.kind.fixed_shapes


def _callbacks(job: Job, network: Network, budget: Budget, others: list[Callback]) -> list[Callback]:
    """In the order in which they run. Checkpoints come last, so that they know if any other has asked to stop."""
    losses = Losses(job, budget)
    averaging = Averaging(network, budget)
    validation = Validation(job, averaging.network, budget)
    guessing = Guessing(job, averaging, budget) if job.bags else None
    stopping = EarlyStopping(averaging.network, validation, budget.progress, job.plan.patience, guessing)
    callbacks = [budget, Reseeding(job, budget.progress), losses, averaging, validation, stopping]
    if guessing:
        callbacks.append(guessing)
    if job.plan.hard_negatives and job.kind.role.finds_boxes:
        callbacks.append(Mining(job, network, budget))
    return [*callbacks, *others, Checkpoints(job, budget, losses, averaging, stopping)]


def _trainer(job: Job, callbacks: list[Callback], loggers: Sequence[Logger]) -> Trainer:
    cluster = job.cluster
    return Trainer(
        accelerator=job.machine.device,
        devices=cluster.size // cluster.hosts,
        num_nodes=cluster.hosts,
        strategy=DDPStrategy(find_unused_parameters=True) if cluster.size > 1 else "auto",
        plugins=[cluster.environment],
        use_distributed_sampler=False,  # Batches shares the images out itself
        callbacks=callbacks,
        logger=list(loggers) or False,
        log_every_n_steps=LOG_EVERY,
        max_epochs=1,
        val_check_interval=1,  # Budget sets it anew after each step
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
    )


def _loader(job: Job, progress: Progress) -> DataLoader:
    description = job.run.description
    rows = np.unique(np.concatenate([job.train_rows, *(bag.rows for bag in job.bags)]))
    images = job.source.dataset.images.iloc[job.train_rows if len(job.train_rows) else rows]
    batches = Batches(
        make_pools(images, description.task, job.config, job.kind.role.finds_boxes),
        steps_per_epoch=job.steps_per_epoch,
        batch_size=job.batch_size,
        seed=job.config.seed,
        progress=progress,
        negatives=frozenset(job.negative_rows.tolist()),
        positives=job.positives,
        rank=job.cluster.rank,
        world_size=job.cluster.size,
    )
    return DataLoader(
        Samples(job.source, description, rows, job.crop),
        batch_sampler=batches,
        collate_fn=collate,
        num_workers=job.workers,
        multiprocessing_context=START_METHOD if job.workers else None,
        pin_memory=job.machine.device == "cuda",
        generator=torch.Generator(),  # or starting it would draw from the network's random state
    )
