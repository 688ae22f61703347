"""One network's training: what is fixed from start to end."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from data_tools.parallel import may_start_processes
from data_tools.status import has_finding, is_negative, is_unboxed
from detect.config import Config, Plan
from detect.inference.scoring import CachedImages
from detect.machine import Machine
from detect.models.factory import specification_of
from detect.models.network import Network
from detect.models.specification import Specification
from detect.run import Run
from detect.training.bags import Bag
from detect.training.cluster import Cluster
from detect.training.loading import fully_boxed
from detect.training.parts import Part
from detect.training.sampling import epoch_size

_MOST_WORKERS = 14  # enough to feed a GPU
_CORES_A_WORKER = 8  # without a GPU: on a few cores, a loader process would only take time from the network


@dataclass(frozen=True)
class Job:
    run: Run
    model: str  # "detector" or "classifier"
    member: str  # with its fold, if any
    source: CachedImages
    part: Part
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
        labelled = self.part.train
        return labelled if self.kind.learns_from_unboxed else labelled[fully_boxed(self.source.dataset)[labelled]]

    @cached_property
    def positives(self) -> int:
        return int(has_finding(self.source.dataset.images["status"].iloc[self.train_rows]).sum())

    @cached_property
    def bags(self) -> list[Bag]:
        """To a detector, an image whose finding has no box is one too."""
        if not (self.plan.guess_labels and self.kind.role.finds_boxes):
            return self.part.bags
        images = self.source.dataset.images.iloc[self.part.train]
        labels = images["label"][is_unboxed(images["status"])]
        bags = self.part.bags + [Bag(np.array([row]), label) for row, label in labels.items()]
        return [bags[place] for place in np.random.default_rng(0).permutation(len(bags))]

    @property
    def has_only_bags(self) -> bool:
        return not self.positives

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
        size = epoch_size(images, self.run.description.task, self.config, len(self.part.bags))
        return math.ceil(size / (self.batch_size * self.cluster.size))

    @property
    def workers(self) -> int:
        if self.config.workers is not None:
            return self.config.workers
        if not may_start_processes():
            return 0
        if self.machine.device == "cpu":
            return self.machine.cores // _CORES_A_WORKER
        own_cores = self.machine.cores * self.cluster.hosts // self.cluster.size
        return max(0, min(_MOST_WORKERS, own_cores - 1))

    @property
    def steps_prefetched(self) -> int:
        """The most steps whose batches are already drawn: two for each worker, and Lightning's own."""
        return int(self.cluster.agree(2 * self.workers + 2))

    @property
    def precision(self) -> str:
        """A run that is resumed on a machine without bf16 goes on in fp32, unless bf16 was asked for."""
        return self.plan.precision if self.machine.bf16 or self.config.precision else "fp32"
