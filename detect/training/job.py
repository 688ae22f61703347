"""One network's training: what is fixed from start to end."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from data_tools.status import is_negative
from detect.config import Config, Plan
from detect.inference.scoring import CachedImages
from detect.machine import Machine
from detect.models.factory import specification_of
from detect.models.network import Network
from detect.models.specification import Specification
from detect.run import Run
from detect.training.cluster import Cluster
from detect.training.loading import fully_boxed
from detect.training.sampling import epoch_size


@dataclass(frozen=True)
class Job:
    run: Run
    model: str  # "detector" or "classifier"
    member: str  # with its fold, if any
    source: CachedImages
    labelled_rows: np.ndarray  # of the training part
    val_rows: np.ndarray
    machine: Machine
    cluster: Cluster

    @property
    def config(self) -> Config:
        return self.run.description.config

    @property
    def plan(self) -> Plan:
        return self.run.description.plan

    @cached_property
    def kind(self) -> Specification[Network]:
        return specification_of(self.model, self.run.description)

    @cached_property
    def train_rows(self) -> np.ndarray:
        if self.kind.learns_from_unboxed:
            return self.labelled_rows
        return self.labelled_rows[fully_boxed(self.source.dataset)[self.labelled_rows]]

    @cached_property
    def negative_rows(self) -> np.ndarray:
        return self.train_rows[is_negative(self.source.dataset.images["status"]).to_numpy()[self.train_rows]]

    @property
    def crop(self) -> int:
        return self.plan.crop if self.kind.role.finds_boxes else 0

    @property
    def image_share(self) -> float:
        """Of a whole image, in one training sample."""
        return self.plan.window_share if self.crop else 1

    @property
    def batch_size(self) -> int:
        """For each process."""
        return self.plan.batch_size if self.kind.role.finds_boxes else self.plan.whole_batch_size

    @cached_property
    def steps_per_epoch(self) -> int:
        images = self.source.dataset.images.iloc[self.train_rows]
        size = epoch_size(images, self.run.description.task, self.config)
        return math.ceil(size / (self.batch_size * self.cluster.size))

    @property
    def precision(self) -> str:
        """A run that is resumed on a machine without bf16 goes on in fp32, unless bf16 was asked for."""
        return self.plan.precision if self.machine.bf16 or self.config.precision else "fp32"
