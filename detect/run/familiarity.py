"""Whether an image looks like those that a model was trained on.

It rests on statistics of the model's input alone, so it is the same for every network and engine. None of them says
where in the image anything lies, and only their mean and covariance are stored: no picture can be made of them.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from data_tools.dataset.cache import open_cache
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.files import atomic
from data_tools.pixels.geometry import Placement
from data_tools.pixels.preprocessing import Preprocessing

FAMILIAR_FILE = "familiar.safetensors"
_SIDE = 64  # of the grid on which an image is sampled, so that the cost does not grow with its size
_WIDTHS = (1, 2, 4, 8, 16)  # of the stripes that texture is measured by, in cells of that grid
_SMOOTH_WIDTH = 8
_RINGS = 4
_BINS = 8
_SHARPEST = 0.8  # root of an edge's height; few are higher, and they share the last bin
_FAINTEST = 0.001  # texture, as a share of the range of values. Below it lies rounding
_TEXTURE_WEIGHT = 0.25  # brings logarithms to about the range of the other statistics
_LEAST_SPREAD = 0.01  # in any direction, so that a few images still give a covariance
_MOST_IMAGES = 4000  # that are fitted; more change nothing
_FOLDS = 10
_FAMILIAR = 0.995  # the share of held-out images within the limit


def _filters() -> tuple[np.ndarray, np.ndarray]:
    """`[F, side]` second differences at each width and plain means; and `[kinds, F]`, which averages each kind."""
    kernels = [(np.repeat([1, -2, 1], width) / (4 * width), 2 * width) for width in _WIDTHS]
    kernels.append((np.full(_SMOOTH_WIDTH, 1 / _SMOOTH_WIDTH), _SMOOTH_WIDTH))
    rows = []
    kinds = []
    for kind, (kernel, step) in enumerate(kernels):
        for start in range(0, _SIDE - len(kernel) + 1, step):
            rows.append(np.pad(kernel, (start, _SIDE - len(kernel) - start)))
            kinds.append(kind)
    return np.array(rows, np.float32), _averaging(np.array(kinds))


def _rings() -> np.ndarray:
    """`[rings, side²]`, which averages each square ring, from the border to the centre."""
    inwards = np.minimum(np.arange(_SIDE), np.arange(_SIDE)[::-1]) * 2 * _RINGS // _SIDE
    return _averaging(np.minimum.outer(inwards, inwards).ravel())


def _averaging(kinds: np.ndarray) -> np.ndarray:
    members = kinds == np.unique(kinds)[:, None]
    return (members / members.sum(1, keepdims=True)).astype(np.float32)


_FILTERS, _BY_KIND = _filters()
_BY_RING = _rings()


def appearance(pixels: np.ndarray, placement: Placement, slices: int = 1) -> np.ndarray:
    """Brightness, edges, texture and colour of a model's input; of its middle slice, if it has several."""
    channels = pixels.shape[2] // slices
    first = slices // 2 * channels
    grid = cv2.resize(pixels[placement.region], (_SIDE, _SIDE)).reshape(_SIDE * _SIDE, -1)
    values = grid[:, first : first + channels].T.astype(np.float32, order="C")
    values *= 1 / np.iinfo(pixels.dtype).max
    grey = (values.sum(0) / channels).reshape(_SIDE, _SIDE)
    rings = _BY_RING @ grey.ravel()
    tints = values[1:].sum(1) / grey.size - grey.sum() / grey.size
    slopes = np.abs(grey[2:, 1:-1] - grey[:-2, 1:-1]) + np.abs(grey[1:-1, 2:] - grey[1:-1, :-2])
    bends = np.abs(cv2.Laplacian(grey, -1))
    histograms = [_histogram(grey, 1), *(_histogram(np.sqrt(edges), _SHARPEST) for edges in (slopes, bends))]
    return np.concatenate([*histograms, rings, tints, _texture(grey)], dtype=np.float32)


