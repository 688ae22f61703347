"""How far one network's training has come. It is saved with every checkpoint."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    step: int = 0
    images_seen: int = 0
    seconds: float = 0
    step_seconds: float = 0  # without validation and checkpoints
    best_score: float | None = None
    stale_checks: int = 0
    check_seconds: float = 0  # what the last validation and checkpoint took
    hard: list[tuple[int, float, float]] = field(default_factory=list)  # mined negatives: row, x, y
    hard_from: int = 0  # the step from which they are drawn
    monitored: int | None = None  # validation images that the clock allows a check
    finished: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
