"""Scoring a network on validation images while it trains."""

import numpy as np
import pandas as pd
from torch import nn

from detect.evaluation.boxes import BoxMatches
from detect.evaluation.ranking import Ranking
from detect.evaluation.resampling import Resamples
from detect.evaluation.tables import Predictions
from detect.inference.scoring import CachedImages, score_rows
from detect.inference.torch_engine import TorchEngine
from data_tools.task import column
from detect.training.cluster import Cluster

_ENOUGH_IMAGES, _ENOUGH_POSITIVES = 3000, 300


def monitored_rows(images: pd.DataFrame) -> np.ndarray:
    """The labelled images or, of very many, a fixed random sample, which keeps their prevalence."""
    images = images[images["status"] != "unknown"]
    prevalence = max((images["status"] != "negative").mean(), 1e-9)
    count = min(len(images), max(_ENOUGH_IMAGES, int(_ENOUGH_POSITIVES / prevalence)))
    return np.sort(images.sample(count, random_state=0).index.to_numpy())


def score_together(engine: TorchEngine, source: CachedImages, rows: np.ndarray, cluster: Cluster) -> Predictions:
    """Ranks score disjoint parts, with no padding, so each image counts once."""
    part = np.array_split(rows, cluster.size)[cluster.rank]
    return Predictions.join(cluster.gather(score_rows(engine, source, part)))


def validate(
    model: str, network: nn.Module, source: CachedImages, rows: np.ndarray, cluster: Cluster, precision: str, monitor: str
) -> tuple[float, dict[str, float]]:
    """The score that picks the best checkpoint, and the metrics for history.csv."""
    dataset, task = source.dataset, source.dataset.task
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
    surprise = -np.log(np.where(truth == 1, scores, 1 - scores).clip(1e-7))
    if task.softmax:
        classes = slice(-len(task.classes), None)
        loss = float(surprise[:, classes][truth[:, classes] == 1].mean())
    else:
        loss = float(surprise[known].mean())
    metrics = {"val_loss": loss, "val_auroc": auroc}
    if model == "detector":
        precisions = BoxMatches(images, dataset.boxes, predictions.boxes, task.findings).average_precisions(once)
        metrics = {"val_auroc": auroc, "val_ap50": float(precisions["ap50"][0]), "val_ap": float(precisions["ap"][0])}
        # AP alone is noisy on a few dozen patients, and AP50 alone soon saturates.
        return (metrics["val_ap50"] + metrics["val_ap"]) / 2, metrics
    return (-loss if monitor == "loss" or np.isnan(auroc) else auroc), metrics
