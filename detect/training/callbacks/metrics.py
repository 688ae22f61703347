"""The figures of training: the losses, the learning rate and validation, for history.csv and for loggers."""

from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, distributed

from data_tools.errors import UserError
from data_tools.status import has_finding
from detect.models.network import Network
from detect.training.callbacks.budget import Budget
from detect.training.job import Job
from detect.training.step import TOTAL_LOSS, rate_factor
from detect.training.validation import validate

LOG_EVERY = 16  # steps between looks at the loss, each of which waits for the device


def _publish(module: LightningModule, budget: Budget, figures: dict[str, float]) -> None:
    """Callbacks monitor the plain names. Loggers get them under the network's, as one logger serves them all."""
    module.log_dict(figures, logger=False, batch_size=1)
    for logger in module.loggers:
        named = {f"{budget.job.member}/{name}": value for name, value in figures.items()}
        logger.log_metrics(named, budget.progress.step)


def _diverged(budget: Budget) -> UserError:
    return UserError(
        f"The {budget.job.member}'s loss is no longer finite at step {budget.progress.step}. Any checkpoint is "
        "intact. Train again with a lower --set learning_rate=RATE, or with --set precision=fp32."
    )


class Losses(Callback):
    """Logs the loss, its terms and the learning rate, and ends training when the loss is not finite."""

    def __init__(self, job: Job, budget: Budget) -> None:
        self.job = job
        self.budget = budget
        self.names: list[str] = []
        self.unread: list[Tensor] = []  # for each step, on the device
        self.read: list[np.ndarray] = []  # the rest of the stretch
        self.of_stretch: dict[str, float] = {}

    def on_train_batch_start(self, *_: object) -> None:
        self.learning_rate = self.job.plan.rate_of(self.job.model) * rate_factor(self.budget.spent)

    def on_train_batch_end(self, _: Trainer, module: LightningModule, outputs: Any, *__: object) -> None:
        self.names = ["train_loss" if name == TOTAL_LOSS else f"train_loss_{name}" for name in outputs]
        self.unread.append(torch.stack(list(outputs.values())))
        if self.budget.progress.step % LOG_EVERY == 0:
            self._read(module)

    def on_validation_start(self, _: Trainer, module: LightningModule) -> None:
        if self.unread:
            self._read(module)
        self.of_stretch = self._figures(np.concatenate(self.read))
        self.read = []

    def _read(self, module: LightningModule) -> None:
        losses = np.mean(self.job.cluster.gather(torch.stack(self.unread).double().cpu().numpy()), 0)
        if not np.isfinite(losses).all():
            raise _diverged(self.budget)
        self.unread = []
        self.read.append(losses)
        _publish(module, self.budget, self._figures(losses))

    def _figures(self, losses: np.ndarray) -> dict[str, float]:
        return dict(zip(self.names, losses.mean(0).tolist(), strict=True)) | {"learning_rate": self.learning_rate}


class Validation(Callback):
    """Scores the validation images at each check."""

    def __init__(self, job: Job, network: Network, budget: Budget) -> None:
        self.job = job
        self.network = network
        self.budget = budget
        self.metrics: dict[str, float] = {}

    @property
    def score(self) -> float:
        """What checkpoints compete on; higher is better. Accuracy is undefined where validation has one class."""
        accuracy = float(np.mean([self.metrics[name] for name in self.job.kind.role.monitored]))
        by_loss = self.job.config.monitor == "loss" or np.isnan(accuracy)
        return -self.metrics["val_loss"] if by_loss else accuracy

    def chance(self, score: float) -> float:
        """By how much a check may fall short of this score by luck: half its standard error over the ill patients."""
        if score <= 0:  # a loss
            return 0
        dataset = self.job.source.dataset
        ill = dataset.patients["group"][has_finding(dataset.patients["status"])]
        count = ill.isin(dataset.images["group"].iloc[self.job.part.checked]).sum()
        return float(np.sqrt(score * max(0, 1 - score) / max(1, count)) / 2)

    def on_validation_epoch_end(self, _: Trainer, module: LightningModule) -> None:
        if self.job.cluster.size > 1:  # batch norm statistics are each rank's own
            for buffer in self.network.buffers():
                distributed.broadcast(buffer, 0)
        if not all(value.sum().isfinite() for value in self.network.state_dict().values()):
            raise _diverged(self.budget)
        self.metrics = validate(self.job, self.network, self.budget.affordable_images())
        _publish(module, self.budget, self.metrics)
