"""Running networks with torch."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from detect.models.backbone import Backbone
from detect.models.devices import autocast, explain_out_of_memory, has_apple_gpu, probe, reserve_heap
from detect.models.factory import load_trained
from detect.models.layers import to_input
from detect.models.outputs import Outputs
from detect.run import Run

_PIXELS_A_BATCH = {"cuda": 2**23, "cpu": 2**20}  # a CPU is fastest while a batch stays in its cache
_MOST_IMAGES = 64


class TorchEngine:
    def __init__(self, networks: Mapping[str, nn.Module], precision: str) -> None:
        self.networks = networks
        self.precision = precision
        self._heap: torch.Tensor | None = None
        self.device = next(next(iter(networks.values())).parameters()).device
        self.shares_cores = self.device.type != "cpu"

    @classmethod
    def load(
        cls,
        run: Run,
        models: Sequence[str] = (),
        fold: int | None = None,
        precision: str | None = None,
        device: str | None = None,
    ) -> TorchEngine:
        machine = probe(device)
        networks = {name: load_trained(run, name, fold) for name in models or run.description.models}
        precision = precision or (run.description.plan.precision if machine.bf16 else "fp32")
        for network in networks.values():
            _fold_batch_norms(network)
            network.to(machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            for name, layer in network.named_modules():
                if precision == "bf16" and ".backbone." in name and type(layer) in (nn.Conv2d, nn.Linear):
                    layer.bfloat16()  # once, where autocast would do it for every batch
        engine = cls(networks, precision)
        engine._heap = reserve_heap()
        if device is None and has_apple_gpu():
            engine.lend_backbones(torch.device("mps"))
        return engine

    def lend_backbones(self, device: torch.device) -> None:
        """To a device that has no float64, such as Apple's GPU. The heads stay where they are."""
        for network in self.networks.values():
            for member in network.get_submodule("members").children():
                if isinstance(backbone := getattr(member, "backbone", None), Backbone):
                    member.backbone = _Lent(backbone, device)

    def batch_size(self, canvas: tuple[int, int]) -> int:
        return max(1, min(_MOST_IMAGES, _PIXELS_A_BATCH[self.device.type] // math.prod(canvas)))

    def __call__(self, pixels: np.ndarray) -> Outputs:
        with (
            explain_out_of_memory("Close other programs, or use a model of a smaller --size."),
            torch.no_grad(),
            autocast(self.device.type, self.precision),
        ):
            images = to_input(torch.from_numpy(pixels).to(self.device))
            found = {name: network(images) for name, network in self.networks.items()}
            return {name: output._make(part.cpu().numpy() for part in output) for name, output in found.items()}


class _Lent(nn.Module):
    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        super().__init__()
        self.backbone = backbone.to(device, torch.float32)
        self.device = device

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        return [maps.to(images.device) for maps in self.backbone(images.to(self.device))]


def _fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution before it, in the blocks known to run them in that order."""
    for block in list(network.modules()):
        for first, second in _consecutive_layers(block):
            convolution = getattr(block, first, None)
            norm = getattr(block, second, None)
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(block, first, fuse_conv_bn_eval(convolution, norm))
                setattr(block, second, nn.Identity())


def _consecutive_layers(block: nn.Module) -> list[tuple[str, str]]:
    if isinstance(block, nn.Sequential):
        return [(str(number), str(number + 1)) for number in range(len(block) - 1)]
    is_resnet_block = type(block).__module__ == "timm.models.resnet"
    is_resnet_stem = hasattr(block, "layer1") and hasattr(block, "maxpool")
    if is_resnet_block or is_resnet_stem:
        return [(f"conv{number}", f"bn{number}") for number in (1, 2, 3)]
    return []
