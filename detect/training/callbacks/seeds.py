"""Seeding, so that a checkpoint needs no random state."""

import numpy as np
import torch
from pytorch_lightning import Callback

from detect.training.job import Job
from detect.training.progress import Progress


def seed_torch(seed: int, device: str) -> None:
    """Unlike `torch.manual_seed`, it leaves alone the GPUs that are not in use."""
    torch.default_generator.manual_seed(seed)
    if device == "cuda":
        torch.cuda.manual_seed(seed)


class Reseeding(Callback):
    """Every stretch starts from a known random state, resumed or not."""

    def __init__(self, job: Job, progress: Progress) -> None:
        self.job = job
        self.progress = progress
        self.stretch_begins = True

    def on_train_batch_start(self, *_: object) -> None:
        if self.stretch_begins:
            entropy = [self.job.config.seed, self.progress.step, self.job.cluster.rank]
            seed_torch(int(np.random.SeedSequence(entropy).generate_state(1)[0]), self.job.machine.device)
            self.stretch_begins = False

    def on_validation_end(self, *_: object) -> None:
        self.stretch_begins = True
