"""`detect prepare`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from data_tools.console import say
from data_tools.dataset.audit import refuse_one_cluster, training_problems
from data_tools.dataset.build import build
from data_tools.dataset.earlier import Earlier
from data_tools.dataset.folder import DATASET, REPORT, Dataset, describe
from data_tools.errors import UserError
from data_tools.labels.inputs import Inputs
from data_tools.results import output_folder
from detect.config import Overrides, make_config


def prepare(
    images: str | Path,
    out: str | Path,
    *,
    labels: str | Path | Sequence[str | Path] = (),
    group: str | None = None,
    splits: str | Path | None = None,
    unlabelled: Literal["negative", "skip"] | None = None,
    negative: str | None = None,
    skip_unreadable: bool = False,
    config: str | Path | None = None,
    set: Overrides = (),
    overwrite: bool = False,
) -> Dataset:
    """Read images and labels, split them by patient, audit them, and write a dataset."""
    out = Path(out)
    options = {"group": group, "unlabelled": unlabelled, "negative": negative}
    settings = make_config(None, config, set, **options, skip_unreadable=skip_unreadable or None)
    paths = [Path(labels)] if isinstance(labels, str | Path) else [Path(path) for path in labels or ()]
    earlier = Earlier.named_by(Path(splits)) if splits else None
    table = Path(splits) if splits and not earlier else None
    inputs = Inputs.find(Path(images), paths, table, out, settings)
    signature = inputs.signature(settings.given() | ({"splits": earlier.splits.to_dict()} if earlier else {}))
    if not overwrite and (dataset := _made_from(signature, out)):
        say(f"{out} is up to date: no image, label or setting has changed. {_next_step(dataset)}")
        return dataset

    from detect.report.audit import write_audit  # matplotlib is slow to load, and not needed above

    earlier = earlier or Earlier.replaced_in(out, settings)
    with output_folder(out, DATASET, overwrite, inputs.label_files()) as staging:
        built = build(inputs, out, settings, earlier)
        refuse_one_cluster(built)
        built.save(staging, signature)
        write_audit(staging / REPORT, built, settings)
    say(f"Look at {out / REPORT}. {_next_step(built.dataset)}")
    return built.dataset


def _made_from(signature: str, out: Path) -> Dataset | None:
    with suppress(UserError):
        if describe(out)["inputs"] == signature:
            return Dataset.load(out)
    return None


def _next_step(dataset: Dataset) -> str:
    if not len(dataset.rows("train", "val")):
        return f"All of it is test data. Next: detect compare RUN --dataset {dataset.path} --out results"
    if problems := training_problems(dataset):
        return f"No model can be trained on this dataset. {problems[0]}"
    folds = "" if len(dataset.rows("val")) else " --folds 5"
    return f"Next: detect train {dataset.path} --out run{folds}"
