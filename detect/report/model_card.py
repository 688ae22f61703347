"""A run's model card. It holds counts, settings and results on validation: no path, and nothing of any patient."""

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.dataset.shortcuts import find_shortcuts
from data_tools.files import write_text
from detect.evaluation.classification import target_metrics
from detect.evaluation.endpoint import EndpointPoints
from detect.evaluation.evidence import Evidence
from detect.evaluation.measure import Key, Results, decided, metric_table
from detect.evaluation.question import ENDPOINT, Endpoint
from detect.evaluation.resampling import Resamples
from detect.evaluation.tables import MODELS
from detect.report.documents import Captioned, markdown_passages, markdown_table
from detect.report.flow import split_parts
from detect.report.methods import passages
from detect.report.summary import class_table
from detect.run import Run
from detect.run.folder import CARD_FILE

_RESAMPLES = 200  # enough for a variance, which is all that the intervals take from them
_MOST_TARGETS = 20
_METRICS = ("auroc", "sensitivity", "specificity")


def write_model_card(run: Run, dataset: Dataset) -> None:
    about = run.description
    endpoint = Endpoint.parse(about.config.endpoint, about.task)
    text = passages(
        "model-card.jinja",
        runs=[run],
        about=about,
        endpoint=endpoint,
        parts=[part for part in split_parts(dataset) if part.title != "Test"],
        shortcuts=find_shortcuts(dataset, among=dataset.images[dataset.images["split"] != "test"]).found,
        by_image=about.config.group == "image",
    )
    blocks = ["# Model card\n", markdown_passages(text)]
    if run.evidence_file.exists():
        blocks += ["## Results on validation\n", *map(markdown_table, _validation(run, endpoint))]
    run.claim(run.path / CARD_FILE)
    write_text(run.path / CARD_FILE, "\n".join(blocks))


def _title(target: str, truth: np.ndarray, endpoint: Endpoint | None) -> str:
    """With the cases on each side, which differ from row to row."""
    name = f"endpoint, {endpoint}" if endpoint and target == ENDPOINT else target or "any finding"
    return f"{name} ({(truth == 1).sum():,} positive, {(truth == 0).sum():,} negative)"


def _validation(run: Run, endpoint: Endpoint | None) -> list[Captioned]:
    task = run.description.task
    operating = run.operating()
    evidence = Evidence.load(run.evidence_file)
    points = EndpointPoints.fit(endpoint, evidence, operating) if endpoint else None
    scores = operating.with_fusion(evidence.scores, task)
    of_images = Resamples.draw(pd.Series(evidence.patient_of_image), _RESAMPLES)
    levels = {"image": (scores, of_images)}
    if of_images.count < len(of_images.units):
        first_images = np.unique(evidence.patient_of_image, return_index=True)[1]
        levels["patient"] = operating.pool(scores, evidence.patient_of_image, task), of_images.of(first_images)
    tables = []
    for level, (of_level, resamples) in levels.items():
        columns = decided(of_level, level, operating, task, points)
        targets = [*task.targets, *(task.patient_classes if level == "patient" else [])]
        truths = {target: evidence.truth[level][target] for target in targets[:_MOST_TARGETS]}
        if endpoint:
            truths = {ENDPOINT: endpoint.truth_from(evidence.truth[level])} | truths
        results: Results = {}
        for target, truth in truths.items():
            title = _title(target, truth, endpoint)
            for model in MODELS if len(run.description.models) > 1 else run.description.models:
                found = target_metrics(truth, columns, model, target, resamples)
                results |= {Key(model, level, f"{name}:{title}"): found[name] for name in _METRICS}
        table = class_table(metric_table(results), level)
        labelled = np.isfinite(list(truths.values())).any(0).sum()
        caption = (
            f"On {labelled:,} labelled {level}s, with 95% intervals. Checkpoints and thresholds were chosen on "
            "these, so they lean optimistic."
        )
        tables.append(Captioned(level, caption, table))
    return tables
