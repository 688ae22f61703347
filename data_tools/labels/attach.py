"""Attaching label rows to the images that they speak of."""

import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.labels.matching import Matcher
from data_tools.labels.source import Source
from data_tools.notes import Notes


def attach_to_files(source: Source, images: pd.DataFrame, matcher: Matcher) -> pd.DataFrame:
    """The source's rows with `image`, a row number of `images` or -1.

    A row about a whole volume is repeated for each frame, marked `shared`.
    """
    rows = source.rows.assign(shared=False)
    named = rows["name"] != ""
    written = rows["name"].str.extract(r"^(.+)#(\d+)$") if named.any() else None
    if written is not None and (framed := written[0].notna()).any():  # our own NAME#FRAME
        framed &= np.array(matcher.find_all(rows["name"].tolist(), loosely=False)) < 0
        rows.loc[framed, ["name", "slice"]] = written[framed].to_numpy()
    rows["slice"] = rows["slice"].str.replace(r"\.0+$", "", regex=True)

    if named.any():
        file = np.array(matcher.find_all(rows["name"].tolist()))
    else:  # a patient's name is that of a file, or of a folder with a file for each slice
        file = np.full(len(rows), -1)
        if (rows["slice"] != "").any():
            file = np.array(matcher.find_all((rows["patient"] + "/" + rows["slice"]).tolist(), loosely=False))
        # Patient 1 is the folder or the DICOM patient of that name, if there is one, and not 1.dcm.
        folders = {part for path in images["file"].str.rpartition("/")[0].unique() for part in path.split("/")}
        known = rows["patient"].isin(folders | set(images["patient"].unique())).any()
        if (file < 0).all() and not (known and (rows["slice"] == "").all()):
            file = np.array(matcher.find_all(rows["patient"].tolist(), loosely=False))

    spans = images.reset_index().groupby("file", sort=False)["index"].agg(["first", "size"])
    spans = spans.reindex(matcher.files).fillna(0).astype(int)
    first, frames = (np.append(spans[column].to_numpy(), 0)[file] for column in ("first", "size"))
    rows["image"] = np.where(frames > 0, first, -1)

    in_volume = frames > 1
    sliced = in_volume & (rows["slice"] != "").to_numpy()
    index = pd.to_numeric(rows["slice"][sliced], errors="coerce").to_numpy(float)
    if (outside := ~((index >= 0) & (index < frames[sliced]) & (index % 1 == 0))).any():
        row = rows[sliced].iloc[outside.argmax()]
        raise UserError(f"{row['where']}: the volume has no slice {row['slice']}. Slices count from 0.")
    rows.loc[sliced, "image"] += index.astype(int)
    whole = in_volume & ~sliced
    if (loose := whole & (rows["state"] == "box")).any():
        raise UserError(f"{rows['where'][loose].iloc[0]}: a box on a volume needs a `slice` column.")
    rows["shared"] = whole
    rows = rows.loc[rows.index.repeat(np.where(whole, frames, 1))]
    rows["image"] += rows.groupby(level=0).cumcount().to_numpy()
    return rows.reset_index(drop=True)


def patients_from_labels(rows: pd.DataFrame, images: pd.DataFrame) -> pd.Series:
    """Each image's patient by the tables: named in its row, or by a folder above it. Empty if neither."""
    stated = rows[(rows["image"] >= 0) & (rows["patient"] != "")].drop_duplicates(["image", "patient"])
    if (twice := stated.duplicated("image")).any():
        row = stated[twice].iloc[0]
        raise UserError(f"{row['where']}: {images['image_id'][row['image']]} is given to two different patients.")
    patients = stated.set_index("image")["patient"].reindex(images.index)
    if known := set(rows["patient"]) - {""}:
        folders = images["file"].str.rpartition("/")[0]
        owner = {path: next((p for p in path.split("/") if p in known), None) for path in folders.unique()}
        patients = patients.fillna(folders.map(owner))
    return patients.fillna("").astype(str)


def attach_to_patients(rows: pd.DataFrame, identities: list[pd.Series]) -> pd.DataFrame:
    """Repeat each row about a whole patient for each of the patient's images."""
    about_patient = (rows["image"] < 0) & (rows["name"] == "") & (rows["slice"] == "")
    waiting, done = rows[about_patient], [rows[~about_patient]]
    for identity in identities:
        members = pd.DataFrame({"patient": identity, "image": identity.index})
        joined = waiting.drop(columns="image").merge(members, on="patient")
        joined["shared"] = joined["patient"].map(identity.value_counts()) > 1
        if (loose := joined["shared"] & (joined["state"] == "box")).any():
            raise UserError(f"{joined['where'][loose].iloc[0]}: on which of the patient's images is this box?")
        done.append(joined)
        waiting = waiting[~waiting["patient"].isin(identity)]
    return pd.concat([part for part in [*done, waiting] if len(part)] or [rows], ignore_index=True)


def drop_absent(rows: pd.DataFrame, images: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    absent = rows["image"] < 0
    names = rows["name"].mask(rows["name"] == "", (rows["patient"] + "/" + rows["slice"]).str.rstrip("/"))
    for source, found in (~absent).groupby(rows["source"]).any().items():
        if not found:
            wanted = names[rows["source"] == source].unique()
            raise UserError(
                f"{source}: no label matches an image. Labels name {some(wanted, 3)}; "
                f"the images are {some(images['image_id'], 3)}. Check IMAGES and --labels."
            )
    notes.add("labels without an image", names[absent].unique(), "no such image was read")
    return rows[~absent]
