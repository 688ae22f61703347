"""Beginning a run: the checks, the plan and run.json."""

import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import torch

from data_tools.console import say, show_table
from data_tools.dataset.folder import Dataset
from data_tools.dataset.splits import draw, split_problems
from data_tools.errors import UserError
from data_tools.files import pointer, refuse_overwrite, remove
from data_tools.pixels.preprocessing import Preprocessing, to_unit
from detect.config import SMALL_NETWORKS, Config, ModelName
from detect.inference.scoring import CachedImages
from detect.machine import Machine
from detect.models.factory import build
from detect.run import Description, Run
from detect.training.plan import make_plan

_FILES = ["run.json", "config.yaml", "history.csv", "validation.safetensors", "seen.txt", "folds.txt"]
_WEIGHTS = [
    f"{model}{fold}.{kind}"
    for model in ("detector", "classifier")
    for fold in ("", "-fold[0-9]*")
    for kind in ("safetensors", "checkpoint")
]
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_DETECTOR_ONLY = ("crop", "hard_negatives", "stride", "anchors", "proposals", "width")


def _models(dataset: Dataset, config: Config) -> list[ModelName]:
    if not dataset.task.has_boxes or config.backbone in SMALL_NETWORKS:
        why = f"{config.backbone} is no detector backbone" if dataset.task.has_boxes else f"{dataset.path} has no boxes"
        if config.only == "detector":
            raise UserError(f"{why}, so no detector can be trained. Leave out --only detector.")
        say(f"{why}: training the classifier alone.")
        return ["classifier"]
    return [config.only] if config.only else ["detector", "classifier"]


def assign_folds(dataset: Dataset, config: Config) -> np.ndarray | None:
    """Each row's fold, if there are folds. Refuses data that leaves a split or fold without what it needs."""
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


def begin(dataset: Dataset, out: Path, config: Config, machine: Machine, overwrite: bool) -> Run:
    """Check all that can be checked, and only then replace what the folder holds."""
    earlier = [path.name for pattern in _WEIGHTS for path in out.glob(pattern)]
    if not overwrite and (earlier or not (out / "run.json").exists()):  # a run that saved nothing holds no result
        refuse_overwrite(out, earlier + _FILES, ", or --resume to go on")
    models = _models(dataset, config)
    assign_folds(dataset, config)
    plan = make_plan(dataset, config, machine)
    shown = [name for name in plan.reasons if "detector" in models or name not in _DETECTOR_ONLY]
    show_table(
        f"Plan for {machine.name}", ["setting", "value", "why"], [(n, getattr(plan, n), plan.reasons[n]) for n in shown]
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
    _try_out(description)
    for name in _FILES + earlier:
        remove(out / name)
    run = Run(out, description)
    run.save()
    return run


def _try_out(description: Description) -> None:
    """Missing weights or an unfit backbone should show before a cache is filled or a run replaced."""
    network = build(description.models[0], description, description.config.weights).eval()
    try:
        with torch.no_grad():
            network(torch.zeros(1, description.channels, *description.plan.size[::-1]))
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"--backbone {description.plan.backbone} does not take this input: {error}") from error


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
