"""What is to be predicted, and the truth about it."""

import numpy as np
import pandas as pd

from data_tools.settings import Settings
from data_tools.status import has_finding, is_known, is_negative

ANY = ""  # the name of the target "any finding"; every other target is named by its class
STATED = "classes"  # the column of a dataset's patients that holds their classes, if some are of no image


class Task(Settings):
    findings: list[str]  # the classes that boxes and positive images have
    negative: str = ""  # the name of the class without findings, in a data set without boxes
    has_any: bool  # false for plain multi-class, where no class stands for health
    has_boxes: bool
    exclusive: bool = False  # no image has two classes
    order: list[str] = []  # of graded classes
    patient_classes: list[str] = []  # stated of patients, and of no image: the vertebra, say, of a boxed fracture

    @property
    def softmax(self) -> bool:
        return self.exclusive and not self.has_boxes and len(self.findings) > 1

    @property
    def classes(self) -> list[str]:
        """The classes that get a score of their own. A lone finding class is scored as "any finding"."""
        if len(self.findings) == 1:
            return []
        if self.order:
            return self.order
        return [self.negative, *self.findings] if self.softmax and self.has_any else list(self.findings)

    @property
    def targets(self) -> list[str]:
        return [ANY, *self.classes] if self.has_any else self.classes

    def truth(self, table: pd.DataFrame) -> pd.DataFrame:
        """For images or patients, one column a target: 1, 0, or NaN where it is not known.

        A finding of a class that is not among `findings` still counts as "any finding".
        """
        codes, labels = pd.factorize(table["label"])
        status = table["status"]
        columns = {ANY: np.where(is_known(status), has_finding(status), np.nan)}
        class_unknown = ~is_known(status) | has_finding(status) & (table["label"] == "")
        for name in self.classes:
            has = np.array([name in label.split("|") for label in labels], bool)[codes]
            columns[name] = np.where(class_unknown, np.nan, is_negative(status) if name == self.negative else has)
        return pd.DataFrame(columns, table.index)[self.targets]

    def patient_class_truth(self, patients: pd.DataFrame) -> pd.DataFrame:
        """As `truth`. The classes of an ill patient for whom none is stated are not known."""
        stated = patients[STATED if STATED in patients else "label"].str.split("|")
        has = pd.DataFrame(
            {name: [name in names for names in stated] for name in self.patient_classes}, patients.index, dtype=float
        )
        is_stated = patients[STATED] != "" if STATED in patients else has.any(axis=1)
        return has.where(is_stated | is_negative(patients["status"]), axis=0)

    def truth_at(self, level: str, table: pd.DataFrame) -> pd.DataFrame:
        """Of every column that the level has a score for."""
        truth = self.truth(table)
        return truth.join(self.patient_class_truth(table)) if level == "patient" and self.patient_classes else truth


def column(model: str, kind: str, target: str = ANY) -> str:
    """The name of a column of predictions, such as `detector_score` or `fused_positive:cyst`."""
    return f"{model}_{kind}" + (f":{target}" if target else "")
