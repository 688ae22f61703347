"""Attaching label rows to the images that they speak of.

Rows gain `file`, a number of the matcher's files; `image`, a row number of `images`; either is -1 where
there is none. A row about a whole volume or patient is repeated for each image, and marked `shared`.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from data_tools.catalogue.names import folder_of
from data_tools.errors import UserError
from data_tools.labels.label_file import Context
from data_tools.labels.matching import Matcher, without_zeros
from data_tools.labels.source import DRAWN, Source
from data_tools.labels.tabular.dicom_keys import refuse_two_numberings


def _folders_of(images: pd.DataFrame) -> pd.Series:
    return pd.Series([folder_of(file) for file in images["file"].tolist()], images.index, dtype=str)


def _known_names(images: pd.DataFrame) -> set[str]:
    """What a patient may be called: as any folder, or as in a header."""
    folders = {part for path in _folders_of(images).unique() for part in path.split("/")}
    return folders | set(images["patient"].unique())


def restore_zeros(sources: list[Source], images: pd.DataFrame, pattern: str | None) -> list[Source]:
    """In tables of patients, 49 becomes 049 where the images know only that."""
    rows = pd.concat([source.rows[["name", "patient"]] for source in sources])
    listed = set(rows["patient"][rows["name"] == ""].unique())
    if not any(without_zeros(name).isdecimal() for name in listed):
        return sources
    known = _known_names(images) | set(rows["patient"][rows["name"] != ""].unique())
    if pattern not in (None, "image"):
        known |= set(images["image_id"].str.extract(pattern)[0].dropna())
    free = [name for name in known - listed if name.isdecimal()]
    counts = Counter(map(without_zeros, free))
    padded = {without_zeros(name): name for name in free if counts[without_zeros(name)] == 1}
    spelling = {name: padded.get(without_zeros(name), name) for name in listed - known}

    def respell(cells: pd.Series) -> pd.Series:
        return cells.map({name: spelling.get(name, name) for name in cells.unique()}).astype(str)

    return [replace(source, rows=source.rows.assign(patient=respell(source.rows["patient"]))) for source in sources]


def attach_to_files(source: Source, images: pd.DataFrame, context: Context) -> pd.DataFrame:
    matcher = context.matcher
    rows = source.rows.copy()
    named = rows["name"] != ""
    framed = rows["name"][rows["name"].str.contains("#", regex=False)].str.extract(r"^(.+)#(\d+)(?:\.png)?$").dropna()
    framed = framed[[matcher.find(name) < 0 for name in rows["name"][framed.index]]] if len(framed) else framed
    if len(framed):  # our own NAME#FRAME
        rows.loc[framed.index, ["name", "slice"]] = framed.to_numpy()
    rows["slice"] = rows["slice"].str.replace(r"[.,]0+$", "", regex=True)
    rows["file"] = -1
    rows.loc[named, "file"] = np.array(matcher.find_all(rows["name"][named].tolist()), int)
    if not named.all():
        rows.loc[~named, "file"] = _files_of_patients(rows[~named], images, matcher)
        refuse_two_numberings(rows[~named & (rows["slice"] != "") & (rows["file"] >= 0)], context)
    return _attach_to_frames(rows, images, matcher)


def _files_of_patients(rows: pd.DataFrame, images: pd.DataFrame, matcher: Matcher) -> np.ndarray:
    """A patient's name is that of a folder with a file for each slice, or of a file."""
    patients = rows["patient"].tolist()
    if (rows["slice"] != "").any():
        files = np.array(matcher.find_all((rows["patient"] + "/" + rows["slice"]).tolist(), loosely=False))
        if (files < 0).all():
            files = np.array(matcher.find_slices(patients, rows["slice"].tolist()))
        if (files >= 0).any():
            return files
    elif rows["patient"].isin(_known_names(images)).any():  # patient 1 is the folder of that name, and not 1.dcm
        return np.full(len(rows), -1)
    return np.array(matcher.find_all(patients, loosely=False))


