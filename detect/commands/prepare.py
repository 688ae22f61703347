"""`detect prepare`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from data_tools.console import say
from data_tools.dataset.build import build
from data_tools.dataset.folder import DATASET, FORMAT, Dataset
from data_tools.errors import UserError
from data_tools.labels.inputs import Inputs
from data_tools.results import output_folder, read_description
from data_tools.tables import write_table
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
    inputs = Inputs.find(Path(images), paths, Path(splits) if splits else None, out, settings)
    signature = inputs.signature(settings.given())
    with suppress(UserError):
        if not overwrite and read_description(out / "dataset.json", "dataset", FORMAT)["inputs"] == signature:
            dataset = Dataset.load(out)
            say(f"{out} is up to date: no image, label or setting has changed.")
            return dataset

    from detect.report.audit import write_audit  # matplotlib is slow to load, and not needed above

    with output_folder(out, DATASET, overwrite, inputs.label_files()) as staging:
        built = build(inputs, out, settings)
        built.dataset.save(staging, signature)
        write_table(staging / "duplicates.csv", built.duplicates)
        write_table(staging / "notes.csv", built.notes)
        write_audit(staging / "report.html", built, settings)
    say(f"Look at {out / 'report.html'}. Next: detect train {out} --out run")
    return built.dataset
