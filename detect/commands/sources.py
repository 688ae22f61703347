"""What `compare` measures: runs, scored on a dataset, and other tools' predictions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_tools.dataset.folder import Dataset
from data_tools.dataset.seen import seen_images
from data_tools.errors import UserError, some
from data_tools.status import has_finding
from detect.evaluation.comparison import POOLED, Source
from detect.evaluation.endpoint import EndpointPoints
from detect.evaluation.external import read_predictions
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.evaluation.question import Endpoint, Question
from detect.evaluation.tables import Predictions
from detect.inference.engines import load_engine
from detect.inference.scoring import predict_rows
from detect.run import Run


def other_tools(predictions: Mapping[str, str | Path] | Sequence[str]) -> dict[str, Path]:
    if isinstance(predictions, Mapping):
        pairs = list(predictions.items())
    else:
        pairs = [(name, path) for name, _, path in (text.partition("=") for text in predictions)]
    paths: dict[str, Path] = {}
    for name, path in pairs:
        if not path or not re.fullmatch(r"\w[\w.@+ -]*", name) or name in paths:
            raise UserError(f"--predictions {name}: write NAME=PATH, each with its own name of letters and digits.")
        paths[name] = Path(path)
    return paths


def tool_source(name: str, path: Path, dataset: Dataset, question: Question, rule: str) -> Source:
    task = question.task
    found = read_predictions(path, dataset, task, question.endpoint)
    evidence = Evidence.gather(dataset, found["val"], task)
    operating = OperatingPoints.fit(evidence, task, rule)
    return Source(
        name=name,
        prefix=f"{name}/",
        task=task,
        operating=operating,
        val=found["val"],
        test=found["test"],
        endpoint=EndpointPoints.fit(question.endpoint, evidence, operating) if question.endpoint else None,
    )


def run_names(runs: list[Run], taken: list[str]) -> list[str]:
    names: list[str] = []
    for run in runs:
        name = run.path.resolve().name
        while name in [*names, *taken, POOLED]:
            name += f"-{len(names) + 1}"
        names.append(name)
    return names


def is_external(runs: list[Run], dataset: Dataset, only_runs: bool) -> bool:
    """Whether the runs were trained on other data. If so, refuses what would not be an external validation."""
    foreign = [run for run in runs if run.description.fingerprint != dataset.fingerprint]
    if foreign and (not only_runs or len(foreign) < len(runs)):
        raise UserError(
            f"{foreign[0].path} was not trained on {dataset.path}, so it would be scored on other images than the "
            "rest. Compare runs of one dataset, or give only runs and a --dataset that none of them has seen."
        )
    for run in foreign:
        _refuse_seen_images(run, dataset)
        _refuse_other_classes(run, dataset, runs[0])
        if run.description.plan.slices == 3 and (dataset.images["series"] == "").any():
            raise UserError(f"{run.path} reads neighbouring slices, and the images of {dataset.path} have no order.")
    return bool(foreign)


def _refuse_seen_images(run: Run, dataset: Dataset) -> None:
    if len(seen := seen_images(run.path, dataset)):
        raise UserError(
            f"{dataset.path} is not the dataset of {run.path} as it was trained, yet {len(seen):,} of its images were "
            f"trained or validated on, or are copies or from the same examinations: {some(seen, 3)}. Remove them "
            "for an external validation; if the dataset has changed since training, train again."
        )


def _refuse_other_classes(run: Run, dataset: Dataset, first: Run) -> None:
    task = run.description.task
    if task != first.description.task:
        raise UserError(f"{run.path} and {first.path} predict different classes. Compare them one at a time.")
    unknown = [
        name for name in dataset.task.findings if name not in [*task.findings, *task.patient_classes, task.negative]
    ]
    # Beside all of the run's classes, a further one cannot be one of them under another name.
    maybe_renamed = not {*task.findings} <= {*dataset.task.findings}
    if unknown and maybe_renamed and has_finding(dataset.images["status"]).any():
        raise UserError(
            f"{dataset.path} has the classes {some(unknown)}, and {run.path} knows {some(task.findings, 20)}. Prepare "
            "it with the same names: --set class_names.THEIRS=OURS, or --set finding=NAME where labels name none. "
            "If they are new classes, leave their images out, or fine-tune with `detect train --from`."
        )


@dataclass(frozen=True)
class Scorer:
    """Runs networks on a dataset."""

    dataset: Dataset
    external: bool
    endpoint: Endpoint | None
    threshold: str | None
    device: str | None
    precision: str | None

    def source(self, run: Run, name: str, alone: bool) -> Source:
        description = run.description
        operating = run.operating(self.threshold)
        endpoint = None
        if self.endpoint:
            endpoint = EndpointPoints.fit(self.endpoint, Evidence.load(run.evidence_file), operating)
        val = None
        out_of_fold = None
        if self.external:
            test = self._score(run, np.arange(len(self.dataset.images)), "every image")
        else:
            val_rows = self.dataset.rows("val")
            if description.config.folds:
                out_of_fold = self._out_of_fold(run)
            if out_of_fold is not None and (run.fold_of_rows()[val_rows] >= 0).all():
                val = out_of_fold  # no image was kept from all folds
            else:
                val = self._score(run, val_rows, "validation")
            test = self._score(run, self.dataset.rows("test"), "test")
        return Source(
            name=name,
            prefix="" if alone else f"{name}/",
            task=description.task,
            operating=operating,
            val=val,
            test=test,
            recipe=_recipe(run),
            seed=description.config.seed,
            out_of_fold=out_of_fold,
            endpoint=endpoint,
        )

    def _out_of_fold(self, run: Run) -> Predictions:
        fold_of_rows = run.fold_of_rows()
        folds = range(fold_of_rows.max() + 1)
        return Predictions.join(
            [self._score(run, np.flatnonzero(fold_of_rows == fold), f"fold {fold + 1}", fold) for fold in folds]
        )

    def _score(self, run: Run, rows: np.ndarray, label: str, fold: int | None = None) -> Predictions:
        engine = load_engine(run, fold=fold, device=self.device, precision=self.precision)
        return predict_rows(engine, self.dataset, run.description, rows, f"Scoring {label}")


def _recipe(run: Run) -> str:
    """What runs that differ only in their seed have in common. Whether mining found anything is an outcome."""
    description = run.description
    config = description.config.model_copy(update={"seed": 0, "endpoint": None, "level": None})
    plan = description.plan.model_copy(update={"hard_negatives": False})
    return repr([config, plan, description.fingerprint])