def _attach_to_frames(rows: pd.DataFrame, images: pd.DataFrame, matcher: Matcher) -> pd.DataFrame:
    spans = images.reset_index().groupby("file", sort=False)["index"].agg(["first", "size"])
    if "copies" in images:  # a label on a second copy of a slice is one on the slice
        pairs = zip(images["file"].tolist(), images["copies"].tolist(), strict=True)
        originals = {copy: file for file, copies in pairs for copy in copies if copy not in spans.index}
        spans = pd.concat([spans, spans.loc[list(originals.values())].set_axis(list(originals))])
    spans = spans.reindex(matcher.files).fillna(0).astype(int)
    first = np.append(spans["first"].to_numpy(), 0)[rows["file"]]
    frames = np.append(spans["size"].to_numpy(), 0)[rows["file"]]
    rows["image"] = np.where(frames > 0, first, -1)

    sliced = (frames > 1) & (rows["slice"] != "").to_numpy()
    index = pd.to_numeric(rows["slice"][sliced], errors="coerce").to_numpy(float)
    if (outside := ~((index >= 0) & (index < frames[sliced]) & (index % 1 == 0))).any():
        row = rows[sliced].iloc[outside.argmax()]
        raise UserError(f"{row['where']}: the volume has no slice {row['slice']}. Slices count from 0.")
    rows.loc[sliced, "image"] += index.astype(int)
    rows["shared"] = (frames > 1) & ~sliced
    if (loose := rows["shared"] & rows["state"].isin(DRAWN)).any():
        raise UserError(f"{rows['where'][loose].iloc[0]}: a box on a volume needs a `slice` column.")
    rows = rows.loc[rows.index.repeat(np.where(rows["shared"], frames, 1))]
    rows["image"] += rows.groupby(level=0).cumcount().to_numpy()
    return rows.reset_index(drop=True)


def patients_from_labels(rows: pd.DataFrame, images: pd.DataFrame) -> pd.Series:
    """Each image's patient by the tables: named in its row, or by a folder above it. Empty if neither."""
    stated = rows[(rows["image"] >= 0) & (rows["patient"] != "")].drop_duplicates(["image", "patient"])
    if (twice := stated.duplicated("image")).any():
        row = stated[twice].iloc[0]
        raise UserError(f"{row['where']}: {images['image_id'][row['image']]} is given to two different patients.")
    patients = stated.set_index("image")["patient"].reindex(images.index)
    if known := set(rows["patient"].unique()) - {""}:
        folders = _folders_of(images)
        owner = {path: next((part for part in path.split("/") if part in known), None) for path in folders.unique()}
        patients = patients.fillna(folders.map(owner))
    return patients.fillna("").astype(str)


def attach_to_patients(rows: pd.DataFrame, identities: list[pd.Series]) -> pd.DataFrame:
    """`identities` give each image's patient, and the first that knows a row's patient counts."""
    about_patient = (rows["image"] < 0) & (rows["name"] == "") & (rows["slice"] == "")
    waiting = rows[about_patient]
    done = [rows[~about_patient]]
    for identity in identities:
        members = pd.DataFrame({"patient": identity, "image": identity.index})
        joined = waiting.drop(columns="image").merge(members, on="patient")
        joined["shared"] = joined["patient"].map(identity.value_counts()) > 1
        if (loose := joined["shared"] & joined["state"].isin(DRAWN)).any():
            raise UserError(
                f"{joined['where'][loose].iloc[0]}: on which of the patient's images is this box? Name the column "
                "that says so with --set columns.image=NAME or --set columns.slice=NAME."
            )
        done.append(joined)
        waiting = waiting[~waiting["patient"].isin(identity)]
    return pd.concat([part for part in [*done, waiting] if len(part)] or [rows], ignore_index=True)
