"""Scoring a network on validation images while it trains."""

from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import torch
from pytorch_lightning.utilities import move_data_to_device

from data_tools.dataset.folder import Dataset
from data_tools.status import has_finding
from data_tools.task import ANY, Task, column
from detect.evaluation.boxes import BoxMatches
from detect.evaluation.ranking import Ranking
from detect.evaluation.resampling import Resamples
from detect.evaluation.tables import Predictions, pool_by_patient
from detect.inference.scoring import score_rows
from detect.inference.torch_engine import TorchEngine
from detect.models.devices import autocast
from detect.models.layers import to_input
from detect.models.network import Network
from detect.models.specification import ROLES
from detect.training.cluster import Cluster
from detect.training.job import Job
from detect.training.loading import Samples, collate, fully_boxed
from detect.training.parts import monitored_rows
from detect.training.sampling import Batches, make_pools

_LOSS_IMAGES = 64  # for a detector's loss, which takes a pass of its own
_LOSS_SHARE = 4  # and one image in this many at most
_LEAST_LIKELIHOOD = 1e-7  # so that one confident mistake does not make the loss infinite


def score_together(score: Callable[[np.ndarray], Predictions], rows: np.ndarray, cluster: Cluster) -> Predictions:
    """Ranks score disjoint parts, with no padding, so each image counts once."""
    return Predictions.join(cluster.gather(score(np.array_split(rows, cluster.size)[cluster.rank])))


def score_network(job: Job, network: Network, rows: np.ndarray) -> Predictions:
    """Each image by itself, with no mirror image and no neighbours, which would take several times as long."""
    engine = TorchEngine({job.model: network}, job.precision)
    return score_together(partial(score_rows, engine, job.source, task=job.run.description.task), rows, job.cluster)


def validate(job: Job, network: Network, affordable: int | None) -> dict[str, float]:
    """The validation metrics of history.csv, on at most about `affordable` images."""
    dataset = job.source.dataset
    task = job.run.description.task
    rows = monitored_rows(dataset, job.part.checked, affordable)
    metrics = accuracy(dataset, rows, score_network(job, network, rows), task, job.model)
    if not job.kind.role.finds_boxes:
        return metrics
    return {"val_loss": job.cluster.agree(_detector_loss(job, network, rows)), **metrics}


def accuracy(dataset: Dataset, rows: np.ndarray, predictions: Predictions, task: Task, model: str) -> dict[str, float]:
    """The metrics that follow from one model's predictions on these rows."""
    images = dataset.images.iloc[rows].reset_index(drop=True)
    cases = images
    columns = predictions.scores()
    if not has_finding(images["status"]).any():  # only the patients are labelled
        patient_of_image, groups = pd.factorize(images["group"])
        cases = dataset.patients.set_index("group").loc[groups]
        columns = pool_by_patient(columns, patient_of_image, task)
    truth = task.truth(cases).to_numpy()
    scores = np.column_stack([columns[column(model, "score", target)] for target in task.targets])
    auroc = _mean_auroc(scores, truth)
    if not ROLES[model].finds_boxes:
        return {"val_loss": _cross_entropy(scores, truth, task), "val_auroc": auroc}

    assert predictions.boxes is not None
    true = dataset.boxes[dataset.boxes["class"].isin(task.findings)]
    matches = BoxMatches(images, true, predictions.boxes, task.findings, ignored=dataset.ignored)
    precisions = matches.average_precisions(Resamples.none(len(images)))
    return {
        "val_auroc": auroc,
        "val_ap50": float(precisions["ap50"][0]),
        "val_ap": float(precisions["ap"][0]),
    }


def _mean_auroc(scores: np.ndarray, truth: np.ndarray) -> float:
    """Over the targets that have both positives and negatives. Both tables are `[images, targets]`."""
    once = Resamples.none(len(scores))
    aurocs = []
    for of_target, true in zip(scores.T, truth.T, strict=True):
        known = ~np.isnan(true)
        ranking = Ranking(of_target[known], true[known] == 1, once.units[known], once.count)
        aurocs.append(once.map(ranking.auroc)[0])
    return float(pd.Series(aurocs).mean())


def _cross_entropy(scores: np.ndarray, truth: np.ndarray, task: Task) -> float:
    likelihood = np.where(truth == 1, scores, 1 - scores).clip(_LEAST_LIKELIHOOD)
    true_class = (truth == 1) & (np.array(task.targets) != ANY)
    counted = true_class if task.softmax and true_class.any() else ~np.isnan(truth)
    return float(-np.log(likelihood[counted]).mean())


def _detector_loss(job: Job, network: Network, rows: np.ndarray) -> float:
    """The training loss on a few unaugmented batches, balanced as in training so that the two compare."""
    description = job.run.description
    dataset = job.source.dataset
    complete = rows[fully_boxed(dataset)[rows]]
    rows = complete if len(complete) else rows
    steps = max(1, min(_LOSS_IMAGES, len(rows) // _LOSS_SHARE) // job.batch_size)
    pools = make_pools(dataset.images.iloc[rows], description.task, job.config, prefer_boxed=True)
    samples = Samples(job.source, description, rows, job.crop, augment=False)
    device = next(network.parameters()).device
    losses = []
    for batch in islice(Batches(pools, steps_per_epoch=steps, batch_size=job.batch_size, seed=0), steps):
        pixels, targets = move_data_to_device(collate([samples[draw] for draw in batch]), device)
        with torch.no_grad(), autocast(device.type, job.precision):
            losses.append(sum(map(float, network.losses(to_input(pixels), targets).values())))
    return float(np.mean(losses))
