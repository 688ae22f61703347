"""`detect train`."""

import platform
from contextlib import ExitStack
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np

from data_tools.console import say, show_table
from data_tools.dataset import Dataset
from data_tools.errors import UserError, some
from data_tools.files import locked, pointer, refuse_overwrite, remove, write_text
from data_tools.pixels.preprocessing import Preprocessing, to_unit
from data_tools.settings import DataSettings
from data_tools.splits import draw, split_problems
from detect.config import Config, ModelName, Overrides, make_config
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.evaluation.tables import Predictions
from detect.inference.scoring import CachedImages
from detect.inference.torch_engine import TorchEngine
from detect.machine import explain_out_of_memory, probe, reuse_memory
from detect.run import Description, Run
from detect.training.cluster import Cluster, join_cluster
from detect.training.fit import checkpoint_of, fit, write_history
from detect.training.plan import SMALL_NETWORKS, Machine, make_plan
from detect.training.validation import score_together

_FILES = ["run.json", "config.yaml", "history.csv", "validation.safetensors", "seen.txt", "folds.txt"]
_WEIGHTS = [f"{model}*.{kind}" for model in ("detector", "classifier") for kind in ("safetensors", "checkpoint")]
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_MAY_CHANGE_ON_RESUME = ("device", "workers", "cuda_graph")
_DETECTOR_ONLY = ("crop", "hard_negatives", "stride", "anchors", "proposals", "width")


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
        reuse_memory()
        cluster.first(lambda: stack.enter_context(locked(out)))
        if earlier:
            run = _resumed(earlier, data, settings)
        else:
            run = cluster.first(lambda: _begin(data, out, settings, machine, overwrite))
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


def _models(dataset: Dataset, config: Config) -> list[ModelName]:
    if not dataset.task.has_boxes or config.backbone in SMALL_NETWORKS:
        why = f"{config.backbone} is no detector backbone" if dataset.task.has_boxes else f"{dataset.path} has no boxes"
        if config.only == "detector":
            raise UserError(f"{why}, so no detector can be trained. Leave out --only detector.")
        say(f"{why}: training the classifier alone.")
        return ["classifier"]
    return [config.only] if config.only else ["detector", "classifier"]


def _check_trainable(dataset: Dataset, config: Config) -> np.ndarray | None:
    """Returns each row's fold, if there are folds."""
    images = dataset.images
    if not images["status"].isin(["boxed", "positive"]).any():
        raise UserError(
            f"No image of {dataset.path} is known to show a finding. If only patients are labelled and every "
            "image of an ill patient shows it, run `detect prepare` with --set inherit_labels=true."
        )
    if dataset.task.has_any and not dataset.task.has_boxes and not (images["status"] == "negative").any():
        raise UserError(f"{dataset.path} has no negative image to learn from. See --unlabelled of `detect prepare`.")
    if not config.folds:
        if problems := split_problems(images, ["train", "val"]):
            raise UserError(f"{dataset.path}: {problems[0]}")
        return None
    rows, fold = dataset.rows("train", "val"), np.full(len(images), -1)
    fold[rows] = draw(images.iloc[rows], [1] * config.folds, config.split_seed)
    for states in (["boxed"], ["boxed", "positive"], ["negative"]):
        having = images["status"].isin(states).to_numpy() & (fold >= 0)
        if having.any() and len(np.unique(fold[having])) < config.folds:
            raise UserError(
                f"--folds {config.folds} needs at least that many patients with a {' or '.join(states)} image "
                f"outside the test split, one in each fold. There are {images['cluster'][having].nunique()}."
            )
    return fold


def _begin(dataset: Dataset, out: Path, config: Config, machine: Machine, overwrite: bool) -> Run:
    """Check all that can be checked, and only then replace what the folder holds."""
    earlier = [path.name for pattern in _WEIGHTS for path in out.glob(pattern)]
    if not overwrite and (earlier or not (out / "run.json").exists()):  # a run that saved nothing holds no result
        refuse_overwrite(out, earlier + _FILES, ", or --resume to go on")
    models = _models(dataset, config)
    _check_trainable(dataset, config)
    plan = make_plan(dataset, config, machine)
    shown = [name for name in plan.reasons if "detector" in models or name not in _DETECTOR_ONLY]
    show_table(
        f"Plan for {machine.name}",
        ["setting", "value", "why"],
        [(n, getattr(plan, n), plan.reasons[n]) for n in shown],
    )

    seen = dataset.images.iloc[dataset.rows("train", "val")]
    taught = seen if config.folds else seen[seen["split"] == "train"]
    preprocessing = Preprocessing.choose(config, dataset.images, plan.size)
    mean, std = _statistics(dataset, preprocessing, config, plan.slices, taught.index.to_numpy())
    description = Description(
        task=dataset.task,
        preprocessing=preprocessing,
        config=config,
        plan=plan,
        models=models,
        mean=mean,
        std=std,
        dataset=pointer(dataset.path, out),
        fingerprint=dataset.fingerprint,
        saw=taught["status"].value_counts().to_dict(),
        versions=_versions() | {"machine": machine.name},
    )
    for name in _FILES + earlier:
        remove(out / name)
    run = Run(out, description)
    run.save()
    return run


def _statistics(
    dataset: Dataset, preprocessing: Preprocessing, config: Config, slices: int, rows: np.ndarray
) -> tuple[list[float], list[float]]:
    """What is taken from each input channel, and what it is then divided by."""
    channels = preprocessing.channels * slices
    if config.normalize == "none":
        return [0] * channels, [1] * channels
    if config.normalize != "dataset":
        if preprocessing.colour == "rgb":
            return _IMAGENET[0] * slices, _IMAGENET[1] * slices
        return [0.449] * channels, [0.226] * channels  # the means of ImageNet's three
    rows = np.random.default_rng(0).permutation(rows)[:2000]
    source = CachedImages(dataset, preprocessing, slices, rows)
    images = (to_unit(source.read(row)).astype(float) for row in rows)
    mean, square = np.mean([(image.mean((0, 1)), (image**2).mean((0, 1))) for image in images], 0)
    return mean.tolist(), np.sqrt((square - mean**2).clip(1e-6)).tolist()


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in (
        "detect-findings",
        "torch",
        "torchvision",
        "timm",
        "pytorch-lightning",
        "albumentations",
        "pycocotools",
        "scikit-learn",
    ):
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            found[name] = "not installed"
    return found


def _train_all(run: Run, dataset: Dataset, machine: Machine, cluster: Cluster) -> Run:
    description, config = run.description, run.description.config
    known = (dataset.images["status"] != "unknown").to_numpy()
    pool, fold = dataset.rows("train", "val"), _check_trainable(dataset, config)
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
        write_text(run.path / "seen.txt", "\n".join(sorted({*dataset.images["pixel_hash"].iloc[pool]} - {""})))
        if fold is not None:
            write_text(run.path / "folds.txt", "\n".join(map(str, fold)))
        operating = OperatingPoints.fit(evidence, description.task, config.threshold)
        finished = Run(run.path, description.model_copy(update={"operating": operating}))
        finished.save()
        return finished

    return cluster.first(finish)
