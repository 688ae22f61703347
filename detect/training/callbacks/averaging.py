"""Averaging of weights, once a network has seen its few findings so often that it begins to learn them by heart."""

from copy import deepcopy

import torch
from pytorch_lightning import Callback

from detect.models.network import Network
from detect.training.callbacks.budget import Budget

# All three must have passed. While a network is still learning fast, its latest weights beat any average.
_FROM_EPOCH = 30
_FROM_STEP = 500
_FROM_SHARE = 0.3  # of the budget
_EVERY = 8  # steps


class Averaging(Callback):
    """`network` is the one to validate and keep: the mean of the weights since averaging began, or else the latest."""

    def __init__(self, trained: Network, budget: Budget) -> None:
        self.trained = trained
        self.network = deepcopy(trained).eval().requires_grad_(False)
        self.budget = budget
        self.progress = budget.progress

    def on_train_batch_end(self, *_: object) -> None:
        if self.progress.step % _EVERY == 0 and self._has_begun():
            self.progress.averaged += 1
            self._move(1 / self.progress.averaged)

    def on_fit_start(self, *_: object) -> None:
        self.network.to(next(self.trained.parameters()).device)

    def on_validation_start(self, *_: object) -> None:
        self.current()

    def current(self) -> Network:
        if not self.progress.averaged:
            self._move(1)
        return self.network

    def _has_begun(self) -> bool:
        budget = self.budget
        is_late = budget.epoch > _FROM_EPOCH and self.progress.step > _FROM_STEP and budget.spent >= _FROM_SHARE
        return budget.job.plan.average_weights and (is_late or self.progress.averaged > 0)

    @torch.no_grad()
    def _move(self, share: float) -> None:
        for mean, latest in zip(self.network.state_dict().values(), self.trained.state_dict().values(), strict=True):
            if share < 1 and mean.is_floating_point():
                mean.lerp_(latest, share)
            else:
                mean.copy_(latest)
