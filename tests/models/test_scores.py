import numpy as np
import pytest
import torch

from data_tools.pixels.geometry import Placement
from data_tools.task import Task
from detect.inference.scoring import interpret
from detect.models import scores
from detect.models.outputs import Classification, Detections

# Each beside the next float32.
ANCHORS = torch.tensor([-5000, -800, -120, -30, -1, 1, 16.2, 17, 25, 40, 100, 900, 5000])
LOGITS = torch.stack([ANCHORS, ANCHORS.nextafter(torch.tensor(np.inf))], 1).flatten()


def test_different_logits_give_different_scores():
    three = torch.stack([torch.zeros_like(LOGITS), LOGITS, LOGITS - 1], 1)
    for values in (
        scores.sigmoid(LOGITS, soften=True),
        scores.sigmoid(scores.class_log_odds(three[:, :2]), soften=True)[:, 1],
        scores.sigmoid(scores.log_odds(three, torch.tensor([False, True, True])), soften=True)[:, 0],
    ):
        assert (values.diff() > 0).all()
        assert values[0] > 0 and values[-1] < 1


@pytest.mark.parametrize("soften", [True, False])
@pytest.mark.parametrize("scale", [0, 1, 30, 1000])
def test_scores_are_the_usual_probabilities(scale, soften):
    logits = scale * torch.randn(50, 4, generator=torch.Generator().manual_seed(0)).double()
    chosen = torch.tensor([True, False, True, False])
    close = {"atol": 1e-7, "rtol": 0}
    torch.testing.assert_close(scores.sigmoid(logits, soften), logits.sigmoid(), **close)
    torch.testing.assert_close(scores.sigmoid(scores.class_log_odds(logits), soften), logits.softmax(1), **close)
    expected = logits.softmax(1)[:, chosen].sum(1, keepdim=True)
    torch.testing.assert_close(scores.sigmoid(scores.log_odds(logits, chosen), soften), expected, **close)


def test_no_score_is_rounded_on_its_way_to_the_tables():
    values = scores.sigmoid(LOGITS, soften=True).numpy()[:, None]
    boxes = np.tile([0.0, 0, 9, 9], (len(values), 1, 1))
    outputs = {
        "detector": Detections(boxes, values, np.zeros(values.shape, int)),
        "classifier": Classification(values, heat=values[..., None]),
    }
    task = Task(findings=["a"], has_any=True, has_boxes=True)
    scored = interpret(outputs, [Placement.of((32, 32), (32, 32))] * len(values), task)
    assert [column.tolist() for column in scored.scores.values()] == [values[:, 0].tolist()] * 2
