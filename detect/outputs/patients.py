"""patients.csv of `predict`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from data_tools.task import Task
from detect.evaluation.operating import OperatingPoints
from detect.evaluation.tables import MODELS, Predictions
from detect.inference.result import FAILED, INCOMPLETE, is_flagged, reading_of


def patient_table(
    scored: pd.DataFrame, problems: Mapping[str, str], operating: OperatingPoints, task: Task
) -> pd.DataFrame:
    """A row for each patient, those of whom nothing could be read included. `problems` are the catalogue's."""
    numbers, groups = pd.factorize(scored["group"])
    patients = pd.DataFrame({"group": groups, "images": np.bincount(numbers), "result": ""})
    if len(patients):
        pooled = operating.pool(Predictions(scored, None).scores(), numbers, task)
        decided = pd.DataFrame(operating.apply(pooled, task, "patient"))
        readings = [reading_of(row, task) for row in decided.to_dict("records")]
        patients = patients.drop(columns="result").join(decided).assign(result=readings)
    if unseen := sorted(set(problems) - set(groups)):
        failed = pd.DataFrame({"group": unseen, "images": 0, "result": FAILED})
        patients = pd.concat([patients, failed], ignore_index=True)
    patients = patients.copy()  # in one piece: pandas warns of each column added to a wide table in many
    patients["incomplete"] = patients["group"].isin(list(problems)).astype(int)
    patients["problem"] = [problems.get(group, "") for group in patients["group"]]
    return _without_clearing_the_incomplete(patients, task)


def decision_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table if name.partition(":")[0] in (f"{model}_positive" for model in MODELS)]


def _without_clearing_the_incomplete(patients: pd.DataFrame, task: Task) -> pd.DataFrame:
    """What was not seen may be the slice with the finding, so no cell says that there is none."""
    incomplete = patients["incomplete"] == 1
    for name in decision_columns(patients):
        clears = int(bool(task.negative) and name.partition(":")[2] == task.negative)
        patients[name] = patients[name].astype("Int64").mask(incomplete & (patients[name] == clears))
    for name in {f"{model}_class" for model in MODELS} & set(patients):
        patients[name] = patients[name].mask(incomplete & (patients[name] == task.negative), INCOMPLETE)
    cleared = [not is_flagged(reading, task) for reading in patients["result"]]
    patients["result"] = patients["result"].mask(incomplete & np.array(cleared, bool), INCOMPLETE)
    return patients
