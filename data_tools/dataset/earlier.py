"""The splits of an earlier dataset, which its patients keep when others are added."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from data_tools.dataset.folder import DESCRIPTION, PATIENTS, describe
from data_tools.dataset.splits import assign_splits, read_splits, split_problems
from data_tools.errors import UserError, some
from data_tools.notes import Notes
from data_tools.settings import DataSettings

_SPLIT_SETTINGS = ("group", "fractions", "split_seed")
_FOR_TRAINING = ["train", "val"]


@dataclass(frozen=True)
class Earlier:
    folder: Path
    splits: pd.Series  # by group
    asked_for: bool  # by --splits. Otherwise it is the dataset that is being overwritten

    @classmethod
    def named_by(cls, splits: Path) -> Earlier | None:
        """If --splits is a dataset or its patients.csv, and not a table of the user's."""
        folder = splits.parent if splits.name == PATIENTS else splits
        if splits.is_dir() or (folder / DESCRIPTION).is_file():
            return cls(folder, _splits_of(folder), asked_for=True)
        return None

    @classmethod
    def replaced_in(cls, out: Path, settings: DataSettings) -> Earlier | None:
        """If `out` holds a dataset that was split by the same settings."""
        with suppress(UserError):
            given = describe(out)["settings"]
            before = DataSettings(**{name: given[name] for name in _SPLIT_SETTINGS if name in given})
            if all(getattr(before, name) == getattr(settings, name) for name in _SPLIT_SETTINGS):
                return cls(out, _splits_of(out), asked_for=False)
        return None

    def extend(self, images: pd.DataFrame, supplied: pd.Series, settings: DataSettings, notes: Notes) -> pd.DataFrame:
        """As `assign_splits`, with the earlier patients where they were."""
        if self.asked_for:
            self._require_some_of(images["group"])
            supplied = pd.Series("", images.index)
        elif self._stands_in_the_way(images, supplied, settings):
            notes.add("splits drawn afresh", ["all"], "the earlier ones could not be trained on")
            return assign_splits(images, supplied, settings, notes)
        images = assign_splits(images, supplied, settings, notes, self.splits)
        if (images["group"].map(self.splits) == images["split"]).any():
            reason = "only new patients were drawn. For a fresh draw, change split_seed or --out, and omit --splits"
            notes.add("splits kept from an earlier dataset", [self.folder.resolve().name], reason)
        return images

    def _require_some_of(self, groups: pd.Series) -> None:
        if not groups.isin(self.splits.index).any():
            raise UserError(
                f"--splits {self.folder} has none of these patients: it lists {some(self.splits.index, 3)}, and "
                f"here are {some(groups.unique(), 3)}. Use the same IMAGES folder and --group as it did."
            )

    def _stands_in_the_way(self, images: pd.DataFrame, supplied: pd.Series, settings: DataSettings) -> bool:
        """As after a first attempt with wrong labels: no model can come of these splits, but one can of fresh ones."""

        def trainable(earlier: pd.Series | None) -> bool:
            return not split_problems(assign_splits(images, supplied, settings, Notes(), earlier), _FOR_TRAINING)

        return not trainable(self.splits) and trainable(None)


def _splits_of(folder: Path) -> pd.Series:
    left_out = describe(folder).get("left_out", {})
    return pd.Series(left_out | read_splits(folder / PATIENTS).to_dict(), dtype=str)
