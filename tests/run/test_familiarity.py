import cv2
import numpy as np
import pandas as pd
import pytest

from data_tools.errors import UserError
from data_tools.pixels.geometry import Placement
from detect.outputs.unfamiliar import unfamiliar_warning, with_unfamiliar
from detect.run.familiarity import FAMILIAR_FILE, Familiar, appearance

WHOLE = Placement.of((96, 96), (96, 96))


def scan(random):
    """A noisy disc on black."""
    pixels = np.zeros((96, 96), np.uint8)
    cv2.circle(pixels, random.integers(40, 56, 2).tolist(), int(random.integers(25, 38)), random.uniform(90, 130), -1)
    return (pixels + random.integers(0, 20, pixels.shape, np.uint8))[..., None]


def clouds(random):
    return cv2.resize(random.integers(40, 250, (6, 6), np.uint8), (96, 96))[..., None]


def looks(draw, count, random):
    return np.array([appearance(draw(random), WHOLE) for _ in range(count)])


@pytest.mark.parametrize(("patients", "slices"), [(8, 1), (30, 1), (200, 1), (30, 20)])
def test_new_patients_are_familiar_and_another_kind_of_image_is_not(patients, slices):
    """Alike slices of one patient must not narrow the limit."""
    random = np.random.default_rng(patients)
    scans = looks(scan, 500, random)
    others = looks(clouds, 50, random)
    flagged = []
    for _ in range(10):
        order = random.permutation(len(scans))
        seen = order[:patients].repeat(slices)
        familiar = Familiar.fit(scans[seen], pd.Series(seen))
        flagged.append(familiar.distances(scans[order[patients:]]) > 1)
        assert (familiar.distances(others) > 1).all()
    assert np.mean(flagged) < 0.02


def test_appearance_ignores_padding_bit_depth_and_neighbouring_slices():
    random = np.random.default_rng(0)
    pixels = scan(random)
    padded = Placement.of((96, 96), (160, 96))
    plain = appearance(pixels, WHOLE)
    np.testing.assert_array_equal(appearance(padded.pad(pixels), padded), plain)
    np.testing.assert_array_equal(appearance(np.dstack([clouds(random), pixels, clouds(random)]), WHOLE, 3), plain)
    np.testing.assert_allclose(appearance(pixels.astype(np.uint16) * 257, WHOLE), plain, atol=0.05)


@pytest.mark.parametrize("shape", [(1, 96, 1), (32, 32, 3), (40, 700, 9)])
@pytest.mark.parametrize("value", [0, 255])
def test_blank_images_of_any_shape_are_like_each_other(shape, value):
    size = shape[1::-1]
    blank = appearance(np.full(shape, value, np.uint8), Placement.of(size, size))
    assert Familiar.fit(np.array([blank, blank]), pd.Series(["a", "b"])).distances(blank) == 0


def test_it_is_stored_whole_and_a_run_may_lack_it(tmp_path):
    assert Familiar.load(tmp_path) is None
    seen = looks(scan, 10, np.random.default_rng(0))
    familiar = Familiar.fit(seen, pd.Series(range(10)))
    familiar.save(tmp_path)
    np.testing.assert_array_equal(Familiar.load(tmp_path).distances(seen), familiar.distances(seen))
    (tmp_path / FAMILIAR_FILE).write_bytes(b"cut")
    with pytest.raises(UserError, match="damaged"):
        Familiar.load(tmp_path)


def test_a_patient_is_unfamiliar_if_most_of_their_images_are():
    images = pd.DataFrame({"group": list("aaabbb"), "unfamiliar": [1, 0, 0, 1, 1, 0]})
    patients = with_unfamiliar(pd.DataFrame({"group": ["a", "b", "failed"]}), images)
    assert patients["unfamiliar"].tolist() == [0, 1, pd.NA]
    assert "3 of 6 images, and 1 of 2 patients" in unfamiliar_warning(images, patients)
    assert unfamiliar_warning(images[["group"]], patients[["group"]]) == ""
