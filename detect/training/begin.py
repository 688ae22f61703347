"""Beginning a run: the checks, the plan and the description. Nothing is written to the run's folder here."""

import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import torch

from data_tools.catalogue.people import name_forms
from data_tools.console import say, show_table
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError, some
from data_tools.pixels.preprocessing import Preprocessing, to_unit
from detect.config import Config, ModelName, Plan
from detect.evaluation.question import Endpoint
from detect.inference.scoring import CachedImages
from detect.machine import Machine
from detect.models.factory import build
from detect.models.pretrained import IMAGENET_STATISTICS, input_statistics
from detect.models.registry import classifier_named, detector_named
from detect.run import Description, places
from detect.run.class_places import ClassPlaces
from detect.training.fit import Start
from detect.training.parts import assign_folds, make_parts, taught_task, teaching_images
from detect.training.plan import DETECTOR_SETTINGS, make_plan

_STATISTICS_IMAGES = 2000  # enough for a mean and a deviation
_LEAST_VARIANCE = 1e-6  # a blank channel has none
_GREY_DECIMALS = 3  # as the statistics of each colour have
_PACKAGES = (
    "detect-findings", "torch", "torchvision", "timm", "pytorch-lightning", "albumentations", "pycocotools",
    "scikit-learn",
)  # fmt: skip


def describe(dataset: Dataset, out: Path, config: Config, start: Start, machine: Machine) -> Description:
    """Check all that can be checked, and print the plan."""
    parent = start.parent
    if parent:
        parent.refuse_changes(config)
        parent.refuse_misfit(dataset)
    classifier = classifier_named(config.backbone)
    models = _models(dataset, config, classifier.takes_backbone)
    assign_folds(dataset, config)
    rows = dataset.rows("train")
    task = taught_task(dataset.task, teaching_images(dataset, config))
    task = task.model_copy(update={"patient_classes": _taught_patient_classes(dataset, models)})
    Endpoint.parse(config.endpoint, task)  # a wrong class name should not wait for `compare`
    if dropped := [name for name in dataset.task.findings if name not in task.findings]:
        say(f"No training image shows {some(dropped, 20)}, so the run will not predict that.")
    detector = detector_named(config.architecture)
    plan = make_plan(dataset, config, machine, detector, classifier)
    if parent:
        inherited = [name for name in plan.reasons if parent.decided(name, getattr(plan, name))]
        plan = plan.model_copy(update={"reasons": plan.reasons | dict.fromkeys(inherited, "as in the earlier run")})
    shown = [name for name in plan.reasons if "detector" in models or name not in DETECTOR_SETTINGS]
    choices = [(name, getattr(plan, name), plan.reasons[name]) for name in shown]
    show_table(f"Plan for {machine.name}", ["setting", "value", "why"], choices)

    pretrained = classifier.takes_backbone and config.weights != "none"
    if parent:
        pretrained = parent.run.description.pretrained
        preprocessing = parent.preprocessing(config, dataset, plan.size)
    else:
        preprocessing = Preprocessing.choose(config, dataset.images, plan.size)
    if parent:
        mean, std = parent.run.description.mean, parent.run.description.std
    elif config.normalize == "dataset":
        mean, std = _measured_statistics(dataset, preprocessing, plan.slices, rows)
    else:
        mean, std = _known_statistics(preprocessing, config, plan, pretrained)
    description = Description(
        task=task,
        preprocessing=preprocessing,
        config=config,
        plan=plan,
        models=models,
        pretrained=pretrained,
        detector_title=detector.title or detector.name,
        detector_saw_unboxed=detector.learns_from_unboxed,
        mean=mean,
        std=std,
        way_to_dataset=places.way(out, dataset.path),
        patient_name_forms=name_forms(dataset.patients["group"]),
        fingerprint=dataset.fingerprint,
        saw=dataset.images["status"].iloc[make_parts(dataset, None, plan)[0].train].value_counts().to_dict(),
        lineage=parent.lineage() if parent else [],
        class_places=ClassPlaces.learn(dataset, task),
        versions=_versions() | {"machine": machine.name},
    )
    _try_out(description, "none" if parent else places.located_weights(start.weights))
    return description


def _models(dataset: Dataset, config: Config, has_backbone: bool) -> list[ModelName]:
    if dataset.task.has_boxes and has_backbone:
        return [config.only] if config.only else ["detector", "classifier"]
    why = f"{config.backbone} is no detector backbone" if dataset.task.has_boxes else f"{dataset.path} has no boxes"
    if config.only == "detector":
        raise UserError(f"{why}, so no detector can be trained. Leave out --only detector.")
    say(f"{why}: training the classifier alone.")
    return ["classifier"]


def _taught_patient_classes(dataset: Dataset, models: list[ModelName]) -> list[str]:
    names = dataset.task.patient_classes
    if names and "classifier" not in models:
        say(f"The classifier learns the patients' classes, so without it the run will not predict {some(names, 20)}.")
        return []
    truth = dataset.task.patient_class_truth(dataset.patients[dataset.patients["split"] == "train"])
    if dropped := [name for name in names if not truth[name].sum()]:
        say(f"No training patient has {some(dropped, 20)}, so the run will not predict that.")
    return [name for name in names if name not in dropped]


def _try_out(description: Description, weights: str) -> None:
    """Missing weights or an unfit backbone should show before a cache is filled."""
    plan = description.plan
    if not description.pretrained and weights not in ("none", "pretrained"):
        raise UserError(f"{plan.backbone} takes no pretrained weights. Leave out weights={weights}.")
    network = build(description.models[0], description, weights).eval()
    width, height = plan.size
    shapes = [(height, width)]
    if plan.crop and "detector" in description.models:
        shapes.append((min(plan.crop, height), min(plan.crop, width)))
    for shape in shapes:
        try:
            with torch.no_grad():
                network(torch.zeros(1, description.channels, *shape))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(
                f"--backbone {plan.backbone} does not take {shape[1]}×{shape[0]} px ({error}). Choose another."
            ) from error


def _known_statistics(
    preprocessing: Preprocessing, config: Config, plan: Plan, pretrained: bool
) -> tuple[list[float], list[float]]:
    """What is taken from each input channel, and what it is then divided by."""
    channels = preprocessing.channels * plan.slices
    if config.normalize == "none":
        return [0] * channels, [1] * channels
    own = pretrained and config.normalize != "imagenet"
    mean, std = input_statistics(plan.backbone) if own else IMAGENET_STATISTICS
    if preprocessing.colour == "rgb" and preprocessing.channels == len(mean):
        return list(mean) * plan.slices, list(std) * plan.slices
    grey_mean, grey_std = np.mean([mean, std], 1).round(_GREY_DECIMALS).tolist()
    return [grey_mean] * channels, [grey_std] * channels


def _measured_statistics(
    dataset: Dataset, preprocessing: Preprocessing, slices: int, rows: np.ndarray
) -> tuple[list[float], list[float]]:
    rows = np.random.default_rng(0).permutation(rows)[:_STATISTICS_IMAGES]
    source = CachedImages(dataset, preprocessing, slices, rows)
    images = (to_unit(source.read(row)).astype(float) for row in rows)
    mean, square = np.mean([(image.mean((0, 1)), (image**2).mean((0, 1))) for image in images], 0)
    return mean.tolist(), np.sqrt((square - mean**2).clip(_LEAST_VARIANCE)).tolist()


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            found[name] = "not installed"
    return found
