import base64
import io
import shutil

import numpy as np
import pytest
from helpers import noise, save, tabulated
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_tools.pixels.preprocessing import Preprocessing
from detect.config import make_config
from detect.report.viewer.embedding import Limits, embed, taking_turns

SIZE = (800, 600)


@pytest.fixture
def embedded(tmp_path):
    """Six images of noise, which as JPEG take about 0.5 MB each."""
    for number in range(6):
        save(tmp_path / f"images/{'normal' if number % 2 else 'ill'}/{number}.bmp", noise(number, SIZE))
    dataset = tabulated(tmp_path / "images", out=tmp_path).dataset
    preprocessing = Preprocessing.choose(make_config(), dataset.images, (64, 64))

    def within(listed, context=(), megabytes=10, images=10, megapixels=10):
        limits = Limits(megabytes, images, megapixels)
        return embed(dataset, dataset.images, preprocessing, limits, np.array(listed), context)

    return within


def reasons(found):
    about = found.pictures.about
    return [about.values[code]["absent"] for code in about.codes]


def test_pictures_keep_their_size_where_there_is_room(embedded):
    found = embedded([4, 0], context=[1])
    assert found.pictures.stems == ["0", "1", "", "", "4", ""]
    assert (found.count, found.reduced, found.lacking) == (3, 0, 0)
    content = base64.b64decode(found.pictures.embedded["4-0.jpg"].partition(",")[2])
    assert Image.open(io.BytesIO(content)).size == SIZE
    assert "only the images that it lists" in reasons(found)[2]


def test_pictures_shrink_so_that_every_listed_image_has_one(embedded):
    found = embedded([0, 1, 2, 3, 4], context=[5], megabytes=1)
    assert found.lacking == 0
    assert found.reduced >= 5
    assert sum(map(len, found.pictures.embedded.values())) <= 10**6


@pytest.mark.parametrize("limit", [{"images": 3}, {"megapixels": 1}, {"megabytes": 0.17}])
def test_past_a_limit_the_last_listed_images_say_so(embedded, limit):
    found = embedded([5, 4, 3, 2, 1, 0], **limit)
    assert 0 < found.count == 6 - found.lacking < 6
    assert all("past this page's limit" in reason for reason in reasons(found)[: found.lacking])


def test_lost_images_are_said_to_be_so_without_their_path(embedded, tmp_path):
    embedded([0])
    (tmp_path / "images/ill/0.bmp").unlink()
    assert reasons(embedded([0, 1]))[:2] == ["Its file is missing, damaged or changed.", ""]
    shutil.rmtree(tmp_path / "images")
    assert embedded([0, 1]).lacking == 2


@given(st.lists(st.lists(st.integers(0, 20), min_size=1, unique=True), max_size=4))
def test_taking_turns_keeps_each_row_once_and_puts_every_lists_first_in_front(lists):
    rows = taking_turns([np.array(one) for one in lists]).tolist()
    assert sorted(rows) == sorted({row for one in lists for row in one})
    assert {one[0] for one in lists} <= set(rows[: len(lists)])
