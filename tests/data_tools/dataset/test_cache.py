import os
import shutil
from collections import namedtuple

import numpy as np
import pytest
from helpers import frame_of, noise, preprocessing_for, save

from data_tools.dataset import cache
from data_tools.errors import UserError


def opened(dataset, rows):
    preprocessing = preprocessing_for(frame_of(dataset.root / "p00_0.png"), (32, 32))
    return cache.open_cache(dataset, preprocessing, np.array(rows)), preprocessing


def test_the_cache_holds_what_was_asked_for_and_decodes_it_once(dataset, monkeypatch):
    pixels, preprocessing = opened(dataset, [5, 2])
    assert pixels.path.stat().st_size == 2 * 32 * 32
    opened(dataset, [2, 7])
    monkeypatch.setattr(cache, "read_frames", None)
    pixels, _ = opened(dataset, [2, 5, 7])
    for row in (2, 5, 7):
        np.testing.assert_array_equal(pixels.read([row]), preprocessing(frame_of(dataset.root / dataset.files[row])))


def test_the_cache_notices_a_changed_image_but_not_a_touched_one(dataset):
    before = opened(dataset, [0])[0].read([0])
    os.utime(dataset.root / "p00_0.png", (1, 1))
    np.testing.assert_array_equal(opened(dataset, [0])[0].read([0]), before)
    save(dataset.root / "p00_0.png", noise(1, (80, 64)))
    with pytest.raises(UserError, match="p00_0.png has changed"):
        opened(dataset, [0])


def test_the_cache_checks_for_room_first(dataset, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("usage", "free")(100))
    with pytest.raises(UserError, match="disk space"):
        opened(dataset, [0])


def test_an_interrupted_refill_leaves_no_black_images(dataset, monkeypatch):
    pixels, _ = opened(dataset, [0, 1, 2])
    expected = pixels.read([2])
    pixels.path.unlink()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(cache, "map_on_all_cores", lambda *_: 1 / 0)
        opened(dataset, [0, 1, 2])
    np.testing.assert_array_equal(opened(dataset, [0, 1, 2])[0].read([2]), expected)
    assert len(list(pixels.path.parent.glob("*.pixels"))) == 1


def test_a_read_only_dataset_is_cached_elsewhere(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: not path.is_relative_to(dataset.path))  # root may write anywhere
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / name)
    assert opened(dataset, [0])[0].path.parent == tmp_path / "detect/pixels"


def test_a_cache_of_the_right_length_that_holds_zeros_is_filled_anew(dataset):
    pixels, _ = opened(dataset, [0, 1, 2])
    expected = pixels.read([2])
    pixels.path.write_bytes(pixels.path.read_bytes()[:1024].ljust(3 * 1024, b"\0"))
    np.testing.assert_array_equal(opened(dataset, [2])[0].read([2]), expected)
