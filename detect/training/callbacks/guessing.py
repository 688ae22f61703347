"""Self-labelling: twice in its training, a network scores the bags, and then learns from its guesses."""

import numpy as np
import pandas as pd
from pytorch_lightning import Callback, Trainer

from data_tools.tables import CORNERS
from data_tools.task import column
from detect.training.bags import (
    Bag,
    Guess,
    GuessedBox,
    guess_bag,
    least_trusted,
    positive_share,
    sample_of_series,
    with_neighbours,
)
from detect.training.callbacks.averaging import Averaging
from detect.training.callbacks.budget import Budget
from detect.training.job import Job
from detect.training.plan import affordable_to_score
from detect.training.progress import Guesses
from detect.training.validation import score_network

_ROUNDS = (0.35, 0.6)  # the share of the budget after which each comes
_FEWEST_SCORED = 500  # images in a round, whatever that costs
_NEGATIVES_SCORED = 300  # in a round: enough to tell how high one in a hundred scores
_NARROWING = 2  # with no image known to be positive, the share of a bag taken for so shrinks this much in a round


class Guessing(Callback):
    def __init__(self, job: Job, averaging: Averaging, budget: Budget) -> None:
        self.job = job
        self.averaging = averaging
        self.budget = budget
        self.progress = budget.progress
        self.task = job.run.description.task
        self.images = job.source.dataset.images
        # A guessed negative may show a kind of finding that the model has yet to learn, so it is a last resort.
        lacks_negatives = len(job.negative_rows) < sum(len(bag.rows) for bag in job.bags)
        self.guesses_negatives = self.task.has_any and lacks_negatives
        self.share = positive_share(self.images.iloc[job.part.train])
        if job.has_only_bags and not self.progress.guesses:  # every image starts with its patient's label
            everything = [Guess(row, positive=True) for bag in job.bags for row in bag.rows.tolist()]
            self.progress.guesses = [Guesses(from_step=0, labels=everything)]

    @property
    def pending(self) -> bool:
        return self.progress.guessing_rounds < len(_ROUNDS)

    def in_use(self) -> dict[str, int]:
        """The columns of history.csv that tell what the last step could draw."""
        guesses = self.progress.guesses_at(self.progress.step - 1) or Guesses(0, [])
        rows = [guess.row for guess in guesses.labels]
        return {
            "guessed_positives": len(guesses.of_kind(True)),
            "guessed_negatives": len(guesses.of_kind(False)),
            "guessed_patients": self.images["group"].iloc[rows].nunique(),
        }

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        progress = self.progress
        due = sum(self.budget.spent >= begins for begins in _ROUNDS)
        if due <= progress.guessing_rounds or trainer.should_stop:
            return
        if progress.guesses and progress.guesses[-1].from_step > progress.step:  # the last round's are not in use yet
            return
        with self.budget.aside():
            labels = self._guess(due - 1)
        progress.guesses = [*progress.guesses[-1:], Guesses(progress.step + self.job.steps_prefetched, labels)]
        progress.guessing_rounds = due
        progress.stale_checks = min(progress.stale_checks, 1)  # there is something new to learn

    def _guess(self, number: int) -> list[Guess]:
        """Bags that this round has no time for keep their earlier guesses."""
        bags = self._affordable(number)
        rows = np.concatenate([bag.rows for bag in bags])
        found = score_network(self.job, self.averaging.current(), rows)
        table = found.images.set_index(rows)
        share = self.share
        if self.job.has_only_bags:
            share = min(1, share * _NARROWING ** (len(_ROUNDS) - 1 - number))
        negatives = self._scored_negatives()

        assert found.boxes is not None
        boxes = found.boxes.groupby("image_id")
        scored = set(rows.tolist())
        earlier = self.progress.guesses[-1].labels if self.progress.guesses else []
        guesses = [guess for guess in earlier if guess.row not in scored]
        for bag in bags:
            least = 0 if negatives is None else least_trusted(self._scores(negatives, bag))
            labels = guess_bag(self._scores(table.loc[bag.rows], bag), share, least)
            if self.guesses_negatives:
                guesses += [Guess(row, positive=False) for row in bag.rows[labels == 0].tolist()]
            for row in bag.rows[labels == 1].tolist():
                image_id = table["image_id"].at[row]
                if not self.job.kind.role.finds_boxes:
                    guesses.append(Guess(row, positive=True))
                elif image_id in boxes.groups and (best := self._best_boxes(boxes.get_group(image_id), row, bag)):
                    guesses.append(Guess(row, positive=True, boxes=best))
        return guesses

    def _scored_negatives(self) -> pd.DataFrame | None:
        """Those that guesses must outscore. None where guesses are the only positives, and cannot be done without."""
        if self.job.has_only_bags or not len(self.job.negative_rows):
            return None
        rows = sample_of_series(self.images.iloc[self.job.negative_rows], _NEGATIVES_SCORED)
        return score_network(self.job, self.averaging.current(), rows).images

    def _affordable(self, number: int) -> list[Bag]:
        """Each round goes on where the last one stopped."""
        seen_in_a_round = round(self.progress.images_seen * _ROUNDS[0] / _ROUNDS[number])
        most = max(_FEWEST_SCORED, affordable_to_score(seen_in_a_round, self.job.image_share))
        first = self.progress.next_bag
        waiting = self.job.bags[first:] + self.job.bags[:first]
        count = 1 + int(np.searchsorted(np.cumsum([len(bag.rows) for bag in waiting]), most))
        self.progress.next_bag = (first + min(count, len(waiting))) % len(waiting)
        return waiting[:count]

    def _classes(self, bag: Bag) -> list[str]:
        return [name for name in bag.label.split("|") if name in self.task.findings]

    def _scores(self, table: pd.DataFrame, bag: Bag) -> np.ndarray:
        """Of each image, for the classes that the bag is known to hold."""
        targets = [name for name in self._classes(bag) if name in self.task.targets] or self.task.targets[:1]
        scores = table[[column(self.job.model, "score", target) for target in targets]].to_numpy(float).max(1)
        return with_neighbours(scores) if self.job.plan.rescore else scores

    def _best_boxes(self, boxes: pd.DataFrame, row: int, bag: Bag) -> tuple[GuessedBox, ...]:
        """One for each class that the image is known to show. On a patient's image, only the best of them all."""
        classes = self._classes(bag) or self.task.findings
        best = boxes[boxes["class"].isin(classes)].sort_values("score", ascending=False, kind="stable")
        best = best.drop_duplicates("class").head(len(self.images["label"].iat[row].split("|")))
        corners = self.job.source.placement(row).to_canvas(best[CORNERS].to_numpy())
        kinds = map(self.task.findings.index, best["class"])
        return tuple(GuessedBox(tuple(box), kind) for box, kind in zip(corners.tolist(), kinds, strict=True))
