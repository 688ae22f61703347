import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_tools.pixels.geometry import Placement, areas
from detect.config import Config
from detect.training.augmentation import Augmentation, Boxes, View, trim, window

SIDES = st.integers(100, 400)


def drawn(size, seed):
    """An image with a bright ellipse, the shape that rotated boxes are exact for, and its box."""
    random = np.random.default_rng(seed)
    half = random.uniform(0.08, 0.15, 2) * size
    centre = random.uniform(0.35, 0.65, 2) * size
    y, x = np.mgrid[: size[1], : size[0]] + 0.5
    inside = ((x - centre[0]) / half[0]) ** 2 + ((y - centre[1]) / half[1]) ** 2 <= 1
    return (inside * 255).astype(np.uint8)[..., None], np.concatenate([centre - half, centre + half])[None]


def of_class(corners, kind=0):
    return Boxes(np.array(corners, float), np.full(len(corners), kind))


def extent(pixels):
    y, x = np.nonzero(pixels[..., 0] > (int(pixels.max()) + int(pixels.min())) / 2)
    return [x.min(), y.min(), x.max() + 1, y.max() + 1]


@given(SIDES, SIDES, st.sampled_from([(128, 128), (256, 192)]), st.booleans(), st.integers(0, 999))
def test_a_box_stays_on_its_pixels_through_resizing_and_augmentation_and_maps_back(
    width, height, canvas, stretch, seed
):
    pixels, box = drawn(np.array([width, height]), seed)
    placement = Placement.of((width, height), canvas, stretch)
    pixels, moved = placement.pad(placement.resize(pixels)), placement.to_canvas(box)
    slack = 1 + max(1, canvas[0] / min(width, height)) * 0.75
    np.testing.assert_allclose(extent(pixels), moved[0], atol=slack)
    np.testing.assert_allclose(placement.to_original(moved), box, atol=1e-9)
    if not stretch:
        assert abs(placement.inner[0] * height - placement.inner[1] * width) <= max(width, height) / 2

    view = Augmentation(Config())(View(pixels, of_class(moved, 2), ignored=of_class(moved, 1)), seed)
    np.testing.assert_allclose(extent(view.pixels), view.boxes.corners[0], atol=slack + 0.75)
    np.testing.assert_array_equal(view.ignored.corners, view.boxes.corners)
    assert (view.boxes.classes.tolist(), view.ignored.classes.tolist()) == ([2], [1])


@given(st.integers(0, 999))
def test_a_window_holds_its_finding(seed):
    pixels, box = drawn(np.array([200, 160]), seed)
    view = View(pixels, of_class(box), ignored=of_class([[-900, 0, 200, 160]]))
    cut = window(view, 128, np.random.default_rng(seed))
    assert cut.pixels.shape == (128, 128, 1)
    np.testing.assert_allclose(extent(cut.pixels), cut.boxes.corners[0], atol=2)
    assert cut.ignored.corners.tolist() == [[0, 0, 128, 128]]


@given(st.integers(0, 999))
def test_a_box_stays_on_its_pixels_in_a_turned_window_whose_margin_leaves_no_black_corner(seed):
    pixels, box = drawn(np.array([60, 50]), seed)
    pixels = np.pad(pixels, [(150, 150), (150, 150), (0, 0)]).clip(100)
    view = window(View(pixels, of_class(box + 150)), 128, np.random.default_rng(seed), margin=32)
    view = trim(Augmentation(Config(zoom=0.1, shift=0), quarter_turns=True)(view, seed), 32)
    assert view.pixels.shape == (128, 128, 1)
    assert view.pixels.min() > 40
    np.testing.assert_allclose(extent(view.pixels), view.boxes.corners[0], atol=2)


@given(st.integers(0, 999))
def test_a_negative_window_is_not_spent_on_air(seed):
    pixels = np.zeros((512, 512, 1), np.uint8)
    pixels[400:460, 30:90] = np.random.default_rng(0).integers(1, 255, (60, 60, 1))
    assert window(View(pixels, Boxes.none()), 128, np.random.default_rng(seed)).pixels.any()
    assert window(View(pixels * 0, Boxes.none()), 128, np.random.default_rng(seed)).pixels.shape == (128, 128, 1)


def test_rotation_does_not_grow_a_box():
    augment = Augmentation(Config(shift=0, zoom=0))
    view = View(np.zeros((128, 128, 1), np.uint8), of_class([[44, 44, 84, 84]]))
    boxes = [augment(view, seed).boxes.corners for seed in range(20)]
    np.testing.assert_allclose(np.sqrt(areas(np.concatenate(boxes))), 40, atol=0.1)


def test_the_seed_alone_decides_and_deep_channels_keep_their_detail():
    pixels = np.random.default_rng(0).uniform(0.3, 0.7, (64, 64, 9)).astype(np.float32)
    first, again, other = (Augmentation(Config())(View(pixels, Boxes.none()), seed).pixels for seed in (1, 1, 2))
    assert (first == again).all()
    assert not (first == other).all()
    assert first.shape == pixels.shape
    assert len(np.unique(first)) > 10_000
