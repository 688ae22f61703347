"""`detect train`."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from data_tools.console import say
from data_tools.dataset.folder import Dataset
from data_tools.dataset.seen import write_seen
from data_tools.errors import UserError, some
from data_tools.files import write_text
from data_tools.results import locked
from data_tools.settings import DataSettings
from detect.config import Config, ModelName, Overrides, make_config
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.evaluation.tables import Predictions
from detect.inference.scoring import CachedImages
from detect.inference.torch_engine import TorchEngine
from detect.machine import Machine
from detect.models.devices import explain_out_of_memory, probe
from detect.run import Run
from detect.training.begin import assign_folds, begin
from detect.training.cluster import Cluster, join_cluster
from detect.training.fit import checkpoint_of, fit, write_history
from detect.training.validation import score_together

_MAY_CHANGE_ON_RESUME = ("device", "workers", "cuda_graph")


def train(
    dataset: str | Path,
    out: str | Path,
    *,
    only: ModelName | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    size: int | None = None,
    backbone: str | None = None,
    seed: int | None = None,
    folds: int | None = None,
    resume: bool = False,
    config: str | Path | None = None,
    set: Overrides = (),
    overwrite: bool = False,
) -> Run:
    """Train the detector and the direct classifier, then fit their operating points on validation."""
    data, out = Dataset.load(dataset), Path(out)
    earlier = Run.load(out, unfinished=True) if resume and (out / "run.json").exists() else None
    carried = earlier.description.config.given() if earlier else data.settings
    options = {"only": only, "minutes": minutes, "epochs": epochs, "size": size, "backbone": backbone}
    settings = _as_prepared(make_config(carried, config, set, **options, seed=seed, folds=folds), data)

    with join_cluster(settings.device) as cluster, ExitStack() as stack:
        machine = probe(settings.device)
        cluster.first(lambda: stack.enter_context(locked(out)))
        if earlier:
            run = _resumed(earlier, data, settings)
        else:
            run = cluster.first(lambda: begin(data, out, settings, machine, overwrite))
        if run.description.operating is None:
            advice = "Any checkpoint is intact. Train with a smaller --size or --set batch_size=N."
            with explain_out_of_memory(advice):
                run = _train_all(run, data, machine, cluster)
        say(f"{out} is trained. Next: detect compare {out} --out results")
    return run


def _as_prepared(config: Config, dataset: Dataset) -> Config:
    prepared = make_config(dataset.settings)
    late = {
        name: value for name, value in prepared if name in DataSettings.model_fields and value != getattr(config, name)
    }
    if late:
        say(f"These settings act in `detect prepare`, and change nothing now: {some(late, 20)}.")
    return config.model_copy(update=late)


def _resumed(run: Run, dataset: Dataset, config: Config) -> Run:
    stored = run.description.config
    if dataset.fingerprint != run.description.fingerprint:
        raise UserError(f"{dataset.path} has changed since {run.path} was begun. Restore it, or train anew.")
    changed = [name for name, value in config if value != getattr(stored, name) and name not in _MAY_CHANGE_ON_RESUME]
    if changed:
        raise UserError(f"--resume keeps the run's own settings, and these differ: {some(changed)}. Leave them out.")
    return Run(run.path, run.description.model_copy(update={"config": config}))


def _train_all(run: Run, dataset: Dataset, machine: Machine, cluster: Cluster) -> Run:
    description, config = run.description, run.description.config
    known = (dataset.images["status"] != "unknown").to_numpy()
    pool, fold = dataset.rows("train", "val"), assign_folds(dataset, config)
    if fold is None:
        parts = [(dataset.rows("train"), dataset.rows("val"))]
    else:
        parts = [(pool[fold[pool] != number], pool[fold[pool] == number]) for number in range(config.folds or 0)]
    needed = np.concatenate([pool[known[pool]], *(val for _, val in parts)])

    def cached() -> CachedImages:
        return CachedImages(dataset, description.preprocessing, description.plan.slices, needed)

    cluster.first(lambda: cached() and None)
    source = cached()
    for model in description.models:
        for member, (rows, val) in zip(description.members(model), parts, strict=True):
            fit(run, model, member, source, rows[known[rows]], val, machine, cluster)
            cluster.first(lambda: checkpoint_of(run, member).unlink(missing_ok=True))  # noqa: B023

    held_out = []
    for number, (_, val) in enumerate(parts):
        engine = TorchEngine.load(run, fold=number, device=machine.device)
        held_out.append(score_together(engine, source, val, cluster))

    def finish() -> Run:
        evidence = Evidence.gather(dataset, Predictions.join(held_out))
        evidence.save(run.path / "validation.safetensors")
        write_history(run)
        write_seen(run.path, dataset, pool)
        if fold is not None:
            write_text(run.path / "folds.txt", "\n".join(map(str, fold)))
        operating = OperatingPoints.fit(evidence, description.task, config.threshold)
        finished = Run(run.path, description.model_copy(update={"operating": operating}))
        finished.save()
        return finished

    return cluster.first(finish)
