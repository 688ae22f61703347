"""Building a run's networks from its description."""

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from data_tools.errors import UserError
from detect.config import SMALL_NETWORKS
from detect.models.backbone import Backbone
from detect.models.classifiers import Classifier, DenseHead, MapHead, small_network
from detect.models.ensembles import Ensemble
from detect.models.faster_rcnn.model import FasterRCNN
from detect.models.faster_rcnn.roi_head import BoxHead
from detect.models.faster_rcnn.rpn import ProposalNetwork
from detect.models.layers import Normalize
from detect.models.torchvision_rcnn import TorchvisionRCNN, holds_detector
from detect.run import Description, Run

Network = FasterRCNN | TorchvisionRCNN | Classifier


def build(model: str, description: Description, weights: str = "none") -> Network:
    """A detector or a classifier whose backbone starts from `weights`."""
    config, plan, task, channels = (description.config, description.plan, description.task, description.channels)
    normalize = Normalize(description.mean, description.std, each_image=config.normalize == "image")

    def backbone(stride: int, source: str = weights) -> Backbone:
        return Backbone(plan.backbone, channels, source, stride)

    whole = config.architecture == "torchvision" and holds_detector(weights)
    if model == "classifier":
        outputs = len(task.classes if task.softmax else task.targets)
        if plan.backbone not in SMALL_NETWORKS:
            body = backbone(32, "pretrained" if whole else weights)
            return Classifier(normalize, body, MapHead(body.channels[-1], outputs, config.dropout), task)
        layers, widths = small_network(plan.backbone, channels)
        flat = layers.eval()(torch.zeros(1, channels, *plan.size[::-1])).numel()
        return Classifier(normalize, layers.train(), DenseHead([flat, *widths, outputs], config.dropout), task)

    if config.architecture == "torchvision":
        reference = TorchvisionRCNN(normalize, backbone(4, "none" if whole else weights), len(task.findings))
        if whole:
            reference.load_coco(weights, channels)
        return reference
    rpn = ProposalNetwork(plan.width, plan.anchors, plan.stride, plan.proposals)
    head = BoxHead(plan.width, len(task.findings), plan.stride)
    return FasterRCNN(normalize, backbone(plan.stride), rpn, head, plan.width, len(task.targets))


def load_trained(run: Run, model: str, fold: int | None = None) -> nn.Module:
    """The model as it is used: all folds together, unless one is asked for."""
    names = run.description.members(model)
    members = []
    for name in names if fold is None else [names[fold]]:
        members.append(build(model, run.description))
        try:
            members[-1].load_state_dict(load_file(run.weights(name)))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise UserError(f"{run.weights(name)} is missing or damaged: {str(error)[:200]}") from error
    return Ensemble(members, run.description.plan.flip_average).eval()
