"""The planner, on tables alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.task import Task
from detect.config import Config
from detect.machine import Machine
from detect.models.registry import classifier_named, detector_named
from detect.training.parts import taught_task
from detect.training.plan import make_plan

CPU = Machine(device="cpu", name="cpu", cores=2, bf16=False, gpu_memory=0)
GPU = Machine(device="cuda", name="gpu", cores=16, bf16=True, gpu_memory=80)


def planned(shape, boxes, positives=100, negatives=400, machine=CPU, columns=None, **settings):
    """For images of one size, of which each positive has the same `(class, x, y, side)` boxes."""
    ids = [str(number) for number in range(positives + negatives)]
    status = ["boxed"] * positives + ["negative"] * negatives
    images = pd.DataFrame({"image_id": ids, "split": "train", "status": status, "group": ids, "series": "", "turn": ""})
    rows = [(name, kind, x, y, x + side, y + side) for name in ids[:positives] for kind, x, y, side in boxes]
    dataset = Dataset(
        path=Path(),
        roots=[],
        task=Task(findings=sorted({kind for kind, *_ in boxes}), has_any=True, has_boxes=True),
        settings={},
        images=images.assign(width=shape[0], height=shape[1], **(columns or {})),
        boxes=pd.DataFrame(rows, columns=["image_id", "class", "x1", "y1", "x2", "y2"]),
        patients=images[["group", "status"]],
        category_ids={},
    )
    config = Config(**settings)
    return make_plan(dataset, config, machine, detector_named(config.architecture), classifier_named(config.backbone))


SPECK = [("a", 0, 0, 10)]


def test_crowded_cells_get_a_canvas_of_their_shape_and_more_proposals():
    plan = planned((640, 480), [("a", 20 * number, 0, 100) for number in range(25)])
    assert (plan.size, plan.crop, plan.stride, plan.proposals, plan.precision) == ((256, 192), 128, 8, 75, "fp32")
    assert (plan.anchors, plan.last_stride, plan.freeze_depthwise) == ([40], 16, True)
    assert (plan.minutes, plan.epochs) == (None, 50)


def test_specks_on_large_images_get_windows_a_fine_stride_and_the_clock():
    plan = planned((3000, 3000), SPECK)
    assert (plan.size, plan.stride, plan.crop, plan.batch_size, plan.whole_batch_size) == ((2048, 2048), 4, 128, 16, 2)
    assert (plan.minutes, plan.epochs, plan.hard_negatives, plan.flip_average) == (4, None, True, True)


def test_findings_of_very_different_sizes_get_more_anchors_and_the_whole_backbone():
    plan = planned((256, 256), [("a", 0, 0, 12), ("a", 20, 20, 192)], weights="none")
    assert (plan.anchors, plan.last_stride, plan.crop, plan.freeze_depthwise) == ([24, 96], 32, 0, False)


@pytest.mark.parametrize(
    ("spacing", "frames", "lone", "expected"),
    [
        (1, False, False, (3, True)),
        (5, False, False, (1, True)),
        (1, True, False, (1, True)),
        (5, False, True, (1, False)),
    ],
)
def test_thin_slices_become_channels_and_findings_that_go_on_are_rescored(spacing, frames, lone, expected):
    place = np.arange(500)
    if lone:  # the positives come first, and are dealt to every fifth place
        place = place % 100 * 5 + place // 100
    columns = {"group": "a", "series": "s", "position": place * spacing, "frame": place if frames else np.nan}
    plan = planned((256, 256), SPECK, columns=columns)
    assert (plan.slices, plan.rescore) == expected


def test_the_default_classifier_learns_gently_from_normed_features_and_one_given_rate_sets_both():
    plan = planned((512, 512), SPECK)
    assert (plan.rate_of("detector"), plan.rate_of("classifier"), plan.normed_features) == (5e-4, 1.5e-4, True)
    assert planned((512, 512), SPECK, learning_rate=0.01).rate_of("classifier") == 0.01


def test_a_gpu_affords_more_and_the_users_settings_win():
    fracture = [("a", 0, 0, 40)]
    assert [planned((1024, 1024), fracture, machine=machine).size for machine in (CPU, GPU)] == [
        (608, 608),
        (1088, 1088),
    ]
    plan = planned((1024, 1024), fracture, size=96, stride=16)
    assert (plan.size, plan.stride, plan.reasons["stride"]) == ((96, 96), 16, "as you set it")
    assert planned((512, 512), fracture, machine=GPU, architecture="torchvision", weights="coco").backbone == "resnet50"
    with pytest.raises(UserError, match="small-cnn needs --size 48"):
        planned((512, 512), fracture, backbone="small-cnn", size=32)
    with pytest.raises(UserError, match="compact or torchvision"):
        planned((512, 512), fracture, architecture="yolo")


@pytest.mark.parametrize(
    ("options", "mined"),
    [({"epochs": 150}, True), ({"epochs": 5}, False), ({"epochs": 1}, False), ({"negatives": 99}, False)],
)
def test_mining_is_planned_only_where_it_will_happen(options, mined):
    assert planned((512, 512), SPECK, **options).hard_negatives == mined


@pytest.mark.parametrize(
    ("other", "exclusive"), [(("b", 200, 0, 100), True), (("b", 10, 10, 10), True), (("b", 20, 0, 100), False)]
)
def test_boxes_are_exclusive_unless_true_boxes_of_two_classes_overlap(other, exclusive):
    assert planned((512, 512), [("a", 0, 0, 100), ("a", 5, 0, 100), other]).exclusive_boxes == exclusive


def test_classes_that_training_does_not_show_leave_the_task():
    grades = ["none", "mild", "moderate", "severe"]
    task = Task(findings=grades[1:], negative="none", has_any=True, has_boxes=False, exclusive=True, order=grades)
    images = pd.DataFrame({"status": ["negative", "positive", "positive"], "label": ["none", "mild", "severe"]})
    assert taught_task(task, images).classes == ["none", "mild", "severe"]
    assert taught_task(task, images[:2]).targets == [""]
    with pytest.raises(UserError, match="show only mild"):
        taught_task(task.model_copy(update={"has_any": False}), images[:2])
