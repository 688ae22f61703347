"""Choosing, on validation, how a patient's score is made from their images'."""

import numpy as np
import pandas as pd

from data_tools.task import ANY, column
from detect.evaluation.evidence import Evidence
from detect.evaluation.intervals import FEWEST_PATIENTS, Estimate
from detect.evaluation.ranking import Ranking
from detect.evaluation.resampling import Resamples
from detect.evaluation.tables import HIGHEST, MODELS, POOLINGS, Columns, pool_by_patient

_RESAMPLES = 400


def choose_poolings(scores: Columns, evidence: Evidence) -> dict[str, str]:
    """By model, the pooling with the best AUROC of patients, if its gain over the highest score is clear."""
    truth = evidence.truth["patient"].get(ANY, np.empty(0))
    known = ~np.isnan(truth)
    positive = truth[known] == 1
    scarcer = min(positive.sum(), (~positive).sum())
    if scarcer < FEWEST_PATIENTS or len(truth) == len(evidence.patient_of_image):
        return {}
    resamples = Resamples.draw(pd.Series(np.arange(len(positive))), _RESAMPLES)

    def auroc(model: str, pooling: str) -> Estimate:
        name = column(model, "score")
        pooled = pool_by_patient({name: scores[name]}, evidence.patient_of_image, poolings={model: pooling})[name]
        ranking = Ranking(pooled[known], positive, resamples.units, resamples.count)
        return Estimate(resamples.map(ranking.auroc), scarcer)

    chosen = {}
    for model in MODELS:
        if column(model, "score") in scores:
            aurocs = {pooling: auroc(model, pooling) for pooling in POOLINGS}
            best, found = max(aurocs.items(), key=lambda item: item[1].value)
            if (found - aurocs[HIGHEST]).interval[0] > 0:
                chosen[model] = best
    return chosen
