"""What is kept of an image to recognise its copies: a hash of its pixels, and signatures that survive re-saving.

A signature holds the signs of random projections (SimHash) of three maps of the image, stretched to a square:

    outline   its edges, on 32×32 cells
    fine      its texture, on 64×64 cells, with strong edges turned down: those are what different people share
    coarse    the same on 32×32 cells, for images too small to have fine texture

Each map gives one block of bits for each of its eight ORIENTATIONS, so mirroring or turning an image only reorders
the blocks. Datasets and runs store signatures: a change to anything here needs a new name for their files.
"""

import hashlib
from enum import IntEnum
from functools import cache

import cv2
import numpy as np

from data_tools.pixels.frame import Frame
from data_tools.settings import window_bounds


class Content(IntEnum):
    ABSENT = 0  # an unused place in a sketch
    BLANK = 1  # or nearly so
    FLAT = 2  # even areas and their edges: a drawing, a head rest, the top of a skull
    TEXTURED = 3


ORIENTATIONS = 8
_FINE = 64
_COARSE = 32
_FREQUENCIES = tuple(index[1:-1] for index in np.triu_indices(10))  # of the key, without the mean
SIGNATURE = np.dtype(
    [
        ("outline", "<u8", (ORIENTATIONS, 1)),
        ("coarse", "<u8", (ORIENTATIONS, 2)),
        ("fine", "<u8", (ORIENTATIONS, 3)),
        ("key", "u1", (len(_FREQUENCIES[0]),)),  # near for copies in any orientation, to search by
        ("content", "u1"),
        ("small", "?"),
        ("windowed", "?"),
    ]
)
SKETCH_BYTES = 2 * SIGNATURE.itemsize  # of the whole range of values, and through the display window

_SMALL = 96  # pixels on the shorter side. Under this, re-saving or resizing spoils the fine map
_LARGEST = 256  # pixels a side, to which an image is reduced before anything else
# Shares of the range of values. Anything fainter is rounding or compression, and is not amplified.
_FAINTEST_EDGE = 0.02
_FAINTEST_TEXTURE = 0.001
_LEAST_FOREGROUND = 0.02  # share of the area, under which an image is nearly blank
_LEAST_TEXTURE = 150  # pixels, under which it is flat. The corners of drawn shapes come to less
_ROUNDING = 0.4  # of a grey level: what rounding to whole numbers leaves on a smooth slope
_FEWEST_LEVELS = 16  # a narrower range of values is taken to be fractions, with 256 levels
_THINNEST_TISSUE = -500  # Hounsfield units, halfway from air to water
_RINGING = 8  # JPEG's ripples beside an edge are at least this many times weaker than the edge


def pixel_hash(frame: Frame) -> str:
    """Equal for equal pixels in any file format. Empty for a blank image, which is nobody's copy."""
    pixels = frame.pixels
    if pixels.shape[2] == 3 and all((pixels[..., 0] == pixels[..., other]).all() for other in (1, 2)):
        pixels = pixels[..., :1]
    inside = pixels if frame.padding is None else pixels[~frame.padding]
    if not inside.size or inside.min() == inside.max():
        return ""
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels, None if frame.units == "8-bit" else np.float32).data)
    return "p" + digest.hexdigest()[:20]


def sketch(frame: Frame) -> bytes:
    """Two SIGNATUREs, since a scan is exported either with its whole range of values or through its window."""
    signatures = np.zeros(2, SIGNATURE)
    signatures["small"] = min(frame.size) < _SMALL
    signatures["windowed"] = False, True
    views = grey_views(frame)
    for view, signature in zip(views, signatures, strict=False):
        _sign(view, signature)
    if frame.units == "hounsfield" and _is_air(views[0]):
        signatures["content"] = signatures["content"].clip(max=Content.FLAT)
    return signatures.tobytes()


def grey_views(frame: Frame) -> list[np.ndarray]:
    """Reduced and grey: with its whole range of values, and then through its window if it has one."""
    grey = _at_most(_grey(frame.pixels), _LARGEST)
    shown = _through_window(frame, grey)
    return [grey] if shown is None else [grey, shown]


def turns(grey: np.ndarray) -> list[np.ndarray]:
    """The eight orientations: the image itself first, then mirrored, flipped and quarter-turned."""
    return [side[::rows, ::columns] for side in (grey, grey.T) for rows in (1, -1) for columns in (1, -1)]


def orientations(square: np.ndarray) -> np.ndarray:
    """`[8, N, N]`."""
    return np.stack(turns(square))


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def _grey(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] != 3:
        return pixels[..., 0].astype(np.float32)
    pixels = np.ascontiguousarray(pixels, None if pixels.dtype == np.uint8 else np.float32)
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)  # what JPEG keeps best


