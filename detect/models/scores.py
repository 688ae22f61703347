"""From logits to scores in [0, 1] that keep their order. A tie that the logits do not have would move AUROC.

Scores are float64, and log-odds become scores in logistic.py alone.
"""

import torch
from torch import Tensor

from detect.models.logistic import logistic

_NEVER = -1e30  # a logit that adds nothing to a sum of exponentials


def sigmoid(logits: Tensor, soften: bool) -> Tensor:
    return logistic(logits.double(), soften, torch)


def class_log_odds(logits: Tensor) -> Tensor:
    """`[N, K]`: of each class against the rest. Their sigmoid is the softmax."""
    logits = logits.double()
    is_top = logits.argmax(1, keepdim=True) == torch.arange(logits.shape[1], device=logits.device)
    log_share = logits - logits.logsumexp(1, keepdim=True)
    by_share = log_share - (-log_share.exp()).log1p()  # exact but for the top class, whose share may round to 1
    return torch.where(is_top, log_odds(logits, is_top), by_share)


def likeliest(logits: Tensor, among: Tensor) -> Tensor:
    """A mask `[N, K]` of the highest logit among the classes of a mask `[K]`."""
    logits = logits.masked_fill(~among, _NEVER)
    return logits == logits.amax(1, keepdim=True)


def log_odds(logits: Tensor, chosen: Tensor) -> Tensor:
    """`[N, 1]`: of the classes that a mask chooses, together. Their sigmoid is the sum of those classes' softmax."""
    logits = logits.double()
    in_favour = logits.masked_fill(~chosen, _NEVER).logsumexp(1, keepdim=True)
    against = logits.masked_fill(chosen, _NEVER).logsumexp(1, keepdim=True)
    return in_favour - against
