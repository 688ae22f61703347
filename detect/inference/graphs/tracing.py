"""From a trained model to its graph, by following a few images through it."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from detect.inference.graphs.runtime import Model, Parts, ops, ov
from detect.inference.graphs.transposes import drop_transposes
from detect.models.classifiers import Classifier
from detect.models.outputs import Classification
from detect.run import Description

_PIXELS_AT_ONCE = 2**18
_MOST_IMAGES = 4
_TO_CHANNELS_LAST = [0, 2, 3, 1]  # OpenVINO's own order in memory, so that maps pass between parts without a copy
_TO_CHANNELS_FIRST = [0, 3, 1, 2]


class _Tapped(nn.Module):
    """Gives the feature maps at which each view's trunk ends, and then the model's outputs.

    OpenVINO has no float64, so a classifier gives log-odds `[B, views, targets]`, which cannot saturate as scores do.
    """

    def __init__(self, ensemble: Any) -> None:
        super().__init__()
        self.ensemble = ensemble
        self.results = 2 if isinstance(ensemble.members[0], Classifier) else 3  # the outputs after the maps
        self.maps: list[Tensor] = []
        self.log_odds: list[Tensor] = []
        for member in ensemble.members:
            self._tap(member)

    def _tap(self, member: Any) -> None:
        def keep_map(module: nn.Module, inputs: Any, output: Any) -> None:
            self.maps.append(output[-1] if isinstance(output, list) else output)

        def keep_log_odds(module: nn.Module, inputs: Any, logits: Any) -> None:
            self.log_odds.append(member.log_odds(logits).float())

        if isinstance(member, Classifier):
            member.backbone.register_forward_hook(keep_map)
            member.head.register_forward_hook(keep_log_odds)
        else:
            member.neck.register_forward_hook(keep_map)
            member.rpn.tower.register_forward_hook(keep_map)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        self.maps.clear()
        self.log_odds.clear()
        output = self.ensemble(pixels.permute(*_TO_CHANNELS_FIRST))
        if isinstance(output, Classification):
            return *self.maps, torch.stack(self.log_odds, 1), output.heat
        return *self.maps, output.boxes, output.scores.float(), output.classes


def trace(ensemble: nn.Module, description: Description) -> Parts:
    """Of a model with fixed shapes, as `load_trained` gives it. The model is changed, and of no further use."""
    # The converter's parts, since `convert_model` would report to a server if the caller imported OpenVINO first.
    from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder
    from openvino.passes import ConstantFolding, Manager

    drop_transposes(ensemble)
    width, height = description.plan.size
    example = torch.zeros(_images_at_once(description), height, width, description.channels)
    tapped = _Tapped(ensemble)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.export.export(tapped, (example,))
        decoder = TorchFXPythonDecoder.from_exported_program(program, dynamic_shapes=False)
        frontend = ov.frontend.FrontEndManager().load_by_framework("pytorch")
        model = frontend.convert(frontend.load(decoder))
    folding = Manager()
    folding.register_pass(ConstantFolding())
    folding.run_passes(model)
    return Parts(*map(_simplified, _split(model, len(model.outputs) - tapped.results)))


def _images_at_once(description: Description) -> int:
    """A few small images share the cost of fetching each layer's weights, which makes them a fifth faster."""
    return min(_MOST_IMAGES, max(1, _PIXELS_AT_ONCE // math.prod(description.plan.size)))


def _split(model: Model, maps: int) -> tuple[Model, Model]:
    """At the first `maps` outputs."""

    def ends(whole: Model) -> list[Any]:
        return [result.input_value(0) for result in whole.get_results()]

    trunk = ov.Model([ops.transpose(end, _TO_CHANNELS_LAST) for end in ends(model)[:maps]], model.get_parameters())
    rest = model.clone()
    inputs = [ops.parameter(output.shape, ov.Type.f32) for output in trunk.outputs]
    for end, features in zip(ends(rest)[:maps], inputs, strict=True):
        end.replace(ops.transpose(features, _TO_CHANNELS_FIRST).output(0))
    heads = ov.Model(ends(rest)[maps:], inputs)
    return trunk.clone(), heads.clone()


def _simplified(model: Model) -> Model:
    """Batch norms are merged into weights, and the like, now and not each time that the run is loaded."""
    from openvino._offline_transformations import apply_moc_transformations

    apply_moc_transformations(model, cf=True)
    return model
