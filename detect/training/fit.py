"""Training one network of a run, from the start or from its checkpoint."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.utils.data import DataLoader

from data_tools.console import progress_bar, say
from data_tools.tables import write_table
from detect.inference.scoring import CachedImages
from detect.machine import Machine
from detect.models.factory import Network, build
from detect.run import Run
from detect.training.checkpoint import read_progress
from detect.training.cluster import Cluster
from detect.training.loading import Samples, collate, fully_boxed
from detect.training.mining import mine
from detect.training.module import Job, Training
from detect.training.progress import Progress
from detect.training.sampling import Batches, epoch_size, make_pools
from detect.training.validation import validate


def checkpoint_of(run: Run, member: str) -> Path:
    return run.path / f"{member}.checkpoint"


def progress_of(run: Run, member: str) -> Progress:
    saved = [path for path in (run.weights(member), checkpoint_of(run, member)) if path.exists()]
    return read_progress(saved[0]) if saved else Progress()


def write_history(run: Run) -> None:
    """From the saved files, so that it never tells of a checkpoint that does not exist."""
    rows = [
        {"model": model, **({"fold": fold} if run.description.config.folds else {}), **row}
        for model in run.description.models
        for fold, member in enumerate(run.description.members(model), 1)
        for row in progress_of(run, member).history
    ]
    write_table(run.path / "history.csv", pd.DataFrame(rows))


def fit(
    run: Run,
    model: str,
    member: str,
    source: CachedImages,
    train: np.ndarray,
    val: np.ndarray,
    machine: Machine,
    cluster: Cluster,
) -> None:
    progress = cluster.first(partial(progress_of, run, member))
    if progress.finished:
        return
    description, images = run.description, source.dataset.images
    config, plan, gpu = description.config, description.plan, machine.device == "cuda"
    torch.manual_seed(config.seed)
    network: Network = build(model, description, "none" if progress.step else config.weights)
    network.to(memory_format=torch.channels_last).train()
    precision = plan.precision if machine.bf16 or config.precision else "fp32"

    reference = model == "detector" and config.architecture == "torchvision"
    train = train[fully_boxed(source.dataset)[train]] if reference else train
    batch_size = plan.batch_size if model == "detector" else plan.whole_batch_size
    steps = math.ceil(epoch_size(images.iloc[train], description.task, config) / (batch_size * cluster.size))
    pools = make_pools(images.iloc[train], description.task, config, model == "detector")
    negatives = train[images["status"].to_numpy()[train] == "negative"]
    # On a few cores a loader process would only take time from the network.
    spare = min(14, machine.cores * cluster.hosts // cluster.size - 1) if gpu else machine.cores // 8
    workers = max(0, spare) if config.workers is None else config.workers
    loader = DataLoader(
        Samples(source, description, train, plan.crop if model == "detector" else 0),
        batch_sampler=Batches(
            pools,
            steps,
            batch_size,
            config.seed,
            progress,
            frozenset(negatives.tolist()),
            cluster.rank,
            cluster.size,
        ),
        collate_fn=collate,
        num_workers=workers,
        pin_memory=gpu,
        generator=torch.Generator(),  # or starting it would draw from the network's random state
    )

    def mine_negatives(images_seen: int) -> list[tuple[int, float, float]]:
        # Looking costs a third of what training does, so this takes about a twentieth of the budget.
        return mine(network, source, negatives, int(0.7 * images_seen * plan.window_share), cluster, precision)

    def on_saved(saved: Progress) -> None:
        write_history(run)
        row = saved.history[-1]
        figures = "  ".join(f"{name} {value:.3f}" for name, value in row.items() if name.startswith(("train", "val")))
        say(f"{member}  epoch {row['epoch']}  {row['seconds']:.0f} s  {figures}{'  (best)' * row['best']}")

    with progress_bar() as bar, _lightning():
        task = bar.add_task(f"Training the {member}", total=1)
        job = Job(
            member,
            description,
            cluster,
            steps,
            batch_size,
            plan.window_share if model == "detector" else 1,
            precision,
            gpu and config.cuda_graph and cluster.size == 1 and not reference,
            checkpoint_of(run, member),
            partial(validate, model, network, source, description, val, cluster, precision),
            mine_negatives if plan.hard_negatives and model == "detector" else None,
            lambda spent: bar.update(task, completed=spent),
            on_saved,
        )
        trainer = Trainer(
            accelerator=machine.device,
            devices=cluster.size // cluster.hosts,
            num_nodes=cluster.hosts,
            strategy=DDPStrategy(find_unused_parameters=True) if cluster.size > 1 else "auto",
            plugins=[cluster.environment],
            max_epochs=1,
            barebones=True,
            use_distributed_sampler=False,
        )
        trainer.fit(Training(network, job, progress), loader)


@contextmanager
def _lightning() -> Iterator[None]:
    """Lightning without its advice, and with one way of being interrupted."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        try:
            yield
        except (SIGTERMException, SystemExit) as error:  # left alone, SIGTERM would exit with status 0
            raise KeyboardInterrupt from error
