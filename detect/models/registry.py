"""Every kind of model. A new one is a file with a network and its specification, and a line in this list."""

from data_tools.errors import UserError
from detect.models import classifiers, small_cnns, torchvision_rcnn
from detect.models.faster_rcnn import model as faster_rcnn
from detect.models.network import Network
from detect.models.specification import CLASSIFIER, DETECTOR, ROLES, Specification

SPECIFICATIONS: list[Specification[Network]] = [
    faster_rcnn.COMPACT,
    torchvision_rcnn.TORCHVISION,
    classifiers.TIMM_CLASSIFIER,
    small_cnns.SMALL_CNN,
    small_cnns.BATCHNORM_CNN,
    small_cnns.LENET,
]


def detector_named(architecture: str) -> Specification[Network]:
    detectors = {kind.name: kind for kind in SPECIFICATIONS if kind.role is DETECTOR}
    if architecture not in detectors:
        raise UserError(f"architecture={architecture}: there is no such detector. Choose {' or '.join(detectors)}.")
    return detectors[architecture]


def classifier_named(backbone: str | None) -> Specification[Network]:
    """Any name that is not in the list is taken for one of timm's."""
    named = {kind.name: kind for kind in SPECIFICATIONS if kind.role is CLASSIFIER}
    return named.get(backbone or "", classifiers.TIMM_CLASSIFIER)


def specification(model: str, architecture: str, backbone: str | None) -> Specification[Network]:
    """The kind that these settings make of the `model` "detector" or "classifier"."""
    return detector_named(architecture) if ROLES[model] is DETECTOR else classifier_named(backbone)
