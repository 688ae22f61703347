"""What DICOM headers say of patients and scanners, as columns to describe and divide a dataset by.

No value can name a person or a place: there is no date, ages are coarse, and institutions are numbered.
"""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_tools.parallel import map_on_all_cores
from data_tools.pixels.frame import NotAnImage, Unreadable
from data_tools.pixels.read import decoding, kind_of
from data_tools.tables import BLANKS, simplify

TRAITS = ["sex", "age", "manufacturer", "scanner", "site", "view", "slice_thickness"]
BESIDE_TABLE = "dicom_"  # starts the name of a column that the label table has too
OLDEST = 90  # stands for any age from here on, since few people are older
_MOST_YEARS = 120  # a higher age is a mistake
_INFANT_YEARS = 2  # below it, an age has a decimal
_UNITS_A_YEAR = {"": 1, "Y": 1, "M": 12, "W": 52.18, "D": 365.25}
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([YMWD]?)[A-Z]*")
_DUMMY_BIRTH = date(1901, 1, 1)  # anonymisers write this date, or an earlier one
_SEXES = {"F": "female", "FEMALE": "female", "M": "male", "MALE": "male", "O": "other", "OTHER": "other"}
_UNSTATED = re.compile(r"anon\w*|unknown|removed|deidentified")
_COMPANY_WORD = re.compile(
    r"medical|mec|systems?|health(care|ineers)?|imaging|ultrasound|company|corp(oration)?|co|inc|ltd|llc|gmbh|ag"
)
_NOT_DICOM = r"(?i)\.(?:png|jpe?g|bmp|p[pgbn]m|tiff?|nii|gz|nrrd|nhdr|mha|mhd|hdr)$"
_SAMPLED = 5  # files of a series. The others are read only if these differ


def header_columns(root: Path, files: pd.Series, images: pd.DataFrame) -> pd.DataFrame:
    """Those of TRAITS that any image states, as text, under names that `images` does not have."""
    dicom = ~files.str.contains(_NOT_DICOM)
    series = (images["group"] + "\n" + images["series"]).where(images["series"] != "", files)
    listed = pd.DataFrame({"file": files, "series": series})[dicom].drop_duplicates("file")
    names = listed["file"].to_numpy(object)
    jobs = [names[rows].tolist() for rows in listed.groupby("series", sort=False).indices.values()]
    found = [traits for part in map_on_all_cores(partial(_of_series, root), jobs) for traits in part]
    by_file = pd.DataFrame(found, index=[file for job in jobs for file in job], columns=TRAITS).fillna("")
    by_file = by_file.loc[:, (by_file != "").any()]
    for name, key in {"manufacturer": _brand, "scanner": simplify, "site": simplify}.items():
        if name in by_file:
            by_file[name] = _one_spelling(by_file[name], key)
    if "site" in by_file:
        sites = by_file["site"][by_file["site"] != ""].unique()
        by_file["site"] = by_file["site"].map({site: f"site {number}" for number, site in enumerate(sites, 1)})
    taken = set(map(simplify, images))
    by_file = by_file.rename(columns=lambda name: BESIDE_TABLE + name if simplify(name) in taken else name)
    by_file = by_file[[name for name in by_file if simplify(name) not in taken]]
    return by_file.reindex(files).fillna("").astype(str).set_axis(images.index)


def _brand(manufacturer: str) -> str:
    """What GE MEDICAL SYSTEMS and GE Healthcare share: a maker's name changes with its product lines and years."""
    words = re.split(r"[\W_]+", manufacturer.casefold())
    return simplify("".join(word for word in words if not _COMPANY_WORD.fullmatch(word)) or manufacturer)


def _one_spelling(names: pd.Series, key: Callable[[str], str]) -> pd.Series:
    """SIEMENS and Siemens are one, spelled as is most common."""
    spellings = names.value_counts().index
    commonest = {key(name): name for name in reversed(spellings)}
    return names.map({name: commonest[key(name)] for name in spellings})


def _of_series(root: Path, files: list[str]) -> list[dict[str, str]]:
    sampled = np.unique(np.linspace(0, len(files) - 1, _SAMPLED).round().astype(int))
    read = {int(number): _of_file(root / files[number]) for number in sampled}
    if all(traits == read[0] for traits in read.values()):
        return [read[0]] * len(files)
    return [read.get(number) or _of_file(root / file) for number, file in enumerate(files)]


def _of_file(path: Path) -> dict[str, str]:
    import pydicom  # slow to load, and most datasets have no such file

    with suppress(NotAnImage, Unreadable), decoding():
        if kind_of(path) == "dicom":
            return _traits(pydicom.dcmread(path, force=True, stop_before_pixels=True))
    return {}


def _traits(data: Any) -> dict[str, str]:
    from data_tools.pixels.dicom_header import holder

    text = partial(_text, data)
    coded_views = data.get("ViewCodeSequence") or [{}]
    return {
        "sex": _SEXES.get(text("PatientSex").upper(), ""),
        "age": _age_text(_stated_years(text("PatientAge")) or _years_from_dates(text)),
        "manufacturer": text("Manufacturer"),
        "scanner": text("ManufacturerModelName"),
        "site": text("InstitutionName"),
        "view": text("ViewPosition").upper() or _text(coded_views[0], "CodeMeaning"),
        "slice_thickness": _millimetres(_text(holder(data, 0, "PixelMeasuresSequence"), "SliceThickness")),
    }


def _text(data: Any, tag: str) -> str:
    """Empty also for a value that cannot be parsed, or that an anonymiser left."""
    with suppress(Unreadable), decoding():
        text = " ".join(str(data.get(tag) or "").replace("\0", " ").split())
        return "" if text.lower() in BLANKS or _UNSTATED.fullmatch(simplify(text)) else text
    return ""


def _stated_years(text: str) -> float | None:
    """From 045Y, 006M or a bare number."""
    found = _AGE.fullmatch(text.upper())
    return float(found[1]) / _UNITS_A_YEAR[found[2]] if found else None


def _years_from_dates(text: Callable[[str], str]) -> float | None:
    born = _first_date([text("PatientBirthDate")])
    imaged = _first_date(map(text, ("StudyDate", "SeriesDate", "AcquisitionDate")))
    if not born or not imaged or born <= _DUMMY_BIRTH:
        return None
    birthdays = imaged.year - born.year - ((imaged.month, imaged.day) < (born.month, born.day))
    return birthdays if birthdays >= _INFANT_YEARS else (imaged - born).days / _UNITS_A_YEAR["D"]


def _first_date(texts: Iterable[str]) -> date | None:
    for text in texts:
        with suppress(ValueError):
            return date.fromisoformat(text.replace(".", ""))
    return None


def _age_text(years: float | None) -> str:
    """An age of exactly 0 is an anonymiser's."""
    if years is None or not 0 < years <= _MOST_YEARS:
        return ""
    return f"{round(years, 1):g}" if years < _INFANT_YEARS else str(min(int(years), OLDEST))


def _millimetres(text: str) -> str:
    with suppress(ValueError):
        value = float(text.replace(",", "."))
        if math.isfinite(value) and value > 0:
            return f"{value:.3g}"
    return ""
