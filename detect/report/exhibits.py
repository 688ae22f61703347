"""The images of the audit, as lists of the viewer: duplicates, those behind each warning, and samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.dataset.audit import INCOMPLETE_PATIENTS, Check
from data_tools.dataset.build import Built
from data_tools.dataset.folder import DUPLICATES, NOTES, Dataset
from data_tools.dataset.splits import LEAKS
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.status import has_finding, is_boxed, is_known, is_negative, is_unboxed
from detect.report.page import Link, counted
from detect.report.viewer.content import (
    Boxes,
    Coded,
    Content,
    Rows,
    Worklist,
    address_name,
    in_reading_order,
    layout_of,
)
from detect.report.viewer.embedding import Embedded, Limits, embed, taking_turns
from detect.report.viewer.readings import UNBOXED, facts_of

# Lower than the comparison's, as `prepare` is run again and again, and then decodes nothing else.
LIMITS = Limits(megabytes=8, images=400, megapixels=300)
MOST_ENTRIES = 2000  # of one list; a warning may be about every image of a huge dataset
_SAMPLES = 14  # two rows
_SAMPLED_VOLUMES = 4  # each is decoded whole
_DRAWN_FOR_EACH = 50  # rows drawn for each one kept, so that a rare class is likely among them
_LEFT_OUT = "left out"


@dataclass(frozen=True)
class Exhibits:
    content: Content
    embedded: Embedded
    of_checks: list[Link | None]
    of_notes: dict[tuple[str, str], Link]  # by what was done, and why
    duplicates: Link | None
    samples: list[Link]


@dataclass(frozen=True)
class _Exhibit:
    name: str
    title: str
    entries: pd.DataFrame  # `image_id`; for pairs, the columns of duplicates.csv

    @property
    def paired(self) -> bool:
        return "other_id" in self.entries

    @property
    def listed(self) -> pd.DataFrame:
        return self.entries.head(MOST_ENTRIES)

    @property
    def image_ids(self) -> np.ndarray:
        """The two of a pair follow each other."""
        return self.listed.filter(["image_id", "other_id"]).to_numpy(object).ravel()

    def link(self, words: str = "See {}") -> Link:
        count = counted(len(self.entries), "pair" if self.paired else "image")
        if len(self.entries) > MOST_ENTRIES:
            count = f"the first {MOST_ENTRIES:,} of {count}"
        return Link(words.format(count), {"list": self.name})

    def worklist(self, ids: pd.Index) -> Worklist:
        rows = ids.get_indexer(self.listed["image_id"])
        if not self.paired:
            return Worklist(self.name, self.title, "images", rows)
        beside = ids.get_indexer(self.listed["other_id"])
        remarks = Coded.of(self.listed[["kind", "labels_conflict"]], _remark)
        return Worklist(self.name, self.title, "images", rows, beside=beside, remarks=remarks)


def _remark(kind: str, labels_conflict: bool) -> dict[str, str | bool]:
    return {"text": f"{kind}, labels conflict" if labels_conflict else kind, "warning": bool(labels_conflict)}


def _of_images(name: str, title: str, image_ids: Iterable[str]) -> _Exhibit:
    return _Exhibit(name, title, pd.DataFrame({"image_id": image_ids}).drop_duplicates())


def choose_exhibits(built: Built, checks: Sequence[Check], preprocessing: Preprocessing) -> Exhibits:
    dataset = built.dataset
    pairs = built.duplicates.sort_values(["labels_conflict", "kind"], ascending=[False, True], kind="stable")
    duplicates = _Exhibit("duplicates", "Duplicates", pairs) if len(pairs) else None
    of_checks = [_of_check(f"check-{number}", check, built, duplicates) for number, check in enumerate(checks, 1)]
    of_notes = _of_notes(built)
    samples = _samples(dataset)
    offered = [duplicates, *samples, *of_checks, *of_notes.values()]
    exhibits = list({exhibit.name: exhibit for exhibit in offered if exhibit and len(exhibit.entries)}.values())

    images = _described(dataset, built.left_out, np.concatenate([exhibit.image_ids for exhibit in exhibits]))
    ids = pd.Index(images["image_id"])
    listed = taking_turns([ids.get_indexer(exhibit.image_ids) for exhibit in exhibits])
    embedded = embed(dataset, images, preprocessing, LIMITS, listed)
    patients = images[["group"]].drop_duplicates()
    content = Content(
        images=Rows(ids.tolist(), facts_of(images, dataset.task)),
        patients=Rows(patients["group"].tolist(), facts_of(patients, dataset.task)),
        layout=layout_of(images, patients, whole=False),
        pictures=embedded.pictures,
        true_boxes=Boxes.of(dataset.boxes, images["image_id"]),
        lists=[exhibit.worklist(ids) for exhibit in exhibits],
    )
    return Exhibits(
        content=content,
        embedded=embedded,
        of_checks=[exhibit.link() if exhibit else None for exhibit in of_checks],
        of_notes={key: exhibit.link() for key, exhibit in of_notes.items()},
        duplicates=duplicates.link("See {} side by side") if duplicates else None,
        samples=[Link(exhibit.title, {"list": exhibit.name}) for exhibit in samples],
    )


def _of_check(name: str, check: Check, built: Built, duplicates: _Exhibit | None) -> _Exhibit | None:
    """The images that it names, or else those of the file that it refers to. Pairs are shown side by side."""
    title = check.text.partition(". ")[0].removesuffix(".")
    if not check.images and NOTES in check.text:
        return _of_images(name, title, built.notes["item"][built.notes["what"] == LEAKS])
    if not check.images:
        return duplicates if DUPLICATES in check.text else None
    exhibit = _of_images(name, title, check.images)
    if duplicates is None:
        return exhibit
    ids = exhibit.entries["image_id"]
    pairs = duplicates.entries
    within = pairs[pairs["image_id"].isin(ids) & pairs["other_id"].isin(ids)]
    if not (ids.isin(within["image_id"]) | ids.isin(within["other_id"])).all():
        return exhibit
    return duplicates if len(within) == len(pairs) else _Exhibit(name, title, within)


def _of_notes(built: Built) -> dict[tuple[str, str], _Exhibit]:
    """Those that are about images. The others name label files, or files that are no images."""
    notes = built.notes
    images = built.dataset.images
    is_image = notes["what"].str.startswith("images ") | notes["item"].isin(images["image_id"])
    notes = notes.assign(image_id=notes["image_id"].mask(is_image, notes["item"]))
    exhibits: dict[tuple[str, str], _Exhibit] = {}
    for (what, reason), ids in notes[notes["image_id"] != ""].groupby(["what", "reason"], sort=False)["image_id"]:
        shown = _of_same_patients(images, ids) if what == INCOMPLETE_PATIENTS else ids
        if len(shown):
            exhibits[what, reason] = _of_images(f"note-{len(exhibits) + 1}", what.capitalize(), shown)
    return exhibits


def _of_same_patients(images: pd.DataFrame, image_ids: pd.Series) -> pd.Series:
    groups = images["group"][images["image_id"].isin(image_ids)]
    return in_reading_order(images[images["group"].isin(groups)])["image_id"]


def _samples(dataset: Dataset) -> list[_Exhibit]:
    images = dataset.images
    status = images["status"]
    if dataset.task.has_boxes:
        kinds = {"boxed": is_boxed(status), UNBOXED: is_unboxed(status)}
    else:
        kinds = {"with a finding" if dataset.task.has_any else "each class": has_finding(status)}
    kinds |= {"no finding": is_negative(status), "unknown": ~is_known(status)}
    return [
        _of_images(
            name=address_name(f"samples {kind}"),
            title=f"Samples: {kind}",
            image_ids=images["image_id"][spread(dataset, images[chosen], _SAMPLES)],
        )
        for kind, chosen in kinds.items()
        if chosen.any()
    ]


def spread(dataset: Dataset, images: pd.DataFrame, count: int) -> list[int]:
    """A fixed random choice of rows that takes the classes in turn, from few enough volumes to be quick."""
    shuffled = images.sample(min(len(images), _DRAWN_FOR_EACH * count), random_state=0)
    volumes = dataset.files[shuffled.index][shuffled["frame"] >= 0]
    shuffled = shuffled.drop(volumes.index[~volumes.isin(volumes.unique()[:_SAMPLED_VOLUMES])])
    return shuffled.groupby("label").cumcount().sort_values(kind="stable").index[:count].tolist()


def _described(dataset: Dataset, left_out: pd.DataFrame, image_ids: np.ndarray) -> pd.DataFrame:
    """Rows of images.csv, each once. An image that was left out of the dataset has no split, and no boxes."""
    wanted = pd.DataFrame({"image_id": pd.unique(image_ids)}, dtype=dataset.images["image_id"].dtype)
    known = dataset.images[dataset.images["image_id"].isin(wanted["image_id"])]
    images = wanted.merge(pd.concat([known, left_out]), how="left", on="image_id")
    width, height = dataset.images[["width", "height"]].median()
    frames = images["image_id"].str.extract(r"#(\d+)$")[0].astype(float).fillna(-1)
    words = dict.fromkeys(["group", "series", "status", "label"], "")
    images = images.fillna({**words, "split": _LEFT_OUT, "frame": frames, "width": width, "height": height})
    return images.astype(dict.fromkeys(["frame", "width", "height"], int))
