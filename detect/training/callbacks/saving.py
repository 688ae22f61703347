"""Early stopping, which keeps the best weights, and the checkpoints that training can be resumed from."""

from dataclasses import replace
from functools import partial

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint

from data_tools.console import say
from detect.models.network import Network
from detect.training import checkpoint
from detect.training.callbacks.averaging import Averaging
from detect.training.callbacks.budget import Budget
from detect.training.callbacks.guessing import Guessing
from detect.training.callbacks.metrics import Losses, Validation
from detect.training.job import Job
from detect.training.progress import Progress


class EarlyStopping(Callback):
    def __init__(
        self, network: Network, validation: Validation, progress: Progress, patience: int, guessing: Guessing | None
    ) -> None:
        self.guessing = guessing
        self.network = network
        self.validation = validation
        self.progress = progress
        self.patience = patience
        self.best: checkpoint.Weights = {}
        self.keeps_latest = False

    def on_validation_end(self, trainer: Trainer, *_: object) -> None:
        progress = self.progress
        score = self.validation.score
        if progress.best_score is None or score >= progress.best_score:
            progress.best_score = score
            progress.stale_checks = 0
        else:
            progress.stale_checks += 1
        # Of weights that validation cannot tell apart, the longer trained are the safer.
        self.keeps_latest = score >= progress.best_score - self.validation.chance(progress.best_score)
        if self.keeps_latest:
            self.best = checkpoint.snapshot(self.network)
        if progress.stale_checks >= self.patience and not (self.guessing and self.guessing.pending):
            trainer.should_stop = True


class Checkpoints(Checkpoint):
    """After each check: a checkpoint or, at the end, the best weights. Then the row of history.csv that tells of it."""

    def __init__(self, job: Job, budget: Budget, losses: Losses, averaging: Averaging, stopping: EarlyStopping) -> None:
        self.job = job
        self.budget = budget
        self.losses = losses
        self.stopping = stopping
        self.network = averaging.trained
        self.averaged = averaging.network
        self.progress = budget.progress

    def on_fit_start(self, trainer: Trainer, *_: object) -> None:
        if self.progress.step:
            path = self.job.run.checkpoint(self.job.member)
            self.stopping.best = checkpoint.load_checkpoint(path, self.network, self.averaged, trainer.optimizers[0])

    def on_validation_end(self, trainer: Trainer, *_: object) -> None:
        progress = self.progress
        self.budget.read_clock()
        # Not one more step and check where this check has used up the time.
        trainer.should_stop = trainer.should_stop or self.budget.spent >= 1
        progress.finished = trainer.should_stop
        progress.history.append(
            {
                "epoch": self.budget.epoch,
                "images_seen": progress.images_seen,
                "seconds": round(progress.seconds, 2),
                "step_seconds": round(progress.step_seconds, 2),
                **self.losses.of_stretch,
                **self.stopping.validation.metrics,
                **(self.stopping.guessing.in_use() if self.stopping.guessing else {}),
                "averaged": int(progress.averaged > 0),
                "best": int(self.stopping.keeps_latest),
            }
        )
        self.job.cluster.first(partial(self._save, trainer))

    def _save(self, trainer: Trainer) -> None:
        run = self.job.run
        member = self.job.member
        best = self.stopping.best
        if self.progress.finished:
            run.claim(run.weights(member))
            checkpoint.save(run.weights(member), best, replace(self.progress, guesses=[]))
        else:
            run.claim(run.checkpoint(member))
            checkpoint.save_checkpoint(
                run.checkpoint(member), self.network, self.averaged, trainer.optimizers[0], best, self.progress
            )
        checkpoint.write_history(run)

        row = self.progress.history[-1]
        figures = "  ".join(f"{name} {row[name]:.3f}" for name in ["train_loss", *self.stopping.validation.metrics])
        note = "  (kept)" if row["best"] else ""
        say(f"{member}  epoch {row['epoch']}  {row['seconds']:.0f} s  {figures}{note}")
