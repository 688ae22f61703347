"""The folder of tables and text for a paper."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from data_tools.files import write_text
from data_tools.tables import write_table
from detect.evaluation.comparison import POOLED, Comparison
from detect.evaluation.question import ENDPOINT
from detect.report.documents import Captioned, Passage, latex_document, latex_passages, latex_table, write_word
from detect.report.page import Table
from detect.report.summary import class_table, difference_table, of_question, subgroup_table, summary_table

PAPER = "for-paper"
_TABLES = (
    *("cohort", "performance-image", "performance-patient", "classes", "boxes"),
    *("differences", "subgroups", "out-of-fold", "claim"),
)
PAPER_FILES = (
    *(f"{PAPER}/{name}.{suffix}" for name in _TABLES for suffix in ("tex", "csv")),
    *(f"{PAPER}/{name}" for name in ("methods.tex", "methods.docx", "tables.docx", "all.tex")),
)
_INTERVALS = "Brackets hold 95% intervals."


def result_tables(comparison: Comparison, cohort: Table, by_image: bool) -> list[Captioned]:
    question = comparison.question
    about = f" for {question.endpoint}" if question.endpoint else ""
    levels = [question.level]
    scored = comparison.measured[0].cohort
    if len(scored.patients) < len(scored.images):
        levels += {"image", "patient"} - {question.level}
    level_of_classes = "patient" if scored.task.patient_classes else question.level
    primary = of_question(comparison.metrics, question)
    differences = of_question(comparison.differences, question)
    differences = differences.sort_values("model", key=_is_of_one_run, kind="stable")
    unit = "images" if by_image else "patients and images"
    tables = [
        Captioned("cohort", f"The {unit} of each set. Brackets hold shares, or quartiles (IQR).", cohort),
        *(
            Captioned(
                f"performance-{level}",
                f"Classification of {level}s{about}. {_INTERVALS}",
                summary_table(primary, level, brief=True),
            )
            for level in levels
        ),
        Captioned(
            "classes",
            f"Each class against the rest, on {level_of_classes}s. {_INTERVALS}",
            class_table(comparison.metrics, level_of_classes, without=ENDPOINT if question.endpoint else None),
        ),
        Captioned("boxes", f"Localisation of findings. {_INTERVALS}", summary_table(comparison.metrics, "box")),
        Captioned(
            "differences",
            f"Paired differences on {question.level}s{about}. The p values are not corrected for multiplicity.",
            difference_table(differences[differences["level"] == question.level]),
        ),
        Captioned(
            "subgroups",
            f"Classification of {question.level}s{about}, by subgroup. "
            f"All patients include those who were not analysed. {_INTERVALS}",
            subgroup_table(comparison.subgroups, question),
        ),
        Captioned(
            "out-of-fold",
            f"Cross-validation: out-of-fold classification of {question.level}s{about}. {_INTERVALS}",
            summary_table(of_question(comparison.out_of_fold, question), question.level, brief=True),
        ),
    ]
    return [item for item in tables if item.table.rows]


def _is_of_one_run(models: pd.Series) -> pd.Series:
    return ~models.astype(str).str.startswith(f"{POOLED}/")


def write_paper(folder: Path, methods: Sequence[Passage], tables: Sequence[Captioned]) -> None:
    folder.mkdir()
    parts = {"methods": latex_passages(methods)} | {item.name: latex_table(item) for item in tables}
    for name, text in parts.items():
        write_text(folder / f"{name}.tex", text)
    write_text(folder / "all.tex", latex_document(list(parts.values())))
    for item in tables:
        write_table(folder / f"{item.name}.csv", pd.DataFrame(item.table.rows, columns=item.table.header, dtype=str))
    write_word(folder / "methods.docx", passages=methods)
    write_word(folder / "tables.docx", tables=tables)