def _through_window(frame: Frame, grey: np.ndarray) -> np.ndarray | None:
    """In grey levels, as a viewer shows it. None if the frame has no window."""
    if frame.display is None and frame.units != "hounsfield":
        return None
    if frame.display is None:
        low, high = window_bounds("soft-tissue")
        shown = (grey - low) / (high - low)
    else:
        shown = frame.display(grey)
    return 255 * shown.clip(0, 1).astype(np.float32)


def _at_most(grey: np.ndarray, side: int) -> np.ndarray:
    height, width = grey.shape
    return cv2.resize(grey, (min(width, side), min(height, side)), interpolation=cv2.INTER_AREA)


def _sign(grey: np.ndarray, signature: np.void) -> None:
    reduced = _at_most(grey, _FINE)
    span = float(reduced.max()) - float(reduced.min())
    if not 0 < span < np.inf or _is_nearly_blank(scaled := (reduced - reduced.min()) / span):
        signature["content"] = Content.BLANK
        return
    fine = cv2.resize(scaled, (_FINE, _FINE), interpolation=cv2.INTER_CUBIC)
    coarse = cv2.resize(fine, (_COARSE, _COARSE), interpolation=cv2.INTER_AREA)
    outline = _outline(coarse)
    # Plain signs of the outline could be added up into a silhouette. The XOR of two sets cannot.
    first, second = _signs(outline, words=2).T
    signature["outline"] = (first ^ second)[:, None]
    signature["coarse"] = _signs(_texture(coarse), words=2)
    signature["fine"] = _signs(_texture(fine), words=3)
    signature["key"] = _key(outline)
    textured = _has_texture(reduced) or _has_texture(grey)
    signature["content"] = Content.TEXTURED if textured else Content.FLAT


def _outline(grey: np.ndarray) -> np.ndarray:
    """Edges of about equal strength, whatever the brightness and contrast."""
    edges = blur(grey, 0.6) - blur(grey, 1.7)
    return edges / np.sqrt(blur(edges**2, 2) + _FAINTEST_EDGE**2)


def _texture(grey: np.ndarray) -> np.ndarray:
    # A high-pass along each axis in turn leaves nothing of borders, nor of a detector's streaks.
    detail = grey - cv2.GaussianBlur(grey, (0, 1), 1.2)
    detail = detail - cv2.GaussianBlur(detail, (1, 0), 0, sigmaY=1.2)
    floor = _FAINTEST_TEXTURE**2
    energy = blur(detail**2, 1) + floor
    usual = np.median(energy[energy >= min(2 * floor, energy.max())])
    return detail / np.sqrt(energy * (1 + energy / (2 * usual)))


def _is_nearly_blank(scaled: np.ndarray) -> bool:
    return bool((np.abs(scaled - np.median(scaled)) > _FAINTEST_EDGE).mean() < _LEAST_FOREGROUND)


def _is_air(hounsfield: np.ndarray) -> bool:
    """Whether a CT slice holds only thin shells, as of the table and the head rest, which are the same for everyone."""
    return bool(cv2.erode(hounsfield, np.ones((7, 7), np.uint8)).max() < _THINNEST_TISSUE)


def _has_texture(grey: np.ndarray) -> bool:
    """Whether somewhere the values vary throughout an area, and not only across an edge."""
    span = np.ptp(grey)
    rounding = _ROUNDING if span >= _FEWEST_LEVELS else _ROUNDING * span / 255
    strength = np.sqrt(blur((grey - blur(grey, 1.2)) ** 2, 0.6))
    around = np.ones((9, 9), np.uint8)  # wider than an edge
    weakest = cv2.erode(strength, around)
    textured = (weakest > rounding) & (weakest * _RINGING > cv2.dilate(strength, around))
    return bool(textured.sum() >= min(_LEAST_TEXTURE, grey.size / 4))


def _key(outline: np.ndarray) -> np.ndarray:
    """The strength of each low frequency. Mirroring changes only signs, and turning swaps the axes."""
    spectrum = cv2.dct(outline) / (np.linalg.norm(outline) + 1e-9)
    return (255 * np.sqrt(np.hypot(spectrum, spectrum.T)[_FREQUENCIES].clip(0, 1))).round()


def _signs(square: np.ndarray, words: int) -> np.ndarray:
    """`[8, words]`, of 64 bits each."""
    left = _projection("left", 16, len(square))
    right = _projection("right", 4 * words, len(square))
    projected = right @ orientations(square) @ left.T
    return np.packbits(projected.reshape(ORIENTATIONS, -1) > 0, axis=1).view("<u8")


@cache
def _projection(name: str, count: int, length: int) -> np.ndarray:
    """Orthonormal rows, drawn from a hash: NumPy's random numbers may change from one release to the next."""
    drawn = np.frombuffer(hashlib.shake_128(name.encode()).digest(count * length), np.int8)
    basis, triangle = np.linalg.qr(drawn.reshape(length, count) + 0.5)
    return (basis * np.sign(triangle.diagonal())).T.astype(np.float32)
