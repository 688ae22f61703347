"""How far one network's training has come. It is saved with every checkpoint, and the callbacks share it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class HardNegative(NamedTuple):
    """A negative image, and where on the canvas it fooled the detector."""

    row: int
    x: float
    y: float


@dataclass
class Progress:
    step: int = 0
    images_seen: int = 0
    seconds: float = 0
    step_seconds: float = 0  # without validation, mining and checkpoints
    best_score: float | None = None
    stale_checks: int = 0
    check_seconds: float = 0  # what the last validation and checkpoint took
    hard: list[HardNegative] = field(default_factory=list)
    hard_from: int = 0  # the step from which they are drawn; 0 until they are mined
    monitored: int | None = None  # validation images that the clock allows a check
    finished: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.hard = [HardNegative(*values) for values in self.hard]  # JSON gives lists
