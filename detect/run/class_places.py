"""Where along a series each patient class tends to lie: a fracture near the skull is of C1, and not of C7."""

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.settings import Settings
from data_tools.status import has_finding
from data_tools.task import Task, column
from detect.evaluation.calibration import logit, probability

_PLACES = np.linspace(0, 1, 41)
_BLUR = 0.03  # of a series' length
_ANYWHERE = 1  # patients added to each class, whose findings lie as those of all classes do
_SURE = 1e-12  # keeps the log-odds of a hint finite
_LEAST_DENSITY = 0.01  # of an even spread's, so that a place without any finding favours no class


class ClassPlaces(Settings):
    log_ratios: dict[str, list[float]] = {}  # how much likelier than elsewhere a class is at each of _PLACES

    @classmethod
    def learn(cls, dataset: Dataset, task: Task) -> ClassPlaces:
        """From the training images that are known to show a finding. Each patient counts once."""
        if not task.patient_classes:
            return cls()
        images = dataset.images
        rows = dataset.rows("train")
        rows = rows[has_finding(images["status"]).to_numpy()[rows] & ~np.isnan(dataset.places[rows])]
        if not len(rows):
            return cls()
        near = np.exp(-(((dataset.places[rows, None] - _PLACES) / _BLUR) ** 2) / 2)
        spread = pd.DataFrame(near / near.mean(1, keepdims=True)).groupby(images["group"].to_numpy()[rows]).mean()
        spread += _LEAST_DENSITY
        has = task.patient_class_truth(dataset.patients.set_index("group").loc[spread.index]).fillna(0)
        of_all = spread.mean()
        of_classes = (has.T @ spread + _ANYWHERE * of_all).div(has.sum() + _ANYWHERE, axis=0)
        return cls(log_ratios=np.log(of_classes / of_all).round(3).T.to_dict("list"))

    def adjust(self, scores: dict[str, np.ndarray], places: np.ndarray) -> dict[str, np.ndarray]:
        """The hints among `scores`, of images at these places, with what their place tells."""
        adjusted = {}
        for name, log_ratios in self.log_ratios.items():
            if (hint := column("classifier", "hint", name)) in scores:
                by_place = np.nan_to_num(np.interp(places, _PLACES, log_ratios))
                adjusted[hint] = probability(logit(scores[hint].clip(_SURE, 1 - _SURE)) + by_place)
        return scores | adjusted
