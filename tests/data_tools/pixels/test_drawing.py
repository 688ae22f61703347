import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_tools.pixels.drawing import PREDICTED, Box, draw_overlay, heat_opacity
from data_tools.pixels.encoding import png_bytes
from data_tools.pixels.geometry import Placement, Turn


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([(), (3,), (4,)]))
def test_a_png_holds_its_pixels(height, width, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, *channels), dtype=np.uint8)
    Image.open(io.BytesIO(png_bytes(pixels))).verify()
    np.testing.assert_array_equal(Image.open(io.BytesIO(png_bytes(pixels))), pixels)


def test_an_overlay_hides_nothing_inside_a_box_and_little_outside():
    picture = np.full((512, 512), 90, np.uint8)
    drawn = np.asarray(draw_overlay(picture, [Box("fracture", 200, 200, 230, 220, 0.9)]))
    assert (drawn[200:220, 200:230] == 90).all()
    assert tuple(drawn[210, 199]) == PREDICTED
    assert (drawn != 90).any(axis=2).mean() < 0.004


@pytest.mark.parametrize(("turn", "corner"), [(Turn(), (0, 0)), (Turn(flip=True, mirror=True), (1, 1))])
def test_a_heat_map_is_turned_back_with_its_image(turn, corner):
    heat = np.zeros((4, 4))
    heat[0, 0] = 1
    opacity = heat_opacity(heat, Placement.of((100, 100), (64, 64), turn=turn))
    assert tuple(np.array(np.unravel_index(opacity.argmax(), opacity.shape)) // 50) == corner
