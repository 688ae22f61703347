import numpy as np
import pytest
from helpers import frame_of, save
from PIL import Image

from data_tools.pixels.frame import Unreadable


@pytest.mark.parametrize("shape", [(45, 37), (45, 37, 3)])
@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
def test_a_jpeg_has_the_pixels_that_pillow_gives_unless_it_is_cut_short(tmp_path, shape, options):
    """Datasets store hashes of pixels, so no decoder may differ by one grey level."""
    path = tmp_path / "a.jpg"
    save(path, np.random.default_rng(0).integers(0, 256, shape, np.uint8), **options)
    np.testing.assert_array_equal(frame_of(path).pixels, np.atleast_3d(Image.open(path)))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(Unreadable):
        frame_of(path)
