"""Training every network of a run, then fitting its operating points on validation."""

from functools import partial

import numpy as np

from data_tools.dataset.folder import Dataset
from data_tools.dataset.format_1 import folds_of_format_1
from data_tools.dataset.seen import SEEN_FILES, Inherited, write_seen
from data_tools.errors import UserError
from data_tools.results import own_files
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.evaluation.tables import Predictions
from detect.inference.engines import load_engine
from detect.inference.scoring import CachedImages, needed_rows, predict_rows
from detect.machine import Machine
from detect.run import RUN, Run
from detect.run.familiarity import FAMILIAR_FILE, learn_familiar
from detect.run.folder import FOLDS_FILE
from detect.training.checkpoint import progress_of, write_history
from detect.training.cluster import Cluster
from detect.training.fit import Observers, Start, fit
from detect.training.graphs import with_graphs
from detect.training.job import Job
from detect.training.parent import Parent
from detect.training.parts import assign_folds, make_parts
from detect.training.validation import score_together


def train_run(
    run: Run, dataset: Dataset, *, start: Start, machine: Machine, cluster: Cluster, observers: Observers
) -> Run:
    description = run.description
    parts = make_parts(dataset, cluster.first(partial(_folds, run, dataset)), description.plan)
    val_rows = dataset.rows("val")

    def cached(rows: np.ndarray) -> CachedImages:
        open_images = partial(CachedImages, dataset, description.preprocessing, description.plan.slices, rows)

        def fill_cache() -> None:
            open_images()

        cluster.first(fill_cache)
        return open_images()

    source = cached(np.concatenate([part.needed for part in parts]))
    for model in description.models:
        for member, part in zip(description.members(model), parts, strict=True):
            job = Job(
                run=run,
                model=model,
                member=member,
                source=source,
                part=part,
                machine=machine,
                cluster=cluster,
            )
            fit(job, start, observers)
            cluster.first(partial(run.checkpoint(member).unlink, missing_ok=True))

    run = cluster.first(partial(with_graphs, run, source, parts[0]))

    def scored(rows: np.ndarray, fold: int | None = None) -> Predictions:
        engine = load_engine(run, fold=fold, device=description.config.device)
        cached(needed_rows(dataset, description, rows))
        return score_together(partial(predict_rows, engine, dataset, description), rows, cluster)

    # Thresholds are set on the model that predicts: an average of folds scores differently from each of them.
    trained_on_val = any(np.isin(val_rows, part.train).any() for part in parts)  # as stored folds may have
    if len(val_rows) and not trained_on_val:
        held_out = scored(val_rows)
    else:
        held_out = Predictions.join([scored(part.val, fold) for fold, part in enumerate(parts)])
    return cluster.first(partial(_finish, run, dataset, held_out, start.parent))


def _folds(run: Run, dataset: Dataset) -> np.ndarray | None:
    """Drawn once. Others, drawn on resuming, would validate a network on images that it has trained on."""
    config = run.description.config
    if config.folds and FOLDS_FILE in own_files(run.path, RUN):
        return run.fold_of_rows()
    if config.folds and run.description.format == 1:
        run.save_folds(folds_of_format_1(dataset, config.folds, config.split_seed))
        return run.fold_of_rows()
    fold_of_rows = assign_folds(dataset, config)
    if fold_of_rows is not None:
        members = [member for model in run.description.models for member in run.description.members(model)]
        if any(progress_of(run, member).step for member in members):
            raise UserError(f"{run.path} has no {FOLDS_FILE}, so its folds are not known. Train with --overwrite.")
        run.save_folds(fold_of_rows)
    return fold_of_rows


def _finish(run: Run, dataset: Dataset, held_out: Predictions, parent: Parent | None) -> Run:
    description = run.description
    evidence = Evidence.gather(dataset, held_out, description.task)
    run.claim(run.evidence_file, run.path / FAMILIAR_FILE, *(run.path / name for name in SEEN_FILES))
    evidence.save(run.evidence_file)
    learn_familiar(dataset, description.preprocessing).save(run.path)
    inherited = Inherited(parent.run.path, parent.validated()) if parent else None
    write_seen(run.path, dataset, dataset.rows("train", "val"), inherited)
    write_history(run)
    # A report's methods are written from the plan, so it tells what was done.
    mined = any(progress_of(run, member).hard for member in description.members("detector"))
    finished = run.with_description(
        plan=description.plan.model_copy(update={"hard_negatives": mined}),
        operating=OperatingPoints.fit(evidence, description.task, description.config.threshold),
    )
    finished.save()
    return finished
