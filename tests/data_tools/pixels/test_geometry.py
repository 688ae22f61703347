import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_tools.pixels.geometry import Placement, Turn


@given(st.builds(Turn, st.booleans(), st.booleans(), st.booleans(), st.booleans()), st.integers(0, 20))
def test_a_box_follows_its_pixels_through_any_turn_and_back(turn, left):
    pixels = np.zeros((32, 64, 1), np.float32)
    pixels[4:10, 2 * left : 2 * left + 8] = 1
    box = np.array([[2 * left, 4, 2 * left + 8, 10]], float)
    placement = Placement.of((64, 32), (32, 48), turn=Turn.parse(str(turn)))
    canvas = placement.pad(placement.resize(pixels))[..., 0]
    rows, columns = np.nonzero(canvas > 0.3)
    extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(placement.to_canvas(box)[0], extent, atol=0.8)
    np.testing.assert_allclose(placement.to_original(placement.to_canvas(box)), box, atol=1e-9)
    assert placement.restore(canvas)[7, 2 * left + 4] == 1
    assert placement.turn == turn
