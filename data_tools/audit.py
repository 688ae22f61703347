"""The counts and checks of a dataset's audit."""

import pandas as pd

from data_tools.build import Built
from data_tools.dataset import STATES, Dataset
from data_tools.errors import some
from data_tools.splits import SPLITS, split_problems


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


def findings(built: Built) -> list[tuple[bool, str]]:
    """Each check: whether it passed, and what it says."""
    dataset, pairs = built.dataset, built.duplicates
    images = dataset.images
    results = [(passed, f"{name.capitalize()}.") for name, passed in dataset.checks().items()]
    used = [split for split in SPLITS if split == "train" or (images["split"] == split).any()]
    results += [
        (False, problem)
        for problem in split_problems(images, used if len(used) > 1 and len(dataset.patients) > 3 else SPLITS)
    ]
    trained = set("|".join(images["label"][images["split"] == "train"].unique()).split("|"))
    if untaught := [name for name in dataset.task.findings if name not in trained]:
        results.append((False, f"No training image is known to show {some(untaught)}."))

    split_of = images.set_index("image_id")["split"]
    one, other = pairs["image_id"].map(split_of), pairs["other_id"].map(split_of)
    exact, across = pairs["kind"] == "exact", one.notna() & other.notna() & (one != other)
    text = f"Duplicates: {exact.sum():,} exact and {(~exact).sum():,} near, {pairs['labels_conflict'].sum():,} with conflicting labels."
    results.append((pairs.empty, text + " duplicates.csv lists them." * bool(len(pairs))))
    if across.any():
        results.append(
            (
                False,
                f"{across.sum():,} pairs of near duplicates lie in two splits. If they show one patient, give them one group.",
            )
        )
    if unknown := (images["status"] == "unknown").sum():
        known = images["status"][images["status"] != "unknown"]
        ill = (known != "negative").sum()
        results.append(
            (
                True,
                f"{unknown:,} unknown images count only towards their patients. Prevalence is {ill / max(1, len(known)):.1%} without them, and would be {ill / len(images):.1%} were they negative.",
            )
        )
    if dataset.settings.get("fixed_negatives"):
        results.append(
            (
                False,
                "Prevalence is artificial: every split is a fixed subset, so PPV, NPV and accuracy do not carry over.",
            )
        )
    return results
