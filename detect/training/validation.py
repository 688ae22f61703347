"""Scoring a network on validation images while it trains."""

from itertools import islice

import numpy as np
import pandas as pd
import torch
from pytorch_lightning.utilities import move_data_to_device

from data_tools.task import ANY, column
from detect.evaluation.boxes import BoxMatches
from detect.evaluation.ranking import Ranking
from detect.evaluation.resampling import Resamples
from detect.evaluation.tables import Predictions
from detect.inference.scoring import CachedImages, score_rows
from detect.inference.torch_engine import TorchEngine
from detect.models.devices import autocast
from detect.models.factory import Network
from detect.models.layers import to_input
from detect.run import Description
from detect.training.cluster import Cluster
from detect.training.loading import Samples, collate, fully_boxed
from detect.training.sampling import Batches, make_pools

_ENOUGH_IMAGES, _ENOUGH_POSITIVES, _FEWEST_POSITIVES = 3000, 300, 10
_LOSS_IMAGES = 64


def monitored_rows(images: pd.DataFrame, affordable: int | None) -> np.ndarray:
    """The labelled images or, if there are too many, a fixed random sample, which keeps their prevalence."""
    images = images[images["status"] != "unknown"].sample(frac=1, random_state=0)
    positives = images["status"].isin(["boxed"] if (images["status"] == "boxed").any() else ["positive"]).cumsum()
    fewest, enough = (int(positives.searchsorted(count)) + 1 for count in (_FEWEST_POSITIVES, _ENOUGH_POSITIVES))
    count = max(_ENOUGH_IMAGES, enough)
    return np.sort(images.index[: max(fewest, min(count, affordable or count))].to_numpy())


def score_together(engine: TorchEngine, source: CachedImages, rows: np.ndarray, cluster: Cluster) -> Predictions:
    """Ranks score disjoint parts, with no padding, so each image counts once."""
    part = np.array_split(rows, cluster.size)[cluster.rank]
    return Predictions.join(cluster.gather(score_rows(engine, source, part)))


def _detector_loss(
    network: Network, source: CachedImages, description: Description, rows: np.ndarray, precision: str
) -> float:
    """The training loss on a few unaugmented batches, balanced as in training so that the two compare."""
    config, plan, dataset = description.config, description.plan, source.dataset
    rows = rows[fully_boxed(dataset)[rows]]
    steps = max(1, min(_LOSS_IMAGES, len(rows) // 4) // plan.batch_size)
    batches = Batches(make_pools(dataset.images.iloc[rows], dataset.task, config, True), steps, plan.batch_size, 0)
    samples, device, losses = (
        Samples(source, description, rows, plan.crop, augment=False),
        next(network.parameters()).device,
        [],
    )
    for batch in islice(batches, steps):
        pixels, targets = move_data_to_device(collate([samples[draw] for draw in batch]), device)
        with torch.no_grad(), autocast(device.type, precision):
            losses.append(sum(map(float, network.losses(to_input(pixels), targets).values())))
    return float(np.mean(losses))


def validate(
    model: str,
    network: Network,
    source: CachedImages,
    description: Description,
    rows: np.ndarray,
    cluster: Cluster,
    precision: str,
    affordable: int | None,
) -> tuple[float, dict[str, float]]:
    """The score that picks the best checkpoint, and the metrics for history.csv."""
    dataset, task = source.dataset, source.dataset.task
    rows = monitored_rows(dataset.images.iloc[rows], affordable)
    predictions = score_together(TorchEngine({model: network}, precision), source, rows, cluster)
    images = dataset.images.iloc[rows].reset_index(drop=True)
    truth = task.truth(images).to_numpy()
    scores = predictions.images[[column(model, "score", target) for target in task.targets]].to_numpy(float)
    once, known = Resamples.none(len(images)), ~np.isnan(truth)

    aurocs = [
        once.map(Ranking(scores[rows, t], truth[rows, t] == 1, once.units[rows], once.count).auroc)[0]
        for t, rows in enumerate(known.T)
    ]
    auroc = float(pd.Series(aurocs).mean())
    if model == "detector":
        assert predictions.boxes is not None
        found = BoxMatches(images, dataset.boxes, predictions.boxes, task.findings).average_precisions(once)
        loss = cluster.agree(_detector_loss(network, source, description, rows, precision))
        boxes = {"val_ap50": float(found["ap50"][0]), "val_ap": float(found["ap"][0])}
        # AP alone is noisy on a few dozen patients, and AP50 alone soon saturates.
        accuracy = float(np.mean(list(boxes.values())))
    else:
        surprise = -np.log(np.where(truth == 1, scores, 1 - scores).clip(1e-7))
        counted = (truth == 1) & (np.array(task.targets) != ANY) if task.softmax else known
        loss, boxes, accuracy = float(surprise[counted].mean()), {}, auroc
    by_loss = description.config.monitor == "loss" or np.isnan(accuracy)
    return -loss if by_loss else accuracy, {"val_loss": loss, "val_auroc": auroc, **boxes}
