"""timm's ConvNeXts turn each map to channels last and back, which takes a quarter of their time in OpenVINO."""

from typing import Any

import torch
from timm.layers import LayerNorm2d, Mlp
from timm.models.convnext import ConvNeXtBlock
from torch import Tensor, nn
from torch.nn import functional


def drop_transposes(network: nn.Module) -> None:
    """Its layers are replaced by equal ones that work on channels first."""
    for name, layer in list(network.named_modules()):
        if type(layer) is LayerNorm2d and layer.elementwise_affine:
            network.set_submodule(name, _ChannelNorm(layer))
        elif type(layer) is ConvNeXtBlock and not layer.use_conv_mlp:
            _make_convolutional(layer)


def _make_convolutional(block: Any) -> None:
    if type(block.mlp) is Mlp and isinstance(block.norm, nn.LayerNorm):
        block.use_conv_mlp = True
        block.norm = _ChannelNorm(block.norm)
        block.mlp.fc1 = _pointwise(block.mlp.fc1)
        block.mlp.fc2 = _pointwise(block.mlp.fc2)


def _pointwise(dense: Any) -> nn.Conv2d:
    convolution = nn.Conv2d(dense.in_features, dense.out_features, 1, device="meta")  # draws no random numbers
    convolution.weight = nn.Parameter(dense.weight[..., None, None])
    convolution.bias = dense.bias
    return convolution


class _ChannelNorm(nn.Module):
    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.norm = norm
        self.ones = torch.ones(1, len(norm.weight), 1, 1)

    def forward(self, maps: Tensor) -> Tensor:
        (channels,) = self.norm.normalized_shape
        centred = maps - maps.mean(1, keepdim=True)
        squares = functional.conv2d(centred * centred, self.ones)  # quicker than a sum
        scale = (squares + self.norm.eps * channels).pow(-0.5)
        weight = self.norm.weight * channels**0.5
        return centred * scale * weight.view(1, -1, 1, 1) + self.norm.bias.view(1, -1, 1, 1)
