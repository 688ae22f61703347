"""One contract for every network."""

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

import detect
from data_tools.errors import UserError
from detect.inference.torch_engine import _fold_batch_norms
from detect.models.backbone import Backbone
from detect.models.classifiers import DenseHead
from detect.models.devices import autocast
from detect.models.factory import build
from detect.models.structures import Targets


@pytest.fixture
def describe(study):
    def changed(channels=1, classes=1, architecture="compact", **plan):
        base = detect.Run.load(study / "run").description
        parts = {
            "task": {"findings": list("abc"[:classes])},
            "preprocessing": {"source_channels": channels},
            "config": {"architecture": architecture},
            "plan": {"size": (72, 52)} | plan,
        }
        update = {name: getattr(base, name).model_copy(update=values) for name, values in parts.items()}
        return base.model_copy(update=update | {"mean": [0.5] * channels, "std": [0.25] * channels})

    return changed


def targets(description, boxes=True, complete=True):
    return Targets(
        torch.tensor([[[4.0, 4, 30, 30], [40, 20, 44, 23]], [[0, 0, 0, 0], [0, 0, 0, 0]]]),
        torch.zeros(2, 2, dtype=torch.long),
        torch.tensor([[boxes, boxes], [False, False]]),
        torch.tensor([complete, complete]),
        torch.zeros(2, len(description.task.targets)),
    )


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("detector", {}),
        ("detector", {"channels": 9, "classes": 3, "stride": 4}),
        ("detector", {"backbone": "test_convnext", "stride": 16}),
        ("detector", {"architecture": "torchvision", "classes": 2}),
        *(
            ("classifier", {"backbone": name, "classes": 3})
            for name in ("test_resnet", "small-cnn", "batchnorm-cnn", "lenet")
        ),
    ],
)
def test_every_network_learns_from_boxes_and_from_negatives_and_predicts_in_fp32(describe, model, changes):
    description = describe(**changes)
    network, images = build(model, description), torch.rand(2, description.channels, 52, 72)
    for boxes in (True, False):
        network.zero_grad()
        sum(network.losses(images, targets(description, boxes)).values()).backward()
        gradients = torch.cat([p.grad.flatten() for p in network.backbone.parameters() if p.grad is not None])
        assert gradients.isfinite().all()
        assert gradients.any()
    with torch.no_grad(), autocast("cpu", "bf16"):
        found = network.eval()(images)
    assert all(part.dtype != torch.bfloat16 for part in found)
    assert ((found.scores >= 0) & (found.scores <= 1)).all()
    if model == "detector":
        assert ((found.boxes >= 0) & (found.boxes <= torch.tensor([72, 52, 72, 52]) + 1e-3)).all()
        assert (found.scores.diff() <= 0).all()
        assert found.scores[:, 0].min() > 0


def test_a_positive_image_without_boxes_reaches_only_the_image_loss(describe):
    losses = build("detector", describe()).losses(torch.rand(2, 1, 52, 72), targets(describe(), False, False))
    assert [name for name, value in losses.items() if value != 0] == ["image"]


def test_the_written_out_gradient_equals_autograds():
    head, features = DenseHead([24, 9, 7, 3], 0), torch.randn(2, 4, 2, 3, requires_grad=True)
    (gradient,) = torch.autograd.grad(head(features)[:, 1].sum(), features)
    torch.testing.assert_close(head.heat(features, torch.tensor([[0.0, 1, 0]] * 2)), (gradient * features).sum(1))


def test_folding_batch_norms_changes_no_output():
    network, images = Backbone("resnet18", 1, "none", 8), torch.rand(4, 1, 64, 64)
    network(images)
    expected = network.eval()(images)
    _fold_batch_norms(network)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    torch.testing.assert_close(network(images), expected, atol=1e-4, rtol=1e-4)


def test_weights_come_from_a_file_or_it_says_how_to_go_on(tmp_path, monkeypatch):
    state = timm.create_model("test_resnet").state_dict()
    save_file(state, tmp_path / "w.safetensors")
    loaded = Backbone("test_resnet", 3, str(tmp_path / "w.safetensors"), 8).body.state_dict()
    assert all((value == state[name]).all() for name, value in loaded.items())
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="weights=FILE.*weights=none"):
        Backbone("test_resnet", 3, "pretrained", 8)


def test_torchvisions_coco_checkpoint_layout_loads(describe, tmp_path):
    state = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None).state_dict()
    torch.save(state, tmp_path / "coco.pth")
    network = build("detector", describe(3, 1, "torchvision", backbone="resnet50"), str(tmp_path / "coco.pth"))
    assert (network.roi_heads.box_head.fc6.weight == state["roi_heads.box_head.fc6.weight"]).all()
    assert (network.backbone.body.layer4[2].conv3.weight == state["backbone.body.layer4.2.conv3.weight"]).all()
