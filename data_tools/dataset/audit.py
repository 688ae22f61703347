"""The counts and checks of a dataset's audit."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from data_tools.dataset.build import Built
from data_tools.dataset.folder import STATES, Dataset
from data_tools.dataset.splits import split_problems
from data_tools.errors import some
from data_tools.labels.splits import SPLITS


@dataclass(frozen=True)
class Check:
    passed: bool
    text: str
    images: list[str] = field(default_factory=list)  # the `image_id` of those to look at


def split_counts(dataset: Dataset) -> pd.DataFrame:
    images, patients = dataset.images, dataset.patients
    ill = patients["status"].isin(["boxed", "positive"])
    columns = {
        "patients": patients["split"],
        "with a finding": patients["split"][ill],
        "images": images["split"],
        **{state: images["split"][images["status"] == state] for state in STATES},
        "boxes": images["split"].iloc[dataset.box_rows],
    }
    table = pd.DataFrame(
        {name: splits.value_counts().reindex(SPLITS, fill_value=0) for name, splits in columns.items()}
    )
    table.loc["all"] = table.sum()
    return table.rename_axis("split").reset_index()


def class_counts(dataset: Dataset) -> pd.DataFrame:
    images = dataset.images[dataset.images["label"] != ""]
    images = images.assign(**{"class": images["label"].str.split("|")}).explode("class").groupby(["class", "split"])
    boxes = dataset.boxes.assign(split=dataset.images["split"].to_numpy()[dataset.box_rows]).groupby(["class", "split"])
    table = pd.DataFrame({"patients": images["group"].nunique(), "images": images.size()})
    table["boxes"] = boxes.size().reindex(table.index, fill_value=0)
    table = table.reset_index()
    return table.assign(rank=table["split"].map(SPLITS.index)).sort_values(["class", "rank"]).drop(columns="rank")


def note_counts(notes: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (what, len(part), reason, some(part["item"], 3))
        for (what, reason), part in notes.groupby(["what", "reason"], sort=False)
    ]
    return pd.DataFrame(rows, columns=["what", "count", "why", "which"])


def checks(built: Built) -> list[Check]:
    return [Check(passed, text) for passed, text in findings(built)]


def findings(built: Built) -> list[tuple[bool, str]]:
    """Each check: whether it passed, and what it says."""
    dataset, images = built.dataset, built.dataset.images
    results = [(passed, f"{name.capitalize()}.") for name, passed in dataset.checks().items()]
    wanted = dataset.settings.get("fractions", [1, 1, 1])
    needed = [split for split, share in zip(SPLITS, wanted, strict=True) if share or split in set(images["split"])]
    results += [(False, problem) for problem in split_problems(images, needed)]
    trained = set("|".join(images["label"][images["split"] == "train"].unique()).split("|"))
    if untaught := [name for name in dataset.task.findings if name not in trained]:
        results.append((False, f"No training image is known to show {some(untaught)}."))
    return results + list(_duplicates(built)) + list(_prevalence(dataset))


def _duplicates(built: Built) -> Iterator[tuple[bool, str]]:
    pairs, split_of = built.duplicates, built.dataset.images.set_index("image_id")["split"]
    exact, conflicts = (pairs["kind"] == "exact").sum(), pairs["labels_conflict"].sum()
    text = f"Duplicates: {exact:,} exact and {len(pairs) - exact:,} near, {conflicts:,} with conflicting labels."
    yield pairs.empty, text if pairs.empty else f"{text} duplicates.csv lists them."
    one, other = pairs["image_id"].map(split_of), pairs["other_id"].map(split_of)
    if across := (one.notna() & other.notna() & (one != other)).sum():
        yield False, f"Near duplicates in two splits: {across:,} pairs. If they are one patient's, give them one group."


def _prevalence(dataset: Dataset) -> Iterator[tuple[bool, str]]:
    status = dataset.images["status"]
    ill, unknown = status.isin(["boxed", "positive"]).sum(), (status == "unknown").sum()
    if unknown:
        without, with_them = ill / max(1, len(status) - unknown), ill / len(status)
        shift = f"Prevalence is {without:.1%} without them, and would be {with_them:.1%} were they negative."
        yield True, f"{unknown:,} unknown images count only towards their patients. {shift}"
    if dataset.settings.get("fixed_negatives"):
        yield False, "Prevalence is artificial: each split is a fixed subset. PPV, NPV and accuracy do not carry over."
