import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from detect.models.faster_rcnn.anchors import Grid, anchors_at, anchors_within, claim
from detect.models.faster_rcnn.boxes import centres, giou, iou_matrix, nms
from detect.models.faster_rcnn.losses import projection_loss
from detect.models.faster_rcnn.roi_head import roi_align
from detect.models.faster_rcnn.selection import NMS_IOU, candidates, fuse, select
from detect.models.network import Targets
from detect.models.outputs import Detections

SEEDS = st.integers(0, 9999)


def random_boxes(seed, count, width=96, height=64):
    torch.manual_seed(seed)
    points = (torch.rand(2, count, 2, 2) * torch.tensor([width - 1, height - 1])).sort(2).values
    return points.flatten(2) + torch.tensor([0, 0, 1, 1])


@given(SEEDS)
def test_roi_align_equals_torchvisions(seed):
    boxes, features = random_boxes(seed, 9), torch.randn(2, 5, 8, 12)
    expected = ops.roi_align(features, list(boxes), 7, 1 / 8, sampling_ratio=2, aligned=True)
    torch.testing.assert_close(
        roi_align(features, boxes, 8).flatten(0, 1).permute(0, 3, 1, 2), expected, atol=2e-5, rtol=0
    )


@given(SEEDS)
def test_overlaps_equal_torchvisions(seed):
    a, b = random_boxes(seed, 12)
    torch.testing.assert_close(iou_matrix(a[None], b[None])[0], ops.box_iou(a, b))
    torch.testing.assert_close(giou(a[:, None], b[None]), ops.generalized_box_iou(a, b))


@given(SEEDS)
def test_suppression_equals_torchvisions(seed):
    boxes, scores, classes = random_boxes(seed, 60), torch.rand(2, 60), torch.randint(3, (2, 60))
    kept = nms(iou_matrix(boxes, boxes) > 0.3, rounds=60)
    for image in range(2):
        assert kept[image].nonzero()[:, 0].tolist() == ops.nms(boxes[image], -torch.arange(60.0), 0.3).tolist()
        for exclusive in (False, True):
            selected = select(Detections(boxes, scores, classes), 60, exclusive).scores[image]
            expected = ops.batched_nms(boxes[image], scores[image], classes[image] * (not exclusive), NMS_IOU)
            assert selected[selected > 0].tolist() == scores[image][expected].tolist()


@given(SEEDS)
def test_a_boxs_candidates_are_distinct_lie_on_it_and_span_it(seed):
    boxes, sizes = random_boxes(seed, 1), torch.tensor([8.0, 20])
    index, on_box = anchors_within(boxes, sizes, Grid(8, 12, 8))
    for box, numbers, kept in zip(boxes[:, 0], index[:, 0], on_box[:, 0], strict=True):
        assert len(numbers[kept].unique()) == kept.sum() > 0
        middles = centres(anchors_at(numbers[kept], sizes, 12, 8))
        assert ((middles >= box[:2] - 8) & (middles <= box[2:] + 8)).all()
        assert (torch.cat([middles.amin(0), middles.amax(0)]) - box).abs().max() <= 16


def test_a_box_claims_the_anchors_that_predict_it_and_a_contested_one_goes_to_the_better_fit():
    index = torch.arange(20).expand(1, 3, 20)
    ious = torch.full((1, 3, 20), 0.1)
    ious[0, 0, :3] = torch.tensor([0.8, 0.4, 0.6])
    ious[0, 1, 2] = 0.7
    usable = (index < 3) & torch.tensor([True, True, False])[:, None]  # the third box is padding
    places, quality = claim(index, usable, scores=torch.full((1, 3, 20), 0.5), ious=ious, anchors=20)
    learnt = torch.zeros(1, 3, 20).scatter(2, places, quality)[0]
    torch.testing.assert_close(learnt[:, :3], torch.tensor([[0.8, 0.8 / 2**6, 0], [0, 0, 0.7], [0, 0, 0]]))
    assert not learnt[:, 3:].any()


def test_a_map_need_only_touch_every_row_and_column_of_a_box():
    def loss(cells, complete=True):
        logits = torch.full((1, 6, 6), -20.0)
        for row, column in cells:
            logits[0, row, column] = 20
        yes = torch.tensor([[True]])
        box = torch.tensor([[[8.0, 8, 32, 32]]])
        targets = Targets(
            box,
            yes.long(),
            yes,
            yes[0],
            torch.tensor([complete]),
            yes.float(),
            torch.zeros(1, 0),
            torch.zeros(1, 0, 4),
        )
        return round(float(projection_loss(logits, targets, Grid(6, 6, 8))), 3)

    diagonal = [(1, 1), (2, 2), (3, 3)]
    assert loss(diagonal) == 0
    assert loss(diagonal[:2]) == 2 * 20 / 8  # a row and a column are missed
    assert loss([*diagonal, (5, 5)]) == 20 / 8
    assert loss([*diagonal, (5, 5)], complete=False) == 0


def view(boxes, scores, classes=(0, 0)):
    return Detections(torch.tensor([boxes]), torch.tensor([scores]), torch.tensor([classes]))


def test_fusion_averages_agreeing_boxes_and_halves_a_lone_one():
    first = view([[0.0, 0, 10, 10], [50, 50, 60, 60]], [0.8, 0.6])
    found = fuse([first, view([[1.0, 0, 11, 10], [0, 0, 0, 0]], [0.6, 0.0])], exclusive=False)
    torch.testing.assert_close(found.scores, torch.tensor([[0.7, 0.3]]), atol=1e-3, rtol=0)
    torch.testing.assert_close(found.boxes[0, 0], torch.tensor([0.5, 0, 10.5, 10]), atol=1e-2, rtol=0)


def test_views_that_differ_on_the_class_give_one_box_of_the_best_supported():
    boxes = [[0.0, 0, 10, 10], [0, 0, 0, 0]]
    views = [view(boxes, [score, 0.0], [kind, 0]) for score, kind in [(0.6, 1), (0.9, 0), (0.6, 1)]]
    found = fuse(views, exclusive=True)
    torch.testing.assert_close(found.scores, torch.tensor([[0.7, 0]]), atol=1e-3, rtol=0)
    assert found.classes[0, 0] == 1


def test_one_lesion_gets_one_box_unless_classes_share_places():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [1, 0, 11, 10], [40, 40, 50, 50]]])
    scores = torch.tensor([[[0.7, 0.6], [0.5, 0.8], [0.3, 0.1]]])
    for exclusive, expected in [(True, [1, 0]), (False, [1, 0, 0, 1])]:
        found = select(candidates(boxes, scores, exclusive), 6, exclusive)
        assert found.classes[found.scores > 0].tolist() == expected


def test_cells_within_one_of_a_region_are_on_it_and_none_is_on_padding():
    regions = torch.tensor([[[17.0, 1, 19, 3], [0, 0, 0, 0]]])
    on = Grid(3, 5, 8).cells_on(regions, margin=1)[0]
    assert on.nonzero().tolist() == [[0, 1], [0, 2]]
