"""The sigmoid that keeps order, on tensors and on arrays. Needs no torch.

Even in float64 a sigmoid rounds to 1 from a logit of 37, and to 0 below -745, so logits past these
limits are softened first: they go on growing, but only as their logarithm does.
"""

from types import ModuleType
from typing import Any

_HIGHEST = 16.2  # softening moves no score by as much as 1e-7
_LOWEST = -300  # the product of two such scores is still above 0
_GROWTH = 0.1  # slow enough that neighbouring float32 logits stay apart into the thousands


def logistic(logits: Any, soften: bool, library: ModuleType) -> Any:
    """Of float64 logits. `library` is torch or numpy."""
    if soften:
        kept = logits.clip(_LOWEST, _HIGHEST)
        excess = logits - kept
        logits = kept + library.sign(excess) * _GROWTH * library.log1p(abs(excess) / _GROWTH)
    return 1 / (1 + library.exp(-logits))  # written out, because onnxruntime's sigmoid rounds small scores to 0
