from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
from helpers import blobs

import detect
from data_tools.task import Task
from detect.config import Config
from detect.inference.scoring import CachedImages
from detect.training.loading import Samples
from detect.training.progress import Progress
from detect.training.sampling import Batches, Draw, epoch_size, make_pools

TASK = Task(findings=["a"], has_any=True, has_boxes=True)


def images(**counts):
    status = pd.Series(np.repeat(list(counts), list(counts.values())))
    return pd.DataFrame({"status": status, "label": np.where(status.isin(["boxed", "positive"]), "a", "")})


def test_one_positive_to_three_negatives_drawn_afresh_each_epoch():
    table, config = images(boxed=20, negative=500, unknown=50), Config(negatives_per_positive=3)
    assert epoch_size(table, TASK, config) == 80
    batches = Batches(make_pools(table, TASK, config, True), 10, 8, seed=0)
    first, second = batches.epoch(0), batches.epoch(1)
    assert sorted(first[first < 20]) == list(range(20))
    assert len(set(first[first >= 20]) | set(second[second >= 20])) == 120
    assert max(first.max(), second.max()) < 520


def test_boxed_images_keep_most_of_the_detectors_positive_share():
    table = images(boxed=10, positive=90, negative=300)
    for detector, boxed in [(True, 75), (False, 10)]:
        rows = Batches(make_pools(table, TASK, Config(), detector), 25, 8, seed=0).epoch(0)
        assert ((rows < 10).sum(), (rows < 100).sum()) == (boxed, 100)


def test_ranks_share_out_each_batch_and_a_resumed_stream_goes_on():
    pools = make_pools(images(boxed=20, negative=50), TASK, Config(), True)
    whole = list(islice(Batches(pools, 5, 8, 0), 12))
    halves = [list(islice(Batches(pools, 5, 4, 0, rank=rank, world_size=2), 12)) for rank in (0, 1)]
    assert [a + b for a, b in zip(*halves, strict=True)] == whole
    assert list(islice(Batches(pools, 5, 8, 0, Progress(step=7)), 5)) == whole[7:]


def test_hard_negatives_replace_half_of_the_negatives_from_their_step_on():
    pools = make_pools(images(boxed=50, negative=500), TASK, Config(), True)
    batches = Batches(pools, 10, 10, 0, Progress(hard=[(77, 3.0, 4.0)], hard_from=20), frozenset(range(50, 550)))
    draws = [draw for batch in islice(batches, 120) for draw in batch]
    assert not any(draw.focus for draw in draws[:200])
    assert 220 < sum((draw.row, draw.focus) == (77, (3, 4)) for draw in draws) < 280
    assert sum(draw.row < 50 for draw in draws) == 600


def samples_of(dataset, study, crop=0, **settings):
    description = detect.Run.load(study / "run").description.model_copy(update={"config": Config(**settings)})
    rows = np.arange(len(dataset.images))
    return Samples(CachedImages(dataset, description.preprocessing, 1, rows), description, rows, crop)


def test_the_label_follows_the_boxes_and_an_unboxed_finding_is_never_background(study, tmp_path):
    folder = blobs(tmp_path, patients=12)
    table = pd.read_csv(folder / "labels.csv")
    table.loc[table["image"] == "p01_1.png", ["x", "y", "width", "height"]] = np.nan
    table.to_csv(folder / "labels.csv", index=False)
    dataset = detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv")
    samples = samples_of(dataset, study, shift=0.9)
    boxed = [samples[Draw(6, number)] for number in range(30)]
    assert {(bool(sample.valid.any()), sample.truth[0]) for sample in boxed} == {(True, 1), (False, 0)}
    for sample in (samples[Draw(5, number)] for number in range(30)):
        assert (bool(sample.complete), sample.truth[0]) == (False, 1)
        assert sample.pixels.max() > 180


def test_an_ignored_region_keeps_the_shapes_and_leaves_the_label_unknown_while_in_view(study, dataset):
    assert samples_of(dataset, study)[Draw(0, 0)].ignored.shape == (0, 4)
    region = {"image_id": ["p00_0.png"], "class": "spot", "x1": 2.0, "y1": 2.0, "x2": 12.0, "y2": 12.0, "crowd": 0}
    samples = samples_of(replace(dataset, ignored=pd.DataFrame(region)), study, shift=0.5)
    drawn = [samples[Draw(0, number)] for number in range(30)]
    assert {(bool(sample.ignored.any()), sample.truth[0]) for sample in drawn} == {(True, -1), (False, 0)}
    assert samples[Draw(1, 0)].ignored.tolist() == [[0, 0, 0, 0]]
