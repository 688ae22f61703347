import pandas as pd

from detect.evaluation.linking import link_boxes
from detect.outputs.linking import finding_table


def test_boxes_are_linked_across_neighbouring_slices_only():
    images = pd.DataFrame({"image_id": list("abcde"), "group": "p", "series": "s", "position": [2, 1, 3, 4, 9]})
    rows = [
        ("a", "x", 0, 0.9),
        ("a", "x", 50, 0.5),
        ("b", "x", 2, 0.4),
        ("c", "x", 1, 0.3),
        ("d", "y", 0, 0.3),
        ("e", "y", 0, 0.3),
    ]
    boxes = pd.DataFrame(rows, columns=["image_id", "class", "x1", "score"]).assign(
        y1=0, x2=lambda t: t["x1"] + 10, y2=10
    )
    boxes["finding"] = link_boxes(images, boxes, numbered=False)
    assert boxes["finding"].tolist() == [1, 2, 1, 1, 3, 4]
    assert finding_table(images, boxes).iloc[0][["image_id", "slices", "first_image", "last_image"]].tolist() == [
        "a",
        3,
        "b",
        "c",
    ]
