"""The items of the CLAIM checklist, in its 2024 update, that a comparison can answer."""

from collections.abc import Collection, Sequence

from detect.report.documents import Captioned, Passage
from detect.report.flow import EXTERNAL, Flow
from detect.report.page import Table
from detect.run import Run

_ITEMS = 44
_TRAITS_OF_SCANS = ("Manufacturer", "Scanner", "View", "Slice thickness")
_TRAITS_OF_PEOPLE = ("sex", "gender", "age")


def claim_table(
    methods: Sequence[Passage], tables: Sequence[Captioned], flow: Flow, runs: Sequence[Run], by_image: bool
) -> Captioned:
    """Topics are in our own short words; the numbers are CLAIM's."""
    headings = [passage.heading for passage in methods]
    names = [item.name for item in tables]
    described = [row[0] for row in tables[0].table.rows]
    external = flow.parts[-1].title == EXTERNAL
    scored = f"{len(flow.parts[-1].images):,} images"
    analysed = f"{sum(flow.analysed.values()):,} {flow.question.level}s"
    results = "Tables: " + ", ".join(name for name in names if name.startswith(("performance", "classes", "boxes")))
    has_people = any(row.lower().removeprefix("patient").strip(" _").startswith(_TRAITS_OF_PEOPLE) for row in described)
    items = {
        6: ("Goal of the study", f"Methods, Statistical analysis. The primary comparison is of {flow.question}"),
        8: ("Inclusion and exclusion", "Methods, Data: the technical exclusions. Add the clinical criteria"),
        12: ("Missing data", "Methods, Data: images and patients of unknown status are never taken as negative"),
        19: ("Assignment to partitions", "Methods, Data"),
        20: ("Level at which partitions are disjoint", "Image" if by_image else "Patient"),
        28: ("Metrics", "Methods, Statistical analysis"),
        29: ("Significance and uncertainty", "Methods, Statistical analysis"),
        32: ("Internal testing", "Not in this analysis" if external else f"The test set, of {scored}"),
        33: ("External testing", f"All of another dataset, of {scored}" if external else "Not in this analysis"),
        35: ("Numbers included and excluded", f"Flow diagram: {flow.found:,} images found, {analysed} analysed"),
        36: ("Characteristics of each partition", "Table: cohort" + ("" if has_people else ". Add sex and age")),
        37: ("Performance and its uncertainty", results),
        38: ("Diagnostic performance and its precision", f"{results}; ROC curves and confusion matrices"),
        39: ("Analysis of failures", "The report lists every mistake. Add what they have in common"),
    }
    if not flow.question.defined:
        del items[6]
    if external:  # the partitions were those of the training dataset
        del items[19], items[20]
    if any(row.startswith(_TRAITS_OF_SCANS) for row in described):
        items[13] = ("Acquisition", "Table: cohort. Add the rest of the protocol")
    if "subgroups" in names:
        items[30] = ("Robustness", "Table: subgroups")
    if runs:
        items |= _of_training(runs, headings)
    rest = ", ".join(str(number) for number in range(1, _ITEMS + 1) if number not in items)
    caption = f"Items of the CLAIM 2024 checklist that this analysis answers. Items {rest} are left to the authors."
    rows = [[str(number), *items[number]] for number in sorted(items)]
    return Captioned("claim", caption, Table(["Item", "Topic", "Answer, or where it is"], rows))


def _of_training(runs: Sequence[Run], headings: Collection[str]) -> dict[int, tuple[str, str]]:
    def under(word: str) -> str:
        return "Methods, " + "; ".join(heading for heading in headings if heading.startswith(word))

    folded = any(run.description.config.folds for run in runs)
    fused = any(len(run.description.models) > 1 for run in runs)
    ensembles = {"the folds' models are averaged": folded, "the fused model joins detector and classifier": fused}
    return {
        9: ("Preprocessing", under("Models")),
        22: ("The model", under("Models")),
        23: ("Software", under("Training")),
        24: ("Initial weights", under("Models")),
        25: ("Training", under("Training")),
        26: ("Choice of the final model", under("Training")),
        27: ("Ensembles", "; ".join(text for text, used in ensembles.items() if used).capitalize() or "None"),
    }
