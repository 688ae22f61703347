"""One optimisation step: run plainly, or replayed as a CUDA graph."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from detect.models.devices import autocast
from detect.models.factory import Network
from detect.models.faster_rcnn.model import FasterRCNN
from detect.models.layers import to_input
from detect.models.structures import Targets

_HEAD_RATE, _MOST_FACTOR = (1e-3, 5)  # the compact detector's new layers learn faster than a gently tuned backbone
_WARM_UP = 0.05  # of the budget
_STEPS_BEFORE_CAPTURE = 3


def make_optimizer(network: Network, rate: float, weight_decay: float) -> torch.optim.Optimizer:
    device = next(network.parameters()).device
    head_factor = min(max(1, _HEAD_RATE / rate), _MOST_FACTOR) if isinstance(network, FasterRCNN) else 1
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            peak = rate * head_factor if not name.startswith("backbone.") else rate
            groups.setdefault((peak, weight_decay if parameter.ndim > 1 else 0), []).append(parameter)
    # The rate is a tensor, so that a captured graph sees it change.
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak": peak, "lr": torch.tensor(peak, device=device), "weight_decay": decay}
            for (peak, decay), parameters in groups.items()
        ],
        fused=True,
        capturable=device.type == "cuda",
    )


def set_rate(optimizer: torch.optim.Optimizer, progress: float) -> None:
    """Linear warm-up, then cosine decay, over the share of the budget that is spent."""
    factor = min(1, 0.02 + progress / _WARM_UP) * (0.01 + 0.99 * (1 + math.cos(math.pi * min(progress, 1))) / 2)
    for group in optimizer.param_groups:
        group["lr"].fill_(group["peak"] * factor)


class Step:
    """Calling it trains on one batch and returns the loss, without waiting for the device."""

    def __init__(
        self,
        network: Network,
        optimizer: torch.optim.Optimizer,
        precision: str,
        backward: Callable[[Tensor], None] = Tensor.backward,
    ) -> None:
        self.network, self.optimizer, self.precision, self.backward = network, optimizer, precision, backward

    def __call__(self, pixels: Tensor, targets: Targets) -> Tensor:
        self.optimizer.zero_grad()
        with autocast(pixels.device.type, self.precision):
            loss = torch.stack(list(self.network.losses(to_input(pixels), targets).values())).sum()
        self.backward(loss)
        self.optimizer.step()
        return loss.detach()


class GraphedStep:
    """The same step as one launch. The first few run plainly, so that cuDNN and AdamW have set up."""

    def __init__(self, step: Step) -> None:
        self.step, self.calls = step, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []

    def __call__(self, pixels: Tensor, targets: Targets) -> Tensor:
        self.calls += 1
        if self.calls <= _STEPS_BEFORE_CAPTURE:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                loss = self.step(pixels, targets)
            torch.cuda.synchronize()
            return loss
        if not self.inputs:
            self.inputs = [tensor.clone() for tensor in (pixels, *targets)]
            self.step.optimizer.zero_grad()
            # The loader's thread pins memory meanwhile, which must not count as part of the capture.
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.loss = self.step(self.inputs[0], Targets(*self.inputs[1:]))
        for held, tensor in zip(self.inputs, (pixels, *targets), strict=True):
            held.copy_(tensor, non_blocking=True)
        self.graph.replay()
        return self.loss
