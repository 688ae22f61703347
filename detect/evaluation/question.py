"""The primary comparison: which cases are to be told apart, and whether images or patients."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.labels.health import is_health_word
from data_tools.status import has_finding
from data_tools.tables import simplify
from data_tools.task import ANY, Task

ENDPOINT = "endpoint"  # its target, as in `detector_score:endpoint` and `auroc:endpoint`
NO_FINDING = "no finding"  # the name of the negative class, where the labels give it none
_ANY_FINDING = ("any", "anyfinding")


@dataclass(frozen=True)
class Endpoint:
    """One class against the rest, or against another."""

    task: Task
    positive: str
    other: str | None = None

    @classmethod
    def parse(cls, text: str | None, task: Task) -> Endpoint | None:
        """From CLASS or CLASS:OTHER. None stands for any finding."""
        if text is None:
            return None
        # A class may have a colon in its name.
        cuts = [(text[:place], text[place + 1 :]) for place, mark in enumerate(text) if mark == ":"]
        readings = [[_class_named(part, task) for part in parts] for parts in [(text,), *cuts]]
        names = next(([name for name in names if name] for names in readings if all(names)), None)
        if names is None and simplify(text) in _ANY_FINDING and task.has_any:
            return None
        if names is None and simplify(text) in map(simplify, task.patient_classes):
            raise UserError(
                f"--endpoint {text}: a class that only patients have cannot be the endpoint. "
                "Leave it out, and read that class's rows in the report."
            )
        if names is None:
            wrong = [part.strip() or "''" for part in text.split(":") if not _class_named(part, task)]
            cause = f"the models have no class {some(wrong)}" if wrong else "it names more than two classes"
            raise UserError(
                f"--endpoint {text}: {cause}. Write CLASS or CLASS:OTHER, from {some(_class_names(task), 30)}."
            )
        if len(set(names)) < len(names):
            raise UserError(f"--endpoint {text}: a class cannot be told from itself. Name two classes, or just one.")
        if names[0] not in task.findings:
            raise UserError(f"--endpoint {text}: {names[0]} means that there is no finding. Name a finding first.")
        if ENDPOINT in task.classes:
            raise UserError(
                f"--endpoint {text}: a class is named {ENDPOINT}, as the endpoint's columns are. "
                f"Prepare the dataset with --set class_names.{ENDPOINT}=NAME."
            )
        return cls(task, *names)

    def __str__(self) -> str:
        return f"{self.positive} against {self.other or 'the rest'}"

    @property
    def target(self) -> str:
        """That of the positive class. A lone finding class is scored as "any finding"."""
        return self.positive if self.task.classes else ANY

    @property
    def rival(self) -> str | None:
        """The other class, if it has a score of its own to set against the first one's."""
        return self.other if self.other in self.task.classes else None

    def truth_from(self, truth: Mapping[str, np.ndarray]) -> np.ndarray:
        """From the truth by target. A case of neither class, or of both, is left out as NaN."""
        positive = truth[self.target]
        if self.other is None:
            return positive
        other = truth[self.other] if self.rival else 1 - truth[ANY]
        return np.where(positive + other == 1, positive, np.nan)

    def truth(self, table: pd.DataFrame) -> np.ndarray:
        """For images or patients: 1, 0, or NaN where it is not known or not asked."""
        found = self.truth_from({str(name): values.to_numpy() for name, values in self.task.truth(table).items()})
        if self.task.classes:
            return found
        # "Any finding" takes in the classes that the models were not trained on.
        untaught = [label for label in table["label"].unique() if label and self.positive not in label.split("|")]
        of_others = has_finding(table["status"]) & table["label"].isin(untaught)
        return np.where(of_others, np.nan if self.other else 0, found)


@dataclass(frozen=True)
class Question:
    task: Task
    endpoint: Endpoint | None = None  # None for any finding
    level: str = "image"

    def __str__(self) -> str:
        return f"{self.endpoint or 'any finding against none'}, on {self.level}s"

    @property
    def target(self) -> str:
        return ENDPOINT if self.endpoint else ANY

    @property
    def defined(self) -> bool:
        """False for plain multi-class, until an endpoint is chosen."""
        return self.task.has_any or self.endpoint is not None

    def metric(self, name: str) -> str:
        return f"{name}:{ENDPOINT}" if self.endpoint else name

    def truth(self, table: pd.DataFrame) -> np.ndarray:
        if self.endpoint:
            return self.endpoint.truth(table)
        return self.task.truth(table)[ANY].to_numpy() if self.task.has_any else np.full(len(table), np.nan)

    def sides(self) -> tuple[str, str]:
        """What a patient has on each side, to follow "with"."""
        if not self.endpoint:
            return "a finding", "a negative image" if self.level == "image" else NO_FINDING
        rest = f"an image without {self.endpoint.positive}" if self.level == "image" else f"no {self.endpoint.positive}"
        return self.endpoint.positive, self.endpoint.other or rest


def default_level(images: pd.DataFrame, patients: pd.DataFrame) -> str:
    """Images, unless findings are known of patients alone."""
    only_patients = has_finding(patients["status"]).any() and not has_finding(images["status"]).any()
    return "patient" if only_patients else "image"


def _class_names(task: Task) -> list[str]:
    return [*task.findings, task.negative or NO_FINDING] if task.has_any else task.findings


def _without_spaces(name: str) -> str:
    """Other marks stay: HER2+ is not HER2-, nor is 1:2 the class 12."""
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", "", name.casefold())


def _class_named(text: str, task: Task) -> str | None:
    """As written, or else whatever the letter case and spaces. Any word for health names the negative class."""
    names = _class_names(task)
    if text in names:
        return text
    for plain in (str.casefold, _without_spaces):
        alike = [name for name in names if plain(name) == plain(text.strip()) != ""]
        if len(alike) == 1:
            return alike[0]
    return names[-1] if task.has_any and ":" not in text and is_health_word(text) else None
