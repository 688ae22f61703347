"""How two images differ, pixel by pixel, once they have the same orientation, size, brightness and contrast."""

from dataclasses import dataclass

import cv2
import numpy as np

from data_tools.pixels.fingerprint import blur, turns

# Sizes and widths of blur, in pixels.
_ORIENTING_SIDE = 32
_LARGEST_SIDE = 128
_RIPPLES = 1.5  # what JPEG and resampling add is narrower than this
_SHADING = 6  # and what a change of tone adds is wider than this
_DETAIL = (1.2, 2.4)  # the finest band that outlasts both
_NEIGHBOURHOOD = 3

_FAINTEST_DETAIL = 0.0003  # of the range of values. Where there is less, an image is even
_WORST_SHARE = 0.2  # of the area. Edges that different people share can fill most of the rest
_TINY = 1e-12


@dataclass(frozen=True)
class Difference:
    largest: float  # at any one place, as a share of the range of values. A vessel that only one image has shows here
    detail: float  # the local correlation of detail, where it is worst. Noise that each has of its own shows here


def difference(one: np.ndarray, other: np.ndarray) -> Difference:
    """Of two grey images that are not blank, at the resolution of the smaller."""
    other = _oriented_as(one, other)
    height, width = np.minimum(one.shape, other.shape).clip(max=_LARGEST_SIDE)
    one = _standardised(one, width, height)
    other = _standardised(other, width, height)
    return Difference(largest=_largest_difference(one, other), detail=_detail_correlation(one, other))


def _standardised(grey: np.ndarray, width: int, height: int) -> np.ndarray:
    """By the mean and spread of its blurred values, which do not depend on how sharp it is."""
    resized = cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)
    smooth = blur(resized, _RIPPLES)
    return (resized - smooth.mean()) / (smooth.std() + _TINY)


def _oriented_as(model: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """`grey` in the orientation that is most like `model`, and inverted if it is a negative."""

    def edges(image: np.ndarray) -> np.ndarray:
        small = _standardised(image, _ORIENTING_SIDE, _ORIENTING_SIDE)
        return small - blur(small, 2)

    products = (np.stack(turns(edges(grey))) * edges(model)).sum((1, 2))
    best = np.abs(products).argmax()
    return np.ascontiguousarray(turns(grey)[best] * np.sign(products[best]))


def _largest_difference(one: np.ndarray, other: np.ndarray) -> float:
    apart = blur(one - other, _RIPPLES)
    return float(np.abs(apart - blur(apart, _SHADING)).max() / (np.ptp(blur(one, _RIPPLES)) + _TINY))


def _detail_correlation(one: np.ndarray, other: np.ndarray) -> float:
    first, second = (blur(grey, _DETAIL[0]) - blur(grey, _DETAIL[1]) for grey in (one, other))
    first_energy = blur(first**2, _NEIGHBOURHOOD)
    second_energy = blur(second**2, _NEIGHBOURHOOD)
    uneven = np.minimum(first_energy, second_energy) > (_FAINTEST_DETAIL * np.ptp(one)) ** 2
    if not uneven.any():
        return 0.0
    correlation = blur(first * second, _NEIGHBOURHOOD)[uneven] / np.sqrt((first_energy * second_energy)[uneven])
    return float(np.quantile(correlation, _WORST_SHARE))
