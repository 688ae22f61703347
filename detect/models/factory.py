"""Building a run's networks from its description."""

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from data_tools.errors import UserError
from detect.config import WHOLE_BACKBONE
from detect.models.ensembles import Ensemble
from detect.models.network import Network
from detect.models.registry import detector_named, specification
from detect.models.specification import Blueprint, Specification
from detect.run import Description, Run


def specification_of(model: str, description: Description) -> Specification[Network]:
    return specification(model, description.config.architecture, description.plan.backbone)


def build(model: str, description: Description, weights: str = "none", exclusive_boxes: bool = False) -> Network:
    """A detector or a classifier that starts from `weights`. It draws from torch's random state.

    Training leaves `exclusive_boxes` off, so that checkpoints compete on the boxes of every class.
    """
    kind = specification_of(model, description)
    detector = detector_named(description.config.architecture)
    if kind is not detector and detector.owns_weights(weights):
        weights = "pretrained"
    plan = description.plan
    blueprint = Blueprint(
        task=description.task,
        size=plan.size,
        mean=description.mean,
        std=description.std,
        centre_each_image=description.config.normalize == "image",
        backbone=plan.backbone,
        weights=weights,
        dropout=description.config.dropout,
        stride=plan.stride,
        last_stride=plan.last_stride if plan.last_stride < WHOLE_BACKBONE else None,
        segments=plan.segments,
        normed_features=plan.normed_features,
        anchors=plan.anchors,
        proposals=plan.proposals,
        width=plan.width,
        exclusive_boxes=exclusive_boxes,
        soften_logits=description.soften_logits,
    )
    return kind.build(blueprint)


def load_trained(run: Run, model: str, fold: int | None = None) -> nn.Module:
    """The model as it is used: all folds together, unless one is asked for."""
    names = run.description.members(model)
    if fold is not None:
        names = [names[fold]]
    members = [_load_member(run, model, name) for name in names]
    plan = run.description.plan
    return Ensemble(members, mirror=plan.flip_average, exclusive_boxes=plan.exclusive_boxes).eval()


def _load_member(run: Run, model: str, member: str) -> Network:
    with torch.random.fork_rng(devices=[]):
        network = build(model, run.description, exclusive_boxes=run.description.plan.exclusive_boxes)
    try:
        network.load_state_dict(load_file(run.weights(member)))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise UserError(f"{run.weights(member)} is missing or damaged: {str(error)[:200]}") from error
    return network
