import numpy as np
import pandas as pd
import pytest
from helpers import TINY, blobs
from PIL import Image

import detect
from detect.inference import predictor
from detect.inference.rescoring import rescored
from detect.models.outputs import Classification, Detections

HERE = [0.0, 0, 10, 10]
BESIDE = [4.0, 4, 14, 14]
FAR = [50.0, 50, 60, 60]


def outputs(boxes, scores, classes=(0, 0, 0), whole=0.0):
    return {
        "detector": Detections(np.array([boxes]), np.array([scores]), np.array([classes])),
        "classifier": Classification(np.array([[whole]]), np.zeros((1, 2, 2))),
    }


def test_a_box_that_goes_on_overtakes_one_that_does_not():
    own = outputs([FAR, HERE, HERE], [0.8, 0.6, 0], whole=0.4)
    before = outputs([BESIDE, HERE, FAR], [0.8, 0.2, 0], whole=0.8)
    after = outputs([HERE, FAR, FAR], [0.4, 0, 0], classes=(1, 0, 0), whole=0.2)
    found = rescored([before, own, after], any_class=False)
    assert found["detector"].boxes[0, :2].tolist() == [HERE, FAR]
    assert found["detector"].scores[0] == pytest.approx([0.3 + 0.2, 0.4, 0])
    assert found["classifier"].scores[0] == pytest.approx([0.2 + 0.2 + 0.05])
    assert rescored([before, own, after], any_class=True)["detector"].scores[0, 0] == pytest.approx(0.6)


def test_a_missing_neighbour_costs_nothing():
    own = outputs([FAR, HERE, HERE], [0.8, 0.6, 0], whole=0.4)
    after = outputs([HERE, FAR, FAR], [0.2, 0, 0])
    assert rescored([own, own, own], any_class=False)["detector"].scores.tolist() == [[0.8, 0.6, 0]]
    assert rescored([own, own, after], any_class=False)["detector"].scores[0] == pytest.approx([0.6, 0.5, 0])


def test_predict_compare_and_arrays_rescore_alike_across_chunks(tmp_path, monkeypatch):
    images = blobs(tmp_path, patients=12) / "images"
    detect.prepare(images, tmp_path / "data", labels=tmp_path / "labels.csv", set={"series": r"p(\d+)_(\d+)"})
    run = detect.train(tmp_path / "data", tmp_path / "run", epochs=2, set=TINY)
    assert (run.description.plan.rescore, run.description.plan.slices) == (True, 1)
    columns = ["detector_score", "classifier_score"]
    compared = detect.compare(run.path, tmp_path / "results", set={"resamples": 10}).measured[0].predictions.images
    expected = compared.set_index("image_id")[columns]

    def scores(results):
        return pd.DataFrame([result.columns for result in results], [result.image_id for result in results])[columns]

    loaded = detect.load(run.path)
    monkeypatch.setattr(predictor, "_CHUNK_IMAGES", 3)
    monkeypatch.setattr(loaded.engine, "batch_size", lambda canvas: 3)
    np.testing.assert_allclose(scores(loaded.predict(images)).loc[expected.index], expected, atol=1e-5)
    series = expected.sort_index()[:4]
    shuffled = series.index[[2, 0, 3, 1]]
    np.testing.assert_allclose(
        scores(loaded.predict(images / name for name in shuffled)), series.loc[shuffled], atol=1e-5
    )
    slices = [Image.open(images / name) for name in series.index]
    np.testing.assert_allclose(scores(loaded.predict_series(slices)), series, atol=1e-5)

    alone = scores(loaded.predict(slices))["classifier_score"].to_numpy()
    assert series["classifier_score"].iloc[1] == pytest.approx(alone[:3] @ [0.25, 0.5, 0.25], abs=1e-5)
    assert scores(loaded.predict(images / series.index[1]))["classifier_score"].iloc[0] == pytest.approx(
        alone[1], abs=1e-5
    )