def _histogram(values: np.ndarray, top: float) -> np.ndarray:
    """Roots of shares, between which the plain distance is Hellinger's."""
    counts = cv2.calcHist([np.minimum(values, top - _FAINTEST)], [0], None, [_BINS], [0, top])
    return np.sqrt(counts.ravel() / values.size)


def _texture(grey: np.ndarray) -> np.ndarray:
    """Two means of the response to each pair of widths, down and across. They differ where edges are few and sharp."""
    responses = np.abs(_FILTERS @ grey @ _FILTERS.T)
    plain = _BY_KIND @ responses @ _BY_KIND.T
    of_roots = _BY_KIND @ np.sqrt(responses) @ _BY_KIND.T
    return _TEXTURE_WEIGHT * np.log(np.append(plain, of_roots**2) + _FAINTEST)


@dataclass(frozen=True)
class Familiar:
    """The training images' appearance, as an ellipsoid of Mahalanobis distance."""

    mean: np.ndarray
    whitening: np.ndarray  # scaled so that the limit lies at a distance of 1

    @classmethod
    def fit(cls, appearances: np.ndarray, patients: pd.Series) -> Familiar:
        """The limit is set on patients who were held out of the fit, of whom there must be two or more."""
        numbers, names = pd.factorize(patients)
        folds = numbers % _FOLDS
        held_out = [
            cls._around(appearances[folds != fold]).distances(appearances[folds == fold]) for fold in np.unique(folds)
        ]
        margin = 1 + 1 / np.sqrt(len(names))  # few patients show little of the variety to come
        limit = margin * np.quantile(np.concatenate(held_out), _FAMILIAR)
        whole = cls._around(appearances)
        return cls(whole.mean, whole.whitening / np.float32(max(limit, 1)))

    @classmethod
    def _around(cls, appearances: np.ndarray) -> Familiar:
        mean = appearances.mean(0)
        centred = (appearances - mean).astype(float)
        covariance = centred.T @ centred / len(centred) + _LEAST_SPREAD**2 * np.eye(len(mean))
        return cls(mean, np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32, order="C"))

    def distances(self, appearances: np.ndarray) -> np.ndarray:
        """An image beyond 1 is unfamiliar."""
        return np.linalg.norm((appearances - self.mean) @ self.whitening, axis=-1)

    def columns(self, pixels: np.ndarray, placement: Placement, slices: int) -> dict[str, float]:
        """Those of one image in the images.csv of `predict`."""
        distance = float(self.distances(appearance(pixels, placement, slices)))
        return {"unfamiliarity": distance, "unfamiliar": int(distance > 1)}

    def save(self, folder: Path) -> None:
        with atomic(folder / FAMILIAR_FILE) as partial:
            partial.write_bytes(save(vars(self)))

    @classmethod
    def load(cls, folder: Path) -> Familiar | None:
        """None for a run that has no such file, as those of formats 1 and 2."""
        path = folder / FAMILIAR_FILE
        if not path.exists():
            return None
        try:
            return cls(**load_file(path))
        except (OSError, SafetensorError, TypeError) as error:
            raise UserError(f"{path} is damaged. Restore it, or delete it to predict without its check.") from error


def appearances(dataset: Dataset, preprocessing: Preprocessing, rows: np.ndarray) -> np.ndarray:
    cache = open_cache(dataset, preprocessing, rows)
    described = dataset.images[["width", "height", "turn"]].iloc[rows]
    return np.array(
        [
            appearance(cache.read(np.array([row])), preprocessing.placement((width, height), turn))
            for row, width, height, turn in described.itertuples()
        ]
    )


def learn_familiar(dataset: Dataset, preprocessing: Preprocessing) -> Familiar:
    """From the training and validation splits, with their unlabelled images."""
    rows = dataset.rows("train", "val")
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_IMAGES])
    return Familiar.fit(appearances(dataset, preprocessing, rows), dataset.images["cluster"].iloc[rows])
