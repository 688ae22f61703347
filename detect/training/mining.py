"""Hard-negative mining: once, early on, find the training negatives that fool the detector, and where."""

import numpy as np
from torch import nn

from data_tools.tables import CORNERS
from detect.inference.scoring import CachedImages
from detect.inference.torch_engine import TorchEngine
from detect.training.cluster import Cluster
from detect.training.validation import score_together

_HARDEST = 1 / 5  # of the negatives looked at
_FEWEST = 200  # below this, the hardest would be a handful of images, learnt by heart


def mine(
    network: nn.Module, source: CachedImages, negatives: np.ndarray, most: int, cluster: Cluster, precision: str
) -> list[tuple[int, float, float]]:
    """The row of each hard negative, and the centre on the canvas of its most confident box."""
    rows = np.sort(np.random.default_rng(0).permutation(negatives)[:most])
    if len(rows) < _FEWEST:
        return []
    found = score_together(TorchEngine({"detector": network}, precision), source, rows, cluster)
    assert found.boxes is not None
    worst = found.boxes.sort_values("score", ascending=False, kind="stable").drop_duplicates("image_id")
    worst = worst.head(round(len(rows) * _HARDEST))
    row_of = dict(zip(found.images["image_id"], rows.tolist(), strict=True))
    hard = []
    for image_id, box in zip(worst["image_id"], worst[CORNERS].to_numpy(), strict=True):
        x1, y1, x2, y2 = source.placement(row_of[image_id]).to_canvas(box).tolist()
        hard.append((row_of[image_id], (x1 + x2) / 2, (y1 + y2) / 2))
    return hard
