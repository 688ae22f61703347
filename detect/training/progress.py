"""How far one network's training has come. It is saved with every checkpoint, and the callbacks share it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from detect.training.bags import Guess


class HardNegative(NamedTuple):
    """A negative image, and where on the canvas it fooled the detector."""

    row: int
    x: float
    y: float


@dataclass
class Guesses:
    """What one round of self-labelling left."""

    from_step: int
    labels: list[Guess]

    def __post_init__(self) -> None:
        # By name, since checkpoints of version 0.4.0 hold a further field.
        self.labels = [
            Guess(label["row"], label["positive"], label["boxes"]) if isinstance(label, dict) else label
            for label in self.labels
        ]

    @cached_property
    def positives(self) -> dict[int, Guess]:
        return {guess.row: guess for guess in self.labels if guess.positive}

    def of_kind(self, positive: bool) -> list[Guess]:
        return self._by_kind[positive]

    @cached_property
    def _by_kind(self) -> dict[bool, list[Guess]]:
        return {kind: [guess for guess in self.labels if guess.positive == kind] for kind in (False, True)}


@dataclass
class Progress:
    step: int = 0
    images_seen: int = 0
    seconds: float = 0
    step_seconds: float = 0  # without validation, mining and checkpoints
    averaged: int = 0  # how many steps' weights are in the average
    best_score: float | None = None
    stale_checks: int = 0
    check_seconds: float = 0  # what the last validation and checkpoint took
    hard: list[HardNegative] = field(default_factory=list)
    hard_from: int = 0  # the step from which they are drawn; 0 until they are mined
    guesses: list[Guesses] = field(default_factory=list)  # of the last two rounds
    guessing_rounds: int = 0
    next_bag: int = 0
    monitored: int | None = None  # validation images that the clock allows a check
    finished: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.hard = [HardNegative(*values) for values in self.hard]  # JSON gives lists
        self.guesses = [Guesses(**each) if isinstance(each, dict) else each for each in self.guesses]

    def guesses_at(self, step: int) -> Guesses | None:
        return next((each for each in reversed(self.guesses) if each.from_step <= step), None)
