"""The budget of epochs or minutes: how much is spent, when to check, and when to stop.

To Lightning, training is one endless epoch. That keeps the loader's workers alive, and lets the clock
end it at any step.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from pytorch_lightning import Callback, Trainer

from detect.training.job import Job
from detect.training.progress import Progress

_MOST_CHECKS = 10  # in a budget of minutes
_FEWEST_CHECKS = 4
_CHECK_COST = 0.04  # the share of such a budget that checks may take
_ONE_CHECK = 0.02  # and the most for one; a larger validation split is sampled
_LAST_CHECK_SOON = 0.97  # from this share on, a check would all but repeat the last one
_LONGEST_UNSAVED = 600  # seconds
_SCORING_SPEED = 3  # times that of training


class Budget(Callback):
    def __init__(self, job: Job, progress: Progress) -> None:
        self.job = job
        self.progress = progress
        self.limit = None if job.plan.minutes is None else 60 * job.plan.minutes  # seconds
        self.checked_at = progress.seconds
        self.checking = False
        self.began = 0.0  # the stretch or check under way

    @property
    def spent(self) -> float:
        """From 0 to 1. Time is set aside for the last check."""
        if self.limit is None:
            return self.progress.step / ((self.job.plan.epochs or 1) * self.job.steps_per_epoch)
        return self.progress.seconds / max(self.limit - self.progress.check_seconds, self.limit / 2)

    @property
    def epoch(self) -> int:
        return math.ceil(self.progress.step / self.job.steps_per_epoch)

    def affordable_images(self) -> int | None:
        """How many a check may score. The first answer stays, so that checks compare."""
        progress = self.progress
        if self.limit and not progress.monitored:
            rate = _SCORING_SPEED * progress.images_seen * self.job.image_share / progress.seconds
            progress.monitored = max(1, int(rate * self.limit * _ONE_CHECK))
        return progress.monitored

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For work that uses up the budget, and is no part of the usual cost of a step or a check."""
        began = monotonic()
        yield
        self.began += monotonic() - began
        self.read_clock()

    def read_clock(self) -> None:
        self.progress.seconds = self.job.cluster.agree(monotonic() - self.started)
        if self.checking:
            self.progress.check_seconds = self.job.cluster.agree(monotonic() - self.began)

    def on_train_start(self, *_: object) -> None:
        self.began = monotonic()
        self.started = self.began - self.progress.seconds

    def on_train_batch_start(self, *_: object) -> None:
        if self.checking:  # the check has ended only now, its checkpoint included
            self.read_clock()
            self.checking = False
            self.checked_at = self.progress.seconds
            self.began = monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        self.progress.step += 1
        self.progress.images_seen += self.job.batch_size * self.job.cluster.size
        # `trainer.global_step`, which by itself counts neither replayed steps nor those before a resume.
        trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = self.progress.step
        self.read_clock()
        if self.spent >= 1:
            trainer.should_stop = True  # Lightning validates once more before it stops
        trainer.val_check_batch = 1 if self._check_is_due() else sys.maxsize

    def on_validation_start(self, *_: object) -> None:
        self.progress.step_seconds += monotonic() - self.began
        self.began = monotonic()
        self.checking = True

    def _check_is_due(self) -> bool:
        progress = self.progress
        epoch_ends = progress.step % self.job.steps_per_epoch == 0
        if self.limit is None:
            return epoch_ends
        since = progress.seconds - self.checked_at
        affordable = since >= progress.check_seconds / _CHECK_COST and self.spent < _LAST_CHECK_SOON
        usual = epoch_ends and (since >= self.limit / _MOST_CHECKS or not progress.history)
        overdue = since >= min(self.limit / _FEWEST_CHECKS, _LONGEST_UNSAVED)
        # The first check may have been slow by chance, and only a second one can tell.
        second_look = len(progress.history) == 1 and since >= progress.check_seconds and self.spent < _LAST_CHECK_SOON
        return affordable and (usual or overdue) or second_look and overdue
