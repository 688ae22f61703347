"""The Lightning module. It takes steps; when to stop, validate, mine and save is up to the callbacks."""

from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from detect.models.network import Network, Targets
from detect.training.callbacks.budget import Budget
from detect.training.job import Job
from detect.training.step import GraphedStep, Step, make_optimizer, rate_factor, set_rate


class Training(LightningModule):
    def __init__(self, network: Network, job: Job, budget: Budget, graphed: bool) -> None:
        super().__init__()
        self.network = network
        self.job = job
        self.budget = budget
        self.graphed = graphed
        self.automatic_optimization = False  # so that a whole step can be captured as one CUDA graph

    def configure_optimizers(self) -> torch.optim.Optimizer:
        job = self.job
        return make_optimizer(
            self.network, job.plan.rate_of(job.model), job.kind.head_learning_rate, job.config.weight_decay
        )

    def on_train_start(self) -> None:
        # Lightning's wrapper of the optimiser calls hooks, which have no place in a graph.
        optimizer: Any = self.trainer.optimizers[0] if self.graphed else self.optimizers()
        step = Step(self.network, optimizer, self.job.precision, self.manual_backward)
        self.take_step = GraphedStep(step) if self.graphed else step

    def training_step(self, batch: tuple[Tensor, Targets]) -> dict[str, Tensor]:
        set_rate(self.trainer.optimizers[0], rate_factor(self.budget.spent))
        return self.take_step(*batch)

    def val_dataloader(self) -> list[int]:
        """One item, so that Lightning runs its validation hooks. A callback then scores images as `predict` does."""
        return [0]

    def validation_step(self, _: int) -> None:
        pass

    def on_validation_model_zero_grad(self) -> None:
        """Gradients are kept, because a captured graph goes on writing to them."""
