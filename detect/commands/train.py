"""`detect train`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from data_tools.console import say
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError, some
from data_tools.parallel import one_opencv_thread
from data_tools.results import locked
from data_tools.settings import DataSettings
from detect.config import Config, LoggerName, ModelName, Overrides, make_config
from detect.machine import Machine
from detect.models.devices import explain_out_of_memory, probe, reserve_heap
from detect.report.model_card import write_model_card
from detect.run import Run, places
from detect.run.description import PATH_SETTINGS
from detect.training.begin import describe
from detect.training.cluster import join_cluster
from detect.training.fit import Observers, Start
from detect.training.loggers import named_loggers, require_logger
from detect.training.parent import Parent
from detect.training.place import check_place, make_place, put_in_place, run_to_resume
from detect.training.process import borrowed_process
from detect.training.whole_run import train_run

_MAY_CHANGE_ON_RESUME = ("device", "workers", "cuda_graph", "logger", *PATH_SETTINGS)
_OUT_OF_MEMORY_ADVICE = "Any checkpoint is intact. Train with a smaller --size or --set batch_size=N."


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
    from_run: str | Path | None = None,
    config: str | Path | None = None,
    set: Overrides = (),
    overwrite: bool = False,
    logger: LoggerName | Logger | Sequence[Logger] | None = None,
    callbacks: Callback | Sequence[Callback] | None = None,
) -> Run:
    """Train the detector and the direct classifier, then fit their operating points on validation.

    `from_run` is an earlier run to fine-tune.
    `logger` and `callbacks` are any of Lightning's, and see each network in turn.
    """
    data = Dataset.load(dataset)
    out = Path(out)
    earlier = run_to_resume(out) if resume else None
    if earlier:
        parent = None if earlier.finished else Parent.of(earlier.description, from_run)
        carried = earlier.description.config.given()
    else:
        parent = Parent.load(from_run) if from_run else None
        carried = parent.settings(data.settings) if parent else data.settings
    asked = make_config(
        carried,
        config,
        set,
        only=only,
        minutes=minutes,
        epochs=epochs,
        size=size,
        backbone=backbone,
        seed=seed,
        folds=folds,
        logger=logger if isinstance(logger, str) else None,
    )
    settings = _as_prepared(asked, data).model_copy(update={"weights": places.stored_weights(asked.weights)})
    require_logger(settings.logger)
    start = Start(asked.weights, parent)

    with ExitStack() as stack:
        stack.enter_context(borrowed_process("pytorch_lightning", "lightning_fabric", "timm"))
        stack.enter_context(one_opencv_thread())
        _heap = reserve_heap()
        cluster = stack.enter_context(join_cluster(settings.device))
        machine = probe(settings.device)
        if machine.device == "cuda":
            stack.enter_context(torch.random.fork_rng(devices=[torch.cuda.current_device()]))
        cluster.first(lambda: stack.enter_context(locked(out)))
        cluster.first(partial(check_place, out, may_replace=overwrite or earlier is not None))
        if earlier:
            run = _resumed(earlier, data, out, settings)
        else:
            run = cluster.first(partial(_begin, data, out, settings, start, machine))
        cluster.first(partial(places.remember, data.fingerprint, data.path))
        if not run.finished:
            loggers = stack.enter_context(named_loggers(settings.logger if cluster.rank == 0 else "none", out))
            observers = Observers([*loggers, *_listed(logger)], _listed(callbacks))
            for each in observers.loggers:
                each.log_hyperparams(run.description.resolved_settings())
            with explain_out_of_memory(_OUT_OF_MEMORY_ADVICE):
                run = train_run(run, data, start=start, machine=machine, cluster=cluster, observers=observers)
            cluster.first(partial(write_model_card, run, data))
        run = cluster.first(partial(put_in_place, run, out))
        say(f"{out} is trained. Next: detect compare {out} --out results")
    return run


def _listed(given: object) -> list:
    """One object or several. A logger's name is a setting, and no object."""
    if not given or isinstance(given, str):
        return []
    return list(given) if isinstance(given, Sequence) else [given]


def _as_prepared(config: Config, dataset: Dataset) -> Config:
    prepared = make_config(dataset.settings)
    fixed = {name: getattr(prepared, name) for name in DataSettings.model_fields if name not in PATH_SETTINGS}
    late = {name: value for name, value in fixed.items() if value != getattr(config, name)}
    if late:
        say(f"These settings act in `detect prepare`, and change nothing now: {some(late, 20)}.")
    return config.model_copy(update=late)


def _begin(dataset: Dataset, out: Path, config: Config, start: Start, machine: Machine) -> Run:
    description = describe(dataset, out, config, start, machine)
    run = Run(make_place(out), description)
    run.save()
    if run.path != out:
        say(f"The earlier run stays in {out} until this one is finished.")
    return run


def _resumed(run: Run, dataset: Dataset, out: Path, config: Config) -> Run:
    if dataset.fingerprint != run.description.fingerprint:
        raise UserError(f"{dataset.path} has changed since {out} was begun. Restore it, or train anew.")
    stored = dict(run.description.config)
    stored["weights"] = places.stored_weights(stored["weights"])  # format 1 kept the path
    changed = [name for name, value in config if value != stored[name] and name not in _MAY_CHANGE_ON_RESUME]
    if changed:
        raise UserError(f"--resume keeps the run's own settings, and these differ: {some(changed)}. Leave them out.")
    return run.with_description(config=config, way_to_dataset=places.way(out, dataset.path))
