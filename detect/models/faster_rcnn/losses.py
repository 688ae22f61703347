"""The two losses that both stages use."""

from torch import Tensor
from torch.nn import functional

from detect.models.faster_rcnn.boxes import giou

BOX_LOSS_WEIGHT = 2  # the usual weight of a GIoU loss beside a quality focal loss


def quality_loss(logits: Tensor, quality: Tensor, counted: Tensor) -> Tensor:
    """Summed cross-entropy towards an IoU, focal-weighted so that easy background adds nothing."""
    entropy = functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    return (entropy * (logits.sigmoid() - quality).square() * counted).sum()


def box_loss(predicted: Tensor, true: Tensor, counted: Tensor) -> Tensor:
    return BOX_LOSS_WEIGHT * ((1 - giou(predicted, true)) * counted).sum()
