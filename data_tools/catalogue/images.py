"""The images that `prepare` uses."""

from pathlib import Path

import pandas as pd

from data_tools.catalogue.series import place
from data_tools.errors import UserError, some
from data_tools.notes import Notes
from data_tools.settings import DataSettings


def usable_images(scanned: pd.DataFrame, root: Path, settings: DataSettings, notes: Notes) -> pd.DataFrame:
    failed = scanned[scanned["problem"] != ""]
    unreadable = failed[failed["is_image"].astype(bool)]
    if len(unreadable) and not settings.skip_unreadable:
        listing = "".join(f"\n  {root / row.file}: {row.problem}" for row in unreadable.itertuples())
        raise UserError(f"{len(unreadable):,} files cannot be read:{listing}\nFix them, or add --skip-unreadable.")
    for row in failed.itertuples():
        notes.add("unreadable files skipped" if row.is_image else "other files skipped", [row.file], row.problem)
    images = scanned[scanned["problem"] == ""]
    if settings.keep_size:
        odd = (images[["width", "height"]] != list(settings.keep_size)).any(axis=1)
        notes.add("images left out", images["file"][odd], "their size is not {}×{}".format(*settings.keep_size))
        images = images[~odd]
    if images.empty:
        raise UserError(f"{root}: no image to use. DICOM, NIfTI, PNG, TIFF, JPEG, BMP and PPM are read.")

    images = images.reset_index(drop=True)
    images["image_id"] = images["file"].mask(images["frame"] >= 0, images["file"] + "#" + images["frame"].astype(str))
    columns = (images[name].tolist() for name in ("file", "frame", "series", "position"))
    places = [
        place(file, None if frame < 0 else frame, series, None if position != position else position, settings.series)
        for file, frame, series, position in zip(*columns, strict=True)
    ]
    images["series"], images["position"] = zip(*places, strict=True)
    if settings.series and (loose := images["series"] == "").any():
        raise UserError(
            f"series='{settings.series}' finds no series and slice number in {some(images['image_id'][loose], 3)}."
        )
    return images
