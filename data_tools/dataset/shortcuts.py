"""Whether the label can be told from how an image was made or stored, which a model would learn in its place.

Every test takes one image of each patient, so that its cases are independent.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.dataset.folder import IMAGE_COLUMNS, Dataset
from data_tools.tables import simplify

_COLUMNS = re.compile(
    r"(dicom)?(scanner|manufacturer|vendor|device|machine|camera|(study|clinical)?(site|centre|center)|hospital"
    r"|institution|clinic|source|dataset)s?(model)?(id|name|code|no|number)?"
)
_SAME_TYPE = {".jpeg": ".jpg", ".tiff": ".tif", ".dicom": ".dcm"}
_LEAST_AUROC = 0.65  # in a large dataset, a weaker link is certain and yet of little use to a model
_FALSE_ALARMS = 0.01  # the chance of any warning on a dataset without a shortcut
_FEWEST_PATIENTS = 5  # on each side of a label, and so in each fold one
_FOLDS = 5
_MOST_PATIENTS = 10_000  # that are drawn; more change nothing
_MOST_VALUES = 100
_FEWEST_OF_VALUE = 3  # patients. Rarer values are pooled
_AREA_BANDS = 5  # into which rare image sizes are pooled,
_SHAPE_BANDS = 2  # and each of those by its aspect ratio
_PERMUTATIONS = 10_000  # at a time
_MOST_AS_EXTREME = 4  # permutations, of as many as it takes to reach the level
_SHOWN = 20  # images on each side


@dataclass(frozen=True)
class Shortcut:
    clue: str
    target: str
    auroc: float  # cross-validated
    value: str  # of the clue: the one that tells most
    with_value: np.ndarray  # how many patients lack the target, and how many have it
    without_value: np.ndarray
    images: list[str]

    @property
    def label(self) -> str:
        return f"the class {self.target}" if self.target else "a finding"


@dataclass(frozen=True)
class Shortcuts:
    clues: list[str]  # those that could be tested
    found: list[Shortcut]


@dataclass(frozen=True)
class _Cases:
    """One image of each patient."""

    target: str
    rows: np.ndarray  # of the dataset
    values: np.ndarray  # places in `names`
    names: pd.Index
    truth: np.ndarray

    def counts(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`[values, 2]`: without the target, and with it."""
        cells = 2 * self.values[chosen] + self.truth[chosen]
        return np.bincount(cells, minlength=2 * len(self.names)).reshape(-1, 2)


def find_shortcuts(dataset: Dataset, among: pd.DataFrame | None = None) -> Shortcuts:
    """The strongest for each clue, in all of the dataset's images or `among` some."""
    random = np.random.default_rng(0)
    images = _sample(dataset.images if among is None else among, random)
    of_images = dataset.task.truth(images)
    of_patients = dataset.task.truth(dataset.patients.set_index("group").loc[images["group"]]).set_axis(images.index)
    tests = {
        clue: list(_cases(values[values != ""], images["cluster"], of_images, of_patients))
        for clue, values in _clues(dataset, images).items()
    }
    tests = {clue: cases for clue, cases in tests.items() if cases}
    varying = {clue: [one for one in cases if len(one.names) > 1] for clue, cases in tests.items()}
    level = _FALSE_ALARMS / max(1, sum(map(len, varying.values())))
    found = []
    for clue, cases in varying.items():
        aurocs = np.array([_cross_validated_auroc(one) for one in cases])
        for number in np.argsort(-aurocs, kind="stable")[: (aurocs >= _LEAST_AUROC).sum()]:
            if _is_significant(cases[number].counts(), level, random):
                found.append(_described(clue, cases[number], aurocs[number], dataset))
                break
    return Shortcuts(list(tests), found)


