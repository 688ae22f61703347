"""The Lightning module: steps, the budget, and when to validate and save.

Training is one endless stream of batches, cut short by the budget. That keeps the loader's workers
alive from epoch to epoch, and lets the clock end training at any step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, distributed

from data_tools.errors import UserError
from detect.models.factory import Network
from detect.models.structures import Targets
from detect.run import Description
from detect.training import checkpoint
from detect.training.cluster import Cluster
from detect.training.progress import Progress
from detect.training.step import GraphedStep, Step, make_optimizer, set_rate

_MOST_CHECKS = 15  # in a budget of minutes
_CHECK_COST = 0.08  # the share of such a budget that checks may take
_ONE_CHECK = 0.05  # and the most for one; a larger validation split is sampled
_LONGEST_UNSAVED = 600  # seconds
_MINE_FROM, _MINE_UNTIL = 0.2, 0.7  # shares of the budget
_PREFETCHED = 40  # steps whose batches a loader may already have drawn
_LOOK_EVERY = 16  # steps between looks at the loss, each of which waits for the device


@dataclass(frozen=True)
class Job:
    """One network's training."""

    name: str
    description: Description
    cluster: Cluster
    steps_per_epoch: int
    batch_size: int
    image_share: float  # of a whole image, in one training sample
    precision: str
    graphed: bool
    checkpoint: Path
    validate: Callable[[int | None], tuple[float, dict[str, float]]]  # on so many images: the score, and metrics
    mine: Callable[[int], list[tuple[int, float, float]]] | None
    on_step: Callable[[float], None]
    on_saved: Callable[[Progress], None]


class Training(LightningModule):
    def __init__(self, network: Network, job: Job, progress: Progress) -> None:
        super().__init__()
        self.network, self.job, self.progress = network, job, progress
        self.plan, self.config = job.description.plan, job.description.config
        self.automatic_optimization = False
        self.best: checkpoint.Weights = {}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.optimizer = make_optimizer(self.network, self.plan.learning_rate, self.config.weight_decay)
        if self.progress.step:
            self.best = checkpoint.load_checkpoint(self.job.checkpoint, self.network, self.optimizer)
        return self.optimizer

    def on_train_start(self) -> None:
        plain = Step(self.network, self.optimizer, self.job.precision, self.manual_backward)
        self.take_step = GraphedStep(plain) if self.job.graphed else plain
        self.started = monotonic() - self.progress.seconds
        self._begin_stretch()

    def _begin_stretch(self) -> None:
        """Every stretch between checkpoints starts from a known random state, resumed or not."""
        entropy = [self.config.seed, self.progress.step, self.job.cluster.rank]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        self.losses, self.steps, self.checked_at = (torch.zeros((), device=self.device), 0, self.progress.seconds)
        self.stretch_began = monotonic()

    def _spent(self) -> float:
        if self.plan.minutes is None:
            return self.progress.step / ((self.plan.epochs or 1) * self.job.steps_per_epoch)
        budget = 60 * self.plan.minutes  # the last check is part of it
        return self.progress.seconds / max(budget - self.progress.check_seconds, budget / 2)

    def training_step(self, batch: tuple[Tensor, Targets]) -> None:
        set_rate(self.optimizer, self._spent())
        self.losses += self.take_step(*batch)

    def on_train_batch_end(self, *_: object) -> None:
        progress, cluster = self.progress, self.job.cluster
        self.steps += 1
        progress.step += 1
        progress.images_seen += self.job.batch_size * cluster.size
        if progress.step % _LOOK_EVERY == 0:
            self._mean_loss()
        progress.seconds = cluster.agree(monotonic() - self.started)
        self.job.on_step(self._spent())
        progress.finished = self._spent() >= 1
        if progress.finished or self._check_is_due():
            self._check()
        self.trainer.should_stop = progress.finished

    def _check_is_due(self) -> bool:
        epoch_ends = self.progress.step % self.job.steps_per_epoch == 0
        if self.plan.minutes is None:
            return epoch_ends
        budget, since = 60 * self.plan.minutes, self.progress.seconds - self.checked_at
        affordable = since >= self.progress.check_seconds / _CHECK_COST and self._spent() < 0.97
        usual = epoch_ends and (since >= budget / _MOST_CHECKS or not self.progress.history)
        return affordable and (usual or since >= min(budget / 4, _LONGEST_UNSAVED))

    def _mean_loss(self) -> float:
        loss = float(np.mean(self.job.cluster.gather(float(self.losses)))) / self.steps
        if not math.isfinite(loss):
            raise self._diverged()
        return loss

    def _diverged(self) -> UserError:
        return UserError(
            f"The {self.job.name}'s loss is no longer finite at step {self.progress.step}. Any checkpoint is "
            "intact. Train again with a lower --set learning_rate=RATE, or with --set precision=fp32."
        )

    def _check(self) -> None:
        progress, cluster, loss, began = self.progress, self.job.cluster, self._mean_loss(), monotonic()
        progress.step_seconds += began - self.stretch_began
        if cluster.size > 1:  # batch norm statistics are each rank's own
            for buffer in self.network.buffers():
                distributed.broadcast(buffer, 0)
        weights = checkpoint.snapshot(self.network)
        if not all(value.sum().isfinite() for value in weights.values()):
            raise self._diverged()
        self.network.eval()
        if self.plan.minutes and not progress.monitored:
            # Scoring is about three times as fast as training. The number stays, so that checks compare.
            rate = 3 * progress.images_seen * self.job.image_share / progress.seconds
            progress.monitored = max(1, int(rate * 60 * self.plan.minutes * _ONE_CHECK))
        score, metrics = self.job.validate(progress.monitored)
        validated = monotonic()
        if self.job.mine and not progress.hard_from and _MINE_FROM <= self._spent() < _MINE_UNTIL:
            progress.hard, progress.hard_from = (self.job.mine(progress.images_seen), progress.step + _PREFETCHED)
        began += monotonic() - validated  # mining is no part of a check's usual cost
        self.network.train()

        if progress.best_score is None or score >= progress.best_score:  # of equals, the longer trained
            self.best, progress.best_score, progress.stale_checks = weights, score, 0
        else:
            progress.stale_checks += 1
        progress.finished |= progress.stale_checks >= self.plan.patience
        progress.check_seconds, progress.seconds = (cluster.agree(monotonic() - t) for t in (began, self.started))
        progress.history.append(
            {
                "epoch": math.ceil(progress.step / self.job.steps_per_epoch),
                "images_seen": progress.images_seen,
                "seconds": round(progress.seconds, 2),
                "step_seconds": round(progress.step_seconds, 2),
                "train_loss": loss,
                **metrics,
                "best": int(progress.stale_checks == 0),
            }
        )
        cluster.first(self._save)
        progress.check_seconds = cluster.agree(monotonic() - began)
        self._begin_stretch()

    def _save(self) -> None:
        if self.progress.finished:
            checkpoint.save(self.job.checkpoint.with_name(f"{self.job.name}.safetensors"), self.best, self.progress)
        else:
            checkpoint.save_checkpoint(self.job.checkpoint, self.network, self.optimizer, self.best, self.progress)
        self.job.on_saved(self.progress)
