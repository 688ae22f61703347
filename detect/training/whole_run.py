"""Training every network of a run, then fitting its operating points on validation."""

from functools import partial

import numpy as np

from data_tools.dataset.folder import Dataset
from data_tools.dataset.seen import SEEN_FILES, write_seen
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.evaluation.tables import Predictions
from detect.inference.scoring import CachedImages
from detect.inference.torch_engine import TorchEngine
from detect.machine import Machine
from detect.run import Run
from detect.training.checkpoint import progress_of, write_history
from detect.training.cluster import Cluster
from detect.training.fit import Observers, fit
from detect.training.job import Job
from detect.training.parts import assign_folds, make_parts
from detect.training.validation import score_together


def train_run(
    run: Run, dataset: Dataset, *, weights: str, machine: Machine, cluster: Cluster, observers: Observers
) -> Run:
    description = run.description
    fold_of_rows = assign_folds(dataset, description.config)
    parts = make_parts(dataset, fold_of_rows)
    needed = np.concatenate([rows for part in parts for rows in (part.train, part.val)])
    open_images = partial(CachedImages, dataset, description.preprocessing, description.plan.slices, needed)

    def fill_cache() -> None:
        open_images()

    cluster.first(fill_cache)
    source = open_images()
    for model in description.models:
        for member, part in zip(description.members(model), parts, strict=True):
            job = Job(
                run=run,
                model=model,
                member=member,
                source=source,
                labelled_rows=part.train,
                val_rows=part.val,
                machine=machine,
                cluster=cluster,
            )
            fit(job, weights, observers)
            cluster.first(partial(run.checkpoint(member).unlink, missing_ok=True))

    held_out = []
    for fold, part in enumerate(parts):
        engine = TorchEngine.load(run, fold=fold, device=machine.device)
        held_out.append(score_together(engine, source, part.val, description.task, cluster))
    return cluster.first(partial(_finish, run, dataset, Predictions.join(held_out), fold_of_rows))


def _finish(run: Run, dataset: Dataset, held_out: Predictions, fold_of_rows: np.ndarray | None) -> Run:
    description = run.description
    evidence = Evidence.gather(dataset, held_out, description.task)
    run.claim(run.evidence_file, *(run.path / name for name in SEEN_FILES))
    evidence.save(run.evidence_file)
    write_seen(run.path, dataset, dataset.rows("train", "val"))
    write_history(run)
    if fold_of_rows is not None:
        run.save_folds(fold_of_rows)
    # A report's methods are written from the plan, so it tells what was done.
    mined = any(progress_of(run, member).hard for member in description.members("detector"))
    finished = run.with_description(
        plan=description.plan.model_copy(update={"hard_negatives": mined}),
        operating=OperatingPoints.fit(evidence, description.task, description.config.threshold),
    )
    finished.save()
    return finished