def _sample(images: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """In random order, one image of each patient for each label that they have."""
    shuffled = images[["cluster", "status", "label"]].iloc[random.permutation(len(images))].drop_duplicates()
    drawn = random.permutation(shuffled["cluster"].unique())[:_MOST_PATIENTS]
    return images.loc[random.permutation(shuffled.index[shuffled["cluster"].isin(drawn)])]


def _clues(dataset: Dataset, images: pd.DataFrame) -> dict[str, pd.Series]:
    """As text. Empty where it is not stated, as for images that the labels' table leaves out."""
    suffixes = dataset.files[images.index].str.lower().str.extract(r"(\.[a-z]\w{1,4})(?:\.gz)?$")[0]
    colour = images["channels"].map({3: "colour "}).fillna("")
    types = colour + images["units"] + " " + suffixes.replace(_SAME_TYPE).fillna("files without an extension")
    clues = {"image size": _sizes(images), "file type": types}
    for name in images:
        if name not in IMAGE_COLUMNS and _COLUMNS.fullmatch(simplify(name)):
            values = images[name].astype(str)
            clues[name] = values.where(_is_common(values, images) | (values == ""), "a rare value")
    return clues


def _is_common(values: pd.Series, images: pd.DataFrame) -> pd.Series:
    patients = images["cluster"].groupby(values).nunique().nlargest(_MOST_VALUES)
    return values.isin(patients.index[patients >= _FEWEST_OF_VALUE])


def _sizes(images: pd.DataFrame) -> pd.Series:
    """Common sizes as they are, and the others as ranges."""
    sizes = images["width"].astype(str) + "×" + images["height"].astype(str) + " px"
    rare = images.loc[~_is_common(sizes, images), ["width", "height"]]
    if rare.empty:
        return sizes
    area = np.ceil(_AREA_BANDS * (rare["width"] * rare["height"]).rank(pct=True))
    shape = np.ceil(_SHAPE_BANDS * (rare["width"] / rare["height"]).groupby(area).rank(pct=True))
    bands = rare.groupby([area, shape])
    ranges = bands.transform("min").astype(str) + "–" + bands.transform("max").astype(str)
    sizes[rare.index] = ranges["width"] + " × " + ranges["height"] + " px"
    return sizes


def _cases(
    values: pd.Series, patients: pd.Series, of_images: pd.DataFrame, of_patients: pd.DataFrame
) -> Iterator[_Cases]:
    """For each target, by the patients' labels; and by the images', where a patient's differ from each other."""
    codes, names = pd.factorize(values)
    numbers = pd.factorize(patients[values.index])[0]
    of_images = of_images.loc[values.index]
    of_patients = of_patients.loc[values.index]
    for target in of_images:
        image_truth = of_images[target].to_numpy()
        patient_truth = of_patients[target].to_numpy()
        choices = [(patient_truth, np.argsort(image_truth != 1, kind="stable"))]  # an image that shows it, if any does
        if ((image_truth == 0) & (patient_truth == 1)).any():
            choices.append((image_truth, np.arange(len(values))))
        for truth, order in choices:
            known = order[~np.isnan(truth[order])]
            first = np.sort(known[np.unique(numbers[known], return_index=True)[1]])
            has = truth[first].astype(int)
            if np.bincount(has, minlength=2).min() >= _FEWEST_PATIENTS:
                yield _Cases(target, values.index.to_numpy()[first], codes[first], names, has)


def _cross_validated_auroc(cases: _Cases) -> float:
    """Of each value's share of the target among the other folds."""
    folds = np.empty(len(cases.truth), int)
    folds[np.argsort(cases.truth, kind="stable")] = np.arange(len(folds)) % _FOLDS
    aurocs = []
    for fold in range(_FOLDS):
        learnt = cases.counts(folds != fold)
        shares = (learnt[:, 1] + cases.truth.mean()) / (learnt.sum(1) + 1)  # an unseen value gets the prevalence
        wins = (1 + np.sign(shares[:, None] - shares)) / 2
        without, having = cases.counts(folds == fold).T
        aurocs.append(having @ wins @ without / (having.sum() * without.sum()))
    return float(np.mean(aurocs))


def _excess(having: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each value's part of the chi-square statistic, but for a constant."""
    sizes = counts.sum(1)
    return (having - sizes * counts[:, 1].sum() / sizes.sum()) ** 2 / sizes.clip(1)


def _is_significant(counts: np.ndarray, level: float, random: np.random.Generator) -> bool:
    """A permutation test, which holds for any number of patients. Tables are drawn in place of permutations."""
    observed = _excess(counts[:, 1], counts).sum()
    left = int((_MOST_AS_EXTREME + 1) / level)
    as_extreme = 0
    while left > 0 and as_extreme <= _MOST_AS_EXTREME:
        drawn = random.multivariate_hypergeometric(counts.sum(1), counts[:, 1].sum(), min(left, _PERMUTATIONS))
        statistics = _excess(drawn, counts).sum(1)
        as_extreme += ((statistics > observed) | np.isclose(statistics, observed)).sum()
        left -= len(drawn)
    return as_extreme <= _MOST_AS_EXTREME


def _described(clue: str, cases: _Cases, auroc: float, dataset: Dataset) -> Shortcut:
    counts = cases.counts()
    # Of two values, both tell the same; the commoner is the plainer to name.
    telling = _excess(counts[:, 1], counts) / (len(cases.truth) - counts.sum(1)).clip(1)
    value = np.argmax(counts.sum(1) * np.isclose(telling, telling.max(), atol=0))
    rows = np.append(cases.rows[cases.values == value][:_SHOWN], cases.rows[cases.values != value][:_SHOWN])
    return Shortcut(
        clue=clue,
        target=cases.target,
        auroc=auroc,
        value=cases.names[value],
        with_value=counts[value],
        without_value=counts.sum(0) - counts[value],
        images=dataset.images["image_id"].iloc[rows].tolist(),
    )
