"""Graphs of untrained networks, beside torch."""

import copy

import numpy as np
import pytest
import torch
from helpers import ROOT
from timm.models.convnext import ConvNeXt

import detect
from data_tools.task import Task
from detect.inference.graphs import int8
from detect.inference.graphs.engine import GraphEngine
from detect.inference.graphs.runtime import compiled, ops, ov
from detect.inference.graphs.tracing import trace
from detect.inference.graphs.transposes import drop_transposes
from detect.inference.torch_engine import TorchEngine
from detect.models.ensembles import Ensemble
from detect.models.factory import build

BOXES = Task(findings=["a", "b"], has_any=True, has_boxes=True)
CLASSES = Task(findings=["a", "b"], negative="well", has_any=True, has_boxes=False, exclusive=True)


def both_engines(model, task, backbone, folds=1, mirror=False, change=lambda network: None):
    """What the graph and torch give for six images, which fill one call of the graph and part of another."""
    description = detect.Run.load(ROOT / "tests/fixtures/format-2/run").description
    plan = description.plan.model_copy(update={"backbone": backbone, "size": (96, 64), "precision": "fp32"})
    description = description.model_copy(update={"task": task, "plan": plan})
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        ensemble = Ensemble([build(model, description) for _ in range(folds)], mirror, exclusive_boxes=False).eval()
        change(ensemble.members[0])
    pixels = np.random.default_rng(0).integers(0, 2**16, (6, 64, 96, description.channels), np.uint16)
    graph = GraphEngine({model: trace(copy.deepcopy(ensemble), description)}, description)
    return graph(pixels)[model], TorchEngine({model: ensemble}, "fp32")(pixels)[model]


def test_a_mirrored_convnext_detector_of_two_classes():
    def spread(network):
        network.rpn.output.weight *= 100
        network.head.output.weight *= 10

    found, expected = both_engines("detector", BOXES, "test_convnext", mirror=True, change=spread)
    np.testing.assert_allclose(found.scores[:, :3], expected.scores[:, :3], atol=1e-4)
    np.testing.assert_allclose(found.boxes[:, :3], expected.boxes[:, :3], atol=0.01)
    np.testing.assert_array_equal(found.classes[:, :3], expected.classes[:, :3])


@pytest.mark.parametrize(("backbone", "task"), [("test_resnet", CLASSES), ("lenet", BOXES)])
def test_two_folds_of_a_classifier(backbone, task):
    found, expected = both_engines("classifier", task, backbone, folds=2, mirror=True)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
    np.testing.assert_allclose(found.heat, expected.heat, atol=1e-4)


@pytest.mark.parametrize("task", [BOXES, CLASSES])
def test_a_very_sure_classifier_ties_no_scores(task):
    def sure(network):
        network.head.output.weight *= 1e4
        network.head.output.bias.copy_(torch.tensor([200, -200, 0]))

    found, expected = both_engines("classifier", task, "lenet", change=sure)
    assert found.scores.max() > 1 - 1e-7 and found.scores.min() < 1e-45  # neither is a float32
    assert len(np.unique(found.scores[:, 1:])) == found.scores[:, 1:].size
    np.testing.assert_array_equal(found.scores.argsort(0), expected.scores.argsort(0))


@pytest.mark.parametrize(("kernel", "rectified"), [(1, False), (3, False), (3, True)])
def test_int8_keeps_faint_channels_beside_a_huge_one(kernel, rectified):
    """One step for all channels would round the faint ones to nothing, though they matter as much."""
    random = np.random.default_rng(0)
    sizes = np.array([100, *np.ones(15)])

    def convolution(maps, weights):
        padding = [weights.shape[2] // 2] * 2
        return ops.convolution(maps, weights.astype(np.float32), [1, 1], padding, padding, [1, 1])

    images = ops.parameter([1, 16, 16, 4], ov.Type.f32)
    first = random.normal(size=(16, 4, 1, 1)) * sizes[:, None, None, None]
    maps = convolution(ops.transpose(images, [0, 3, 1, 2]), first)
    second = random.normal(size=(16, 16, kernel, kernel)) / sizes[:, None, None]
    trunk = ov.Model([convolution(ops.relu(maps) if rectified else maps, second)], [images])
    examples = random.random((9, 16, 16, 4), np.float32)
    (layer,) = int8.round_layers(trunk, list(examples[1:]))  # the first stays in floats
    rounded, exact = (compiled(form)([examples[:1]])[0] for form in (int8.with_int8(trunk, [layer], [0]), trunk))
    assert 0 < np.std(rounded - exact) < 0.1 * exact.std()
    assert abs(np.mean(rounded - exact)) < 0.01 * exact.std()


@pytest.mark.parametrize("conv_mlp", [False, True])
def test_a_convnext_without_transposes_gives_the_same(conv_mlp):
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = ConvNeXt(depths=(1, 1, 1, 1), dims=(8, 8, 16, 16), conv_mlp=conv_mlp).eval()
        for parameter in network.parameters():
            parameter.normal_(std=0.5)
        images = torch.rand(2, 3, 64, 32)
        expected = network.forward_features(images)
        drop_transposes(network)
        assert not any(isinstance(layer, torch.nn.Linear) for layer in network.stages.modules())
        torch.testing.assert_close(network.forward_features(images), expected, atol=1e-4, rtol=1e-4)
