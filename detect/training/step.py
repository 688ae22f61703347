"""One optimisation step: run plainly, or replayed as a CUDA graph."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from detect.models.devices import autocast
from detect.models.layers import to_input
from detect.models.network import Network, Targets

TOTAL_LOSS = "loss"  # the name of the sum among the terms, as Lightning's callbacks expect it
_MOST_HEAD_FACTOR = 5  # times the backbone's rate
_WARM_UP = 0.05  # of the budget
_FIRST_RATE = 0.02  # of the peak
_LAST_RATE = 0.01
_STEPS_BEFORE_CAPTURE = 3


def make_optimizer(network: nn.Module, rate: float, head_rate: float, weight_decay: float) -> torch.optim.Optimizer:
    """New layers may learn faster than a gently tuned backbone. Biases and norms do not decay."""
    device = next(network.parameters()).device
    head_factor = min(max(1, head_rate / rate), _MOST_HEAD_FACTOR)
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            peak = rate if name.startswith("backbone.") else rate * head_factor
            decay = weight_decay if parameter.ndim > 1 else 0
            groups.setdefault((peak, decay), []).append(parameter)
    # The rate is a tensor, so that a captured graph sees it change.
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak": peak, "lr": torch.tensor(peak, device=device), "weight_decay": decay}
            for (peak, decay), parameters in groups.items()
        ],
        fused=True,
        capturable=device.type == "cuda",
    )


def rate_factor(spent: float) -> float:
    """Linear warm-up, then cosine decay, over the share of the budget that is spent."""
    warm_up = min(1, _FIRST_RATE + spent / _WARM_UP)
    return warm_up * (_LAST_RATE + (1 - _LAST_RATE) * (1 + math.cos(math.pi * min(spent, 1))) / 2)


def set_rate(optimizer: torch.optim.Optimizer, factor: float) -> None:
    for group in optimizer.param_groups:
        group["lr"].fill_(group["peak"] * factor)


class Step:
    """Calling it trains on one batch and returns the loss and its terms, without waiting for the device."""

    def __init__(
        self, network: Network, optimizer: torch.optim.Optimizer, precision: str, backward: Callable[[Tensor], None]
    ) -> None:
        self.network = network
        self.optimizer = optimizer
        self.precision = precision
        self.backward = backward

    def __call__(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        self.optimizer.zero_grad()
        with autocast(pixels.device.type, self.precision):
            terms = self.network.losses(to_input(pixels), targets)
            loss = torch.stack(list(terms.values())).sum()
        self.backward(loss)
        self.optimizer.step()
        return {name: value.detach() for name, value in ({TOTAL_LOSS: loss} | terms).items()}


class GraphedStep:
    """The same step as one launch. The first few run plainly, so that cuDNN and AdamW have set up."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []

    def __call__(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        self.calls += 1
        if self.calls <= _STEPS_BEFORE_CAPTURE:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                losses = self.step(pixels, targets)
            torch.cuda.synchronize()
            return losses
        if not self.inputs:
            self.inputs = [tensor.clone() for tensor in (pixels, *targets)]
            held_pixels, *held_targets = self.inputs
            self.step.optimizer.zero_grad()
            # The loader's thread pins memory meanwhile, which must not count as part of the capture.
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.losses = self.step(held_pixels, Targets(*held_targets))
        for held, tensor in zip(self.inputs, (pixels, *targets), strict=True):
            held.copy_(tensor, non_blocking=True)
        self.graph.replay()
        return {name: value.clone() for name, value in self.losses.items()}  # the next replay overwrites them
