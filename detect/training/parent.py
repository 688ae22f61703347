"""Fine-tuning an earlier run: what is kept of it, and what its ancestors have seen."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from data_tools.console import say
from data_tools.dataset.folder import Dataset
from data_tools.dataset.seen import only_validated, seen_images
from data_tools.errors import UserError, some
from data_tools.pixels.preprocessing import UNIT_NAMES, Preprocessing
from detect.config import Config
from detect.models.factory import build
from detect.models.network import Network
from detect.run import Run, places
from detect.run.description import Ancestor, Description
from detect.run.folder import RUN_FILE

# The weights mean nothing without these.
_KEPT = (
    "backbone", "architecture", "last_stride", "slices", "normalize",
    "intensity", "windows", "percentiles", "scale", "colour", "equalize",
)  # fmt: skip
_OFFERED = ("width", "stride", "hu_offset", "resize", "interpolation")  # unless the user sets another


@dataclass(frozen=True)
class Parent:
    run: Run
    key: str  # the hash of its weights

    @classmethod
    def load(cls, path: str | Path) -> Parent:
        run = Run.load(path)
        files = [run.weights(run.description.members(model)[0]) for model in run.description.models]
        if missing := [file for file in files if not file.is_file()]:
            raise UserError(f"--from {path}: {missing[0]} is missing. Give a whole run, as `detect train` wrote it.")
        parent = cls(run, places.key_of(*files))
        places.remember(parent.key, run.path)
        return parent

    @classmethod
    def of(cls, child: Description, given: str | Path | None) -> Parent | None:
        """That of a run which is resumed."""
        key = child.lineage[0].weights if child.lineage else None
        if given and cls.load(given).key != key:
            raise UserError(f"--resume keeps the run's own start, which was not {given}. Leave out --from.")
        if key is None:
            return None
        for place in [Path(given)] if given else places.recall(key):
            if (place / RUN_FILE).is_file() and (parent := cls.load(place)).key == key:
                return parent
        raise UserError("The run that this one is fine-tuned from was not found. Give it with --from RUN.")

    def settings(self, prepared: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the dataset, under what the parent hands down."""
        used = self.run.description.resolved_settings()
        offered = {name: used[name] for name in _OFFERED}
        return offered | dict(prepared) | {name: used[name] for name in _KEPT} | {"weights": None}

    def decided(self, name: str, value: object) -> bool:
        """Whether a setting of the plan has this value because the parent had it."""
        return name in (*_KEPT, *_OFFERED) and value == getattr(self.run.description.plan, name)

    def refuse_changes(self, config: Config) -> None:
        used = self.run.description.resolved_settings()
        asked = config.model_dump(mode="json")
        changed = [name for name in _KEPT if asked[name] != used[name]]
        if config.weights != "pretrained":
            changed.append("weights")
        if changed:
            raise UserError(
                f"--from keeps the backbone and intensity mapping of {self.run.path}, and these settings differ: "
                f"{some(changed, 20)}. Leave them out, or train without --from."
            )

    def refuse_misfit(self, dataset: Dataset) -> None:
        description = self.run.description
        if description.plan.slices == 3 and (dataset.images["series"] == "").any():
            raise UserError(
                f"{self.run.path} reads neighbouring slices, and the images of {dataset.path} have no order. "
                "Prepare them with --set series=PATTERN, or train without --from."
            )
        if description.fingerprint != dataset.fingerprint:
            self._refuse_seen(dataset)

    def _refuse_seen(self, dataset: Dataset) -> None:
        """Validation may go on with images that were only ever validated on."""
        images = dataset.images
        seen = images["image_id"].isin(seen_images(self.run.path, dataset))
        validated = images["pixel_hash"].isin(self.validated())
        leaks = {"test": seen, "val": seen & ~validated}
        for split, leaking in leaks.items():
            if len(ids := images["image_id"][leaking & (images["split"] == split)]):
                raise UserError(
                    f"Images in the {split} split of {dataset.path} ({len(ids):,}) were seen by {self.run.path} or its "
                    f"ancestors, or are copies or from the same examinations: {some(ids, 3)}. Put their patients in "
                    "train with --splits; given the earlier dataset's folder, it keeps that dataset's splits."
                )

    def validated(self) -> set[str]:
        """The pixel hashes of the images that it and its ancestors validated on, and never trained on."""
        hashes = only_validated(self.run.path)
        if not hashes and not self.run.description.lineage:  # runs before format 3 do not mark them
            with suppress(UserError):
                dataset = self.run.dataset()
                hashes = set(dataset.images["pixel_hash"].iloc[dataset.rows("val")])
        return hashes

    def preprocessing(self, config: Config, dataset: Dataset, size: tuple[int, int]) -> Preprocessing:
        own = self.run.description.preprocessing
        found = set(dataset.images["units"])
        if config.hu_offset is not None:
            found = {"hounsfield" if units == "deep" else units for units in found}
        if unknown := sorted(found - set(own.units)):
            raise UserError(
                f"{dataset.path} holds {UNIT_NAMES[unknown[0]]}, and the intensity mapping of {self.run.path} is for "
                f"{' and '.join(UNIT_NAMES[units] for units in own.units)}. Train without --from."
            )
        changes = {name: getattr(config, name) for name in _OFFERED if name in Preprocessing.model_fields}
        upright = bool((dataset.images["turn"] != "").any())
        return own.model_copy(update=changes | {"canvas": size, "upright": upright})

    def lineage(self) -> list[Ancestor]:
        description = self.run.description
        own = Ancestor(
            weights=self.key,
            fingerprint=description.fingerprint,
            findings=description.task.findings,
            saw=description.saw,
        )
        return [own, *description.lineage]

    def hand_down(self, model: str, network: Network) -> None:
        """Fill `network` with the parent's weights; of its first fold, if it has folds."""
        description = self.run.description
        source = model if model in description.models else description.models[0]
        weights = load_file(self.run.weights(description.members(source)[0]))
        fresh = network.state_dict()
        if source == model:
            with torch.random.fork_rng(devices=[]):
                theirs = build(model, description).class_rows()
            for name, ours in network.class_rows().items():
                weights[name] = _matched_rows(weights[name], theirs[name], ours)
        else:
            say(f"{self.run.path} has no {model}, so this one starts from the backbone of its {source}.")
            weights = {name: value for name, value in weights.items() if name.startswith("backbone.")}
        fitting = {name: value for name, value in weights.items() if name in fresh and value.shape == fresh[name].shape}
        if source == model and (unfit := [name for name in fresh if name not in fitting]):
            say(f"These weights of the {model} have a new shape, and start afresh: {some(unfit, 4)}.")
        network.load_state_dict(fitting, strict=False)


def _matched_rows(weights: Tensor, theirs: Sequence[str | None], ours: Sequence[str | None]) -> Tensor:
    """Rows by name. A new class starts as the mean of the known findings, so that it tells a finding from none."""
    groups = weights.unflatten(0, (len(theirs), -1))
    findings = [place for place, name in enumerate(theirs) if name is not None]
    unnamed = (place for place, name in enumerate(theirs) if name is None)
    rows = []
    for name in ours:
        if name is None:
            place = next(unnamed, None)
            rows.append(torch.zeros_like(groups[0]) if place is None else groups[place])
        else:
            rows.append(groups[theirs.index(name)] if name in theirs else groups[np.array(findings)].mean(0))
    return torch.cat(rows)
