"""What the benchmark scripts share."""

import platform
import time

import pandas as pd
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from detect.models.devices import probe


def timed(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def torchvision_detector(size):
    """As its documentation builds it, with ResNet-18 and its resize set to the image size."""
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    return FasterRCNN(backbone, num_classes=2, min_size=size, max_size=size)


def show_rates(rates, unit="images/s"):
    """Each rate, and the first one as a multiple of it."""
    table = pd.DataFrame({unit: rates})
    table["first / this"] = table[unit].iloc[0] / table[unit]
    print(f"\n{probe().name}, Python {platform.python_version()}, torch {torch.__version__}")
    print(table.round(2).to_string())
