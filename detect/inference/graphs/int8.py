"""A trunk's convolutions and dense layers in int8, with everything between them left in floats.

Each input channel has a step of its own, which the weights absorb (SmoothQuant, Xiao et al. 2023), so a few
large channels cost the others no precision. The mean error that rounding the weights leaves is taken out of the bias.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_tools.pixels.preprocessing import to_unit
from detect.inference.graphs.runtime import Model, compiled, has_bf16, ops, ov

_LEVELS = 256
_HIGHEST_WEIGHT = 63  # 7 bits. With 8, sums overflow on a CPU without VNNI, and scores would depend on the CPU
_TINY = 1e-8
_LEAST_SHARE = 0.02  # of the widest channel's range. One that was silent on the examples may not be on other images


@dataclass(frozen=True)
class Inputs:
    """What each channel of a layer's input held on the examples."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Rounded:
    """One layer in int8. Its input becomes `round(input / step) + zero`, which lies from `lowest` up."""

    step: np.ndarray  # for each input channel
    zero: np.ndarray
    lowest: int
    weights: np.ndarray  # `[outputs, inputs, kernel]`, int8
    scale: np.ndarray  # for each output channel
    bias: np.ndarray
    noise: float  # the share of its output's variance that rounding is expected to add


def round_layers(trunk: Model, examples: Sequence[np.ndarray]) -> list[Rounded]:
    """Every layer that can be int8, from `[H, W, C]` pixels."""
    seen = _observe(trunk, examples)
    return [_rounded(layer, inputs) for layer, inputs in zip(_layers(trunk), seen, strict=True)]


def with_int8(trunk: Model, rounded: list[Rounded], chosen: Collection[int]) -> Model:
    """A copy, in which the layers of these numbers are int8."""
    trunk = trunk.clone()
    for number, layer in enumerate(_layers(trunk)):
        if number in chosen:
            _replace(layer, rounded[number])
    trunk.validate_nodes_and_infer_types()
    return trunk


def _layers(trunk: Model) -> list[Any]:
    """Not the first, which sees pixels of more than 8 bits, nor those with a pooled input or with one output."""
    layers = []
    past_first: set[str] = set()
    for node in trunk.get_ordered_ops():
        is_later = any(source.get_node().get_name() in past_first for source in node.input_values())
        is_layer = _is_convolution(node) or node.get_type_name() == "MatMul" and node.get_attributes()["transpose_b"]
        if is_later or is_layer:
            past_first.add(node.get_name())
        if is_layer and is_later and node.input_value(1).get_node().get_type_name() == "Constant":
            shape = list(node.input_value(0).shape)
            is_pooled = np.prod(shape) == trunk.input().shape[0] * shape[_channel_axis(node)]
            if not is_pooled and node.input_value(1).shape[0] > 1:
                layers.append(node)
    return layers


def _is_convolution(layer: Any) -> bool:
    return layer.get_type_name() == "Convolution"


def _channel_axis(layer: Any) -> int:
    return 1 if _is_convolution(layer) else len(layer.input_value(0).shape) - 1


def _observe(trunk: Model, examples: Sequence[np.ndarray]) -> list[Inputs]:
    trunk = trunk.clone()
    summaries = []
    for layer in _layers(trunk):
        values = layer.input_value(0)
        axes = [axis for axis in range(len(values.shape)) if axis != _channel_axis(layer)]
        extremes = [ops.reduce_min(values, axes), ops.reduce_max(values, axes)]
        summaries += [*extremes, ops.reduce_mean(values, axes), ops.reduce_mean(ops.multiply(values, values), axes)]
    if not summaries:
        return []
    request = compiled(ov.Model(summaries, trunk.get_parameters()), has_bf16()).create_infer_request()
    shape = tuple(trunk.input().shape)
    batches = (examples[start : start + shape[0]] for start in range(0, len(examples), shape[0]))
    # `resize` fills a last, short batch by repeating it.
    by_batch = [request.infer([np.resize(to_unit(np.stack(batch)), shape)]).to_tuple() for batch in batches]
    found = [np.array(summary, float) for summary in zip(*by_batch, strict=True)]
    return [
        Inputs(low.min(0), high.max(0), mean.mean(0), (square.mean(0) - mean.mean(0) ** 2).clip(0))
        for low, high, mean, square in zip(found[::4], found[1::4], found[2::4], found[3::4], strict=True)
    ]


def _rounded(layer: Any, inputs: Inputs) -> Rounded:
    stored = layer.input_value(1).get_node().data
    weights = stored.reshape(*stored.shape[:2], -1).astype(float)
    low = np.minimum(inputs.low, 0)
    high = np.maximum(inputs.high, 0)
    # Padding is with zeros, so there the input cannot be shifted.
    is_padded = _is_convolution(layer) and any(layer.get_pads_begin() + layer.get_pads_end())
    is_signed = is_padded and low.any()
    if is_signed:
        high = np.maximum(high, -low)
        low = -high
    step = _steps(high - low, weights)
    zero = np.zeros_like(step) if is_padded else np.ceil(-low / step)

    absorbed = weights * step[:, None]
    scale = np.abs(absorbed).max((1, 2)).clip(_TINY**2) / _HIGHEST_WEIGHT
    whole = np.round(absorbed / scale[:, None, None])
    used = whole * scale[:, None, None] / step[:, None]
    error = weights - used
    noise = (error**2).sum(2) @ inputs.variance + (weights**2).sum(2) @ (step**2 / 12)
    signal = (weights**2).sum(2) @ inputs.variance
    return Rounded(
        step=step,
        zero=zero,
        lowest=-_LEVELS // 2 if is_signed else 0,
        weights=whole.astype(np.int8),
        scale=scale,
        bias=error.sum(2) @ inputs.mean - used.sum(2) @ (zero * step),
        noise=float(noise.sum() / max(signal.sum(), _TINY)),
    )


def _steps(spans: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Halfway, in logarithms, between the steps that suit the inputs and those that suit the weights."""
    spans = spans.clip(max(_LEAST_SHARE * np.median(spans), _TINY))
    sizes = np.abs(weights).max(2)
    columns = (sizes / sizes.max(1, keepdims=True).clip(_TINY)).max(0).clip(_LEAST_SHARE)
    balance = np.sqrt(spans / columns)
    return balance * (spans / balance).max() / (_LEVELS - 2)  # one level is lost in making zero exact


def _replace(layer: Any, rounded: Rounded) -> None:
    """In the pattern that OpenVINO runs as integers."""
    values = layer.input_value(0)
    shape = list(layer.input_value(1).shape)

    def by_channel(array: np.ndarray) -> np.ndarray:
        sides = [-1 if axis == _channel_axis(layer) else 1 for axis in range(len(values.shape))]
        return array.astype(np.float32).reshape(sides)

    low = (rounded.lowest - rounded.zero) * rounded.step
    high = low + (_LEVELS - 1) * rounded.step
    ends = np.float32(rounded.lowest), np.float32(rounded.lowest + _LEVELS - 1)
    levels = ops.fake_quantize(values, by_channel(low), by_channel(high), *ends, _LEVELS)
    scale = rounded.scale.astype(np.float32).reshape(-1, *[1] * (len(shape) - 1))
    weights = ops.multiply(ops.convert(ops.constant(rounded.weights.reshape(shape)), ov.Type.f32), scale)
    layer.input(0).replace_source_output(levels.output(0))
    layer.input(1).replace_source_output(weights.output(0))
    readers = layer.output(0).get_target_inputs()
    shifted = ops.add(layer, by_channel(rounded.bias))
    for reader in readers:
        reader.replace_source_output(shifted.output(0))
