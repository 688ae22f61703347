"""One contract for every kind of model, with no training."""

from dataclasses import replace

import pytest
import torch
import torchvision
from torchvision.ops import box_iou

from data_tools.task import Task
from detect.inference.torch_engine import _fold_batch_norms
from detect.models.backbone import Backbone
from detect.models.devices import autocast
from detect.models.faster_rcnn.model import COMPACT
from detect.models.faster_rcnn.selection import NMS_IOU
from detect.models.network import Targets
from detect.models.registry import SPECIFICATIONS, specification
from detect.models.small_cnns import DenseHead
from detect.models.specification import Blueprint
from detect.models.torchvision_rcnn import TORCHVISION

WIDTH, HEIGHT = 72, 52
BLUEPRINT = Blueprint(
    task=Task(findings=["a", "b", "c"], has_any=True, has_boxes=True),
    size=(WIDTH, HEIGHT),
    mean=[0.5, 0.5],
    std=[0.25, 0.25],
    centre_each_image=False,
    backbone="test_resnet",
    weights="none",
    dropout=0.2,
    stride=8,
    last_stride=None,
    segments=True,
    normed_features=True,
    anchors=[8, 16, 32],
    proposals=16,
    width=16,
    exclusive_boxes=True,
    soften_logits=True,
)


def named(value):
    return getattr(value, "name", None)


def images():
    return torch.rand(2, BLUEPRINT.channels, HEIGHT, WIDTH, generator=torch.Generator().manual_seed(0))


def targets(boxes=True, complete=True, ignored=(), drawn=True):
    return Targets(
        boxes=torch.tensor([[[4.0, 4, 30, 30], [40, 20, 44, 23]], [[0, 0, 0, 0], [0, 0, 0, 0]]]),
        classes=torch.tensor([[0, 2], [0, 0]]),
        valid=torch.tensor([[boxes, boxes], [False, False]]),
        drawn=torch.tensor([drawn, drawn]),
        complete=torch.tensor([complete, complete]),
        hints=torch.zeros(2, 0),
        truth=torch.zeros(2, len(BLUEPRINT.task.targets)),
        ignored=torch.tensor(ignored, dtype=torch.float).view(1, len(ignored), 4).expand(2, -1, -1),
    )


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in SPECIFICATIONS),
        (COMPACT, {"stride": 4, "exclusive_boxes": False}),
        (COMPACT, {"backbone": "test_convnext", "stride": 16}),
        (COMPACT, {"backbone": "test_vit"}),
    ],
    ids=named,
)
def test_every_kind_of_model_keeps_the_contract(kind, changes):
    assert specification(kind.role.name, architecture=kind.name, backbone=kind.name) is kind
    blueprint = replace(BLUEPRINT, **changes)
    torch.manual_seed(0)
    network = kind.build(blueprint)
    for boxes in (True, False):
        network.zero_grad()
        sum(network.losses(images(), targets(boxes)).values()).backward()
        gradients = torch.cat([p.grad.flatten() for p in network.backbone.parameters() if p.grad is not None])
        assert gradients.isfinite().all()
        assert gradients.any()
    with torch.no_grad(), autocast("cpu", "bf16"):
        found = network.eval()(images())
    assert type(found) is kind.role.output
    assert all(len(part) == 2 and part.dtype != torch.bfloat16 for part in found)
    assert found.scores.dtype == torch.float64
    assert ((found.scores >= 0) & (found.scores <= 1)).all()
    if not kind.role.finds_boxes:
        assert found.scores.shape[1] == len(blueprint.task.targets)
        return
    assert ((found.boxes >= 0) & (found.boxes <= torch.tensor([WIDTH, HEIGHT] * 2) + 1e-3)).all()
    assert (found.scores.diff() <= 0).all()
    assert found.scores[:, 0].min() > 0
    if blueprint.exclusive_boxes:
        shown = found.boxes[0][found.scores[0] > 0]
        assert box_iou(shown, shown).nan_to_num().triu(1).max() < NMS_IOU + 0.3  # box voting moves boxes after NMS


@pytest.mark.parametrize("kind", [kind for kind in SPECIFICATIONS if kind.fixed_shapes], ids=named)
@pytest.mark.parametrize("ignored", [[], [[0, 0, 9, 9]]])
def test_fixed_shapes_need_no_value_from_the_device(kind, ignored, monkeypatch):
    """As in a CUDA graph. Tensors on the meta device have shapes, and raise when asked for a value."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)  # it knows no such device
    network = kind.build(BLUEPRINT).to("meta")
    batch = Targets(*(part.to("meta") for part in targets(ignored=ignored)))
    assert all(loss.shape == () for loss in network.losses(images().to("meta"), batch).values())


def test_a_positive_image_without_boxes_reaches_only_the_image_loss():
    losses = COMPACT.build(BLUEPRINT).losses(images(), targets(boxes=False, complete=False))
    assert [name for name, value in losses.items() if value != 0] == ["image"]


def test_an_ignored_region_is_no_background_and_padding_changes_nothing():
    network = COMPACT.build(BLUEPRINT)

    def losses(**options):
        torch.manual_seed(0)
        first = Targets(*(part[:1] for part in targets(**options)))
        return {name: value.item() for name, value in network.losses(images()[:1], first).items()}

    assert losses(ignored=[[0, 0, 0, 0]]) == losses()
    # Where everything is ignored, true boxes are still learnt, as on an image whose other findings have no box.
    assert losses(ignored=[[-50, -50, 150, 150]]) == losses(complete=False) != losses()


def test_torchvisions_anchors_on_an_ignored_region_are_not_sampled():
    anchors = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]])
    truth = {"boxes": anchors[:1], "ignored": torch.tensor([[0.0, 0, 40, 40]])}
    (labels,), _ = TORCHVISION.build(BLUEPRINT).rpn.assign_targets_to_anchors([anchors], [truth])
    assert labels.tolist() == [1, -1, 0]


def test_the_written_out_gradient_equals_autograds():
    head = DenseHead(24, [9, 7], 3, dropout=0)
    features = torch.randn(2, 4, 2, 3, requires_grad=True)
    (gradient,) = torch.autograd.grad(head(features)[:, 1].sum(), features)
    torch.testing.assert_close(head.heat(features, torch.tensor([[0.0, 1, 0]] * 2)), (gradient * features).sum(1))


def test_folding_batch_norms_changes_no_output():
    network = Backbone("resnet18", 2, "none", 8, BLUEPRINT.size)
    network(images())
    expected = network.eval()(images())
    _fold_batch_norms(network)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    torch.testing.assert_close(network(images()), expected, atol=1e-4, rtol=1e-4)


def test_torchvisions_coco_checkpoint_layout_loads(tmp_path):
    state = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None).state_dict()
    torch.save(state, tmp_path / "coco.pth")
    network = TORCHVISION.build(replace(BLUEPRINT, backbone="resnet50", weights=str(tmp_path / "coco.pth")))
    assert (network.roi_heads.box_head.fc6.weight == state["roi_heads.box_head.fc6.weight"]).all()
    assert (network.backbone.body.layer4[2].conv3.weight == state["backbone.body.layer4.2.conv3.weight"]).all()


def test_a_guessed_box_teaches_no_extent():
    losses = COMPACT.build(BLUEPRINT).losses(images(), targets(drawn=False))
    assert losses["box"] == losses["proposal_box"] == 0 < losses["objectness"]
