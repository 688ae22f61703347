"""From logits to scores in [0, 1] that keep their order. A tie that the logits do not have would move AUROC.

Scores are float64. Even so a sigmoid rounds to 1 from a logit of 37, and to 0 below -745, so logits past these
limits are softened first: they go on growing, but only as their logarithm does.
"""

import torch
from torch import Tensor

_HIGHEST = 16.2  # softening moves no score by as much as 1e-7
_LOWEST = -300  # the product of two such scores is still above 0
_GROWTH = 0.1  # slow enough that neighbouring float32 logits stay apart into the thousands
_NEVER = -1e30  # a logit that adds nothing to a sum of exponentials


def sigmoid(logits: Tensor, soften: bool) -> Tensor:
    logits = logits.double()
    if soften:
        kept = logits.clamp(_LOWEST, _HIGHEST)
        excess = logits - kept
        logits = kept + excess.sign() * _GROWTH * (excess.abs() / _GROWTH).log1p()
    return 1 / (1 + (-logits).exp())  # written out, because onnxruntime's sigmoid rounds small scores to 0


def softmax(logits: Tensor, soften: bool) -> Tensor:
    """`[N, K]`, by way of each class's log-odds against the rest."""
    logits = logits.double()
    is_top = logits.argmax(1, keepdim=True) == torch.arange(logits.shape[1], device=logits.device)
    log_share = logits - logits.logsumexp(1, keepdim=True)
    log_odds = log_share - (-log_share.exp()).log1p()  # exact but for the top class, whose share may round to 1
    return sigmoid(torch.where(is_top, _log_odds(logits, is_top), log_odds), soften)


def softmax_sum(logits: Tensor, chosen: Tensor, soften: bool) -> Tensor:
    """`[N, 1]`: the softmax of `[N, K]` logits, summed over the classes that a mask `[K]` chooses."""
    return sigmoid(_log_odds(logits.double(), chosen), soften)


def likeliest(logits: Tensor, among: Tensor) -> Tensor:
    """A mask `[N, K]` of the highest logit among the classes of a mask `[K]`."""
    logits = logits.masked_fill(~among, _NEVER)
    return logits == logits.amax(1, keepdim=True)


def _log_odds(logits: Tensor, chosen: Tensor) -> Tensor:
    in_favour = logits.masked_fill(~chosen, _NEVER).logsumexp(1, keepdim=True)
    against = logits.masked_fill(chosen, _NEVER).logsumexp(1, keepdim=True)
    return in_favour - against
