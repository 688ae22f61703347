"""Hard-negative mining: once, early on, find the training negatives that fool the detector, and where."""

import numpy as np
from pytorch_lightning import Callback, Trainer

from data_tools.console import say
from data_tools.tables import CORNERS
from detect.models.network import Network
from detect.training.callbacks.budget import Budget
from detect.training.job import Job
from detect.training.plan import FEWEST_MINED, MINE_FROM, affordable_to_score
from detect.training.progress import HardNegative
from detect.training.validation import score_network

_HARDEST = 1 / 5  # of the negatives looked at
_TOO_LATE = 0.9  # from this share of the budget on, little would be learnt from them
_PREFETCHED = 40  # steps whose batches a loader may already have drawn


class Mining(Callback):
    """With epochs it mines at a check, so that a resumed run draws the same batches. The clock waits for no check."""

    def __init__(self, job: Job, network: Network, budget: Budget) -> None:
        self.job = job
        self.network = network
        self.budget = budget
        self.progress = budget.progress

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        if self.budget.limit and self._is_due(trainer):
            self.network.eval()
            self._mine(max(FEWEST_MINED, self._affordable()), from_step=self.progress.step)
            self.network.train()

    def on_validation_epoch_end(self, trainer: Trainer, *_: object) -> None:
        if not self.budget.limit and self._is_due(trainer):
            self._mine(self._affordable(), from_step=self.progress.step + _PREFETCHED)

    def on_train_end(self, *_: object) -> None:
        if not self.progress.hard:
            say(f"The {self.job.member} had too little training, or too few negatives, to mine hard ones.")

    def _is_due(self, trainer: Trainer) -> bool:
        return not self.progress.hard_from and MINE_FROM <= self.budget.spent < _TOO_LATE and not trainer.should_stop

    def _affordable(self) -> int:
        return affordable_to_score(self.progress.images_seen, self.job.image_share)

    def _mine(self, most: int, from_step: int) -> None:
        with self.budget.aside():
            self.progress.hard = mine(self.job, self.network, most)
        self.progress.hard_from = from_step


def mine(job: Job, network: Network, most: int) -> list[HardNegative]:
    """Of at most so many negatives, those with the most confident boxes."""
    source = job.source
    rows = np.sort(np.random.default_rng(0).permutation(job.negative_rows)[:most])
    if len(rows) < FEWEST_MINED:
        return []
    found = score_network(job, network, rows)
    assert found.boxes is not None
    boxes = found.boxes[~found.boxes["image_id"].isin(source.dataset.ignored["image_id"])]  # those may be right
    worst = boxes.sort_values("score", ascending=False, kind="stable").drop_duplicates("image_id")
    worst = worst.head(round(len(rows) * _HARDEST))
    row_of = dict(zip(found.images["image_id"], rows.tolist(), strict=True))
    hard = []
    for image_id, box in zip(worst["image_id"], worst[CORNERS].to_numpy(), strict=True):
        x1, y1, x2, y2 = source.placement(row_of[image_id]).to_canvas(box).tolist()
        hard.append(HardNegative(row_of[image_id], x=(x1 + x2) / 2, y=(y1 + y2) / 2))
    return hard
