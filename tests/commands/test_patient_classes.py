import numpy as np
import pandas as pd
import pytest
from helpers import noise, save
from scipy.optimize import minimize
from sklearn.metrics import log_loss

import detect
from data_tools.errors import UserError
from data_tools.phantom import VERTEBRAE, draw_phantom
from detect.config import make_config
from detect.evaluation import challenge
from detect.run.class_places import ClassPlaces

ROWS = [*VERTEBRAE, "patient_overall"]


def prepared(folder, boxes, patients, lengths=(3, 3, 3, 3), **settings):
    for patient, length in enumerate(lengths):
        for number in range(length):
            save(folder / f"images/p{patient}/{number}.png", noise(10 * patient + number))
    (folder / "boxes.csv").write_text(boxes)
    (folder / "patients.csv").write_text(patients)
    (folder / "splits.csv").write_text("group,split\np0,train\np1,val\np2,train\np3,test\n")
    labels = [folder / "boxes.csv", folder / "patients.csv"]
    settings = {"fully_boxed_patients": True, **settings}
    return detect.prepare(
        folder / "images", folder / "data", labels=labels, group=r"(p\d)/", splits=folder / "splits.csv", set=settings
    )


BOXES = "image,x1,y1,x2,y2\np0/0.png,1,1,9,9\np1/0.png,1,1,9,9\np3/0.png,1,1,9,9\n"
FLAGS = "patient,a,b\np0,1,1\np1,0,1\np2,0,0\np3,1,0\n"


@pytest.mark.parametrize("lengths", [(3, 3, 3, 3), (3, 1, 3, 3)])
def test_classes_of_patients_do_not_become_classes_of_boxes(tmp_path, lengths):
    dataset = detect.Dataset.load(prepared(tmp_path, BOXES, FLAGS, lengths, class_columns=["a", "b"]).path)
    assert (dataset.task.findings, dataset.task.patient_classes) == (["finding"], ["a", "b"])
    truth = dataset.task.patient_class_truth(dataset.patients.sort_values("group"))
    assert truth.to_numpy().tolist() == [[1, 1], [0, 1], [0, 0], [1, 0]]


def test_one_class_a_patient_names_nameless_boxes(tmp_path):
    dataset = prepared(tmp_path, BOXES, FLAGS.replace("p0,1,1", "p0,1,0"), class_columns=["a", "b"])
    assert (dataset.boxes["class"].tolist(), dataset.task.patient_classes) == (["a", "b", "a"], [])


def test_a_patient_with_a_class_of_boxes_alone_lacks_the_other_class(tmp_path):
    boxes = BOXES.replace("y2", "y2,class").replace(",9\n", ",9,a\n")
    dataset = prepared(tmp_path, boxes, FLAGS, class_columns=["a", "b"])
    assert dataset.task.patient_class_truth(dataset.patients.sort_values("group"))["b"].tolist() == [1, 1, 0, 0]


def test_an_overall_column_makes_a_patient_ill_of_no_stated_class(tmp_path):
    flags = "patient,patient_overall,a,b\np0,1,1,1\np1,1,0,0\np2,0,0,0\np3,1,1,0\n"
    dataset = prepared(tmp_path, BOXES, flags, class_columns=["a", "b"])
    truth = dataset.task.truth_at("patient", dataset.patients.set_index("group"))
    np.testing.assert_array_equal(truth.loc["p1"], [1, np.nan, np.nan])
    with pytest.raises(UserError, match="row 2: patient_overall says that there is no finding"):
        prepared(tmp_path / "other", BOXES, flags.replace("p0,1", "p0,0"), class_columns=["a", "b"])


@pytest.mark.parametrize("seed", range(3))
def test_the_challenge_metric_and_its_best_constant(seed):
    random = np.random.default_rng(seed)
    vertebrae = random.random((60, 7)) < 0.15
    truth = np.column_stack([vertebrae, vertebrae.any(1)]).astype(float)
    predicted = random.random(truth.shape)
    weights = np.where(truth == 1, [2] * 7 + [14], [1] * 7 + [7])
    expected = [
        log_loss(*rows[:2], sample_weight=rows[2], labels=[0, 1])
        for rows in zip(truth, predicted, weights, strict=True)
    ]
    np.testing.assert_allclose(challenge.losses(truth, predicted), expected)
    best = minimize(lambda guess: challenge.losses(truth, guess).mean(), np.full(8, 0.5), bounds=[(0.001, 0.999)] * 8)
    np.testing.assert_allclose(challenge.best_constant(truth), best.x, atol=0.005)


@pytest.fixture(scope="module")
def spine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spine")
    draw_phantom(folder / "phantom", patients=40, slices=14, size=64)
    dataset = detect.prepare(folder / "phantom", folder / "data", config="rsna-cspine")
    settings = {"weights": "none", "cpu_graph": "float"}
    detect.train(dataset.path, folder / "run", epochs=1, size=64, backbone="test_resnet", set=settings)
    tested = dataset.patients["group"][dataset.patients["split"] == "test"]
    detect.predict(folder / "run", [folder / "phantom/train_images" / name for name in tested], folder / "out")
    return folder


def test_places_tell_the_upper_vertebrae_from_the_lower(spine):
    dataset = detect.Dataset.load(spine / "data")
    hints = {f"classifier_hint:{name}": np.full(3, 0.2) for name in ("C2", "C6")}
    upper, lower = ClassPlaces.learn(dataset, dataset.task).adjust(hints, np.array([0.1, 0.85, np.nan])).values()
    assert upper[0] < 0.2 < upper[1] and lower[1] < 0.2 < lower[0]
    assert upper[2] == lower[2] == pytest.approx(0.2)


def test_the_model_card_counts_only_labelled_images(spine):
    status = detect.Dataset.load(spine / "data").images.query("split == 'val'")["status"]
    assert (status == "unknown").any()
    assert f"On {(status != 'unknown').sum()} labelled images" in (spine / "run/model-card.md").read_text()


def test_the_submission_scores_what_compare_says(spine):
    comparison = detect.compare(spine / "run", spine / "results")
    submitted = pd.read_csv(spine / "out/submission.csv").set_index("row_id")["fractured"]
    table = pd.read_csv(spine / "phantom/train.csv").set_index("StudyInstanceUID")
    studies = sorted({name.partition("_")[0] for name in submitted.index})
    predicted = np.array([[submitted[f"{study}_{name}"] for name in ROWS] for study in studies])
    truth = table.loc[studies, ROWS].to_numpy()
    values = pd.concat([comparison.metrics, comparison.baseline]).query("metric == 'challenge_log_loss'")
    values = values.set_index("model")["value"]
    assert len(submitted) == 8 * len(studies)
    assert values["fused"] == pytest.approx(challenge.losses(truth, predicted).mean(), abs=1e-4)
    assert values["best constant"] == pytest.approx(challenge.losses(truth, challenge.best_constant(truth)).mean())
    assert "auroc:C4" in set(comparison.metrics.query("level == 'patient'")["metric"])
    assert "C4" in set(pd.read_csv(spine / "results/for-paper/classes.csv")["Class"])


def test_a_negative_patient_has_no_class_under_any_rule(spine):
    detect.predict(
        spine / "run", spine / "phantom/train_images", spine / "other", threshold="specificity:0.9", overlays="none"
    )
    patients = pd.read_csv(spine / "other/patients.csv")
    classes = patients.filter(like="fused_positive:")
    assert len(classes.columns) > 1
    assert (classes.max(axis=1) <= patients["fused_positive"]).all()


def test_a_patient_class_is_refused_as_the_endpoint_for_what_it_is(spine, tmp_path):
    with pytest.raises(UserError, match="only patients have"):
        detect.compare(spine / "run", tmp_path, endpoint="c4", level="patient")


def test_a_table_whose_yes_and_no_columns_label_nothing_is_pointed_out(tmp_path, capsys):
    dataset = prepared(tmp_path, BOXES + "p2/0.png,,,,\n", FLAGS)
    notes = pd.read_csv(dataset.path / "notes.csv")
    assert notes.query("what == 'yes/no columns not used as labels'")["item"].tolist() == ["a", "b"]
    assert "class_columns" in capsys.readouterr().out


def test_the_advice_for_an_uncertain_cell_can_be_pasted(tmp_path):
    with pytest.raises(UserError, match="If it means uncertain") as refusal:
        prepared(tmp_path, BOXES, FLAGS.replace("p1,0", "p1,?"), class_columns=["a", "b"])
    assert make_config(overrides=[str(refusal.value).split("'")[-2]]).unknown_labels == ["?"]


def test_the_recipe_takes_a_table_without_vertebrae(tmp_path):
    draw_phantom(tmp_path / "phantom", patients=20, slices=5, size=64)
    table = tmp_path / "phantom/train.csv"
    pd.read_csv(table).drop(columns=VERTEBRAE).to_csv(table, index=False)
    task = detect.prepare(tmp_path / "phantom", tmp_path / "data", config="rsna-cspine").task
    assert (task.findings, task.patient_classes) == (["fracture"], [])


def test_ticks_are_yes_and_a_patient_with_an_uncertain_class_is_left_out(tmp_path):
    flags = "patient;a;b\np0;x;X\np1;?;1\np2;0;0\np3;✓;\n"
    dataset = prepared(tmp_path, BOXES, flags, class_columns=["a", "b"], unknown_labels="?")
    truth = dataset.task.patient_class_truth(dataset.patients.sort_values("group"))
    np.testing.assert_array_equal(truth, [[1, 1], [np.nan, np.nan], [0, 0], [1, 0]])


def test_patients_with_two_vertebrae_and_no_box_make_a_task_of_several_labels(tmp_path, capsys):
    draw_phantom(tmp_path / "phantom", patients=20, slices=7, size=64)
    (tmp_path / "phantom/train_bounding_boxes.csv").unlink()
    task = detect.prepare(tmp_path / "phantom", tmp_path / "data", config="rsna-cspine").task
    assert (task.findings, task.exclusive) == (VERTEBRAE, False)
    assert "Next: detect train" in " ".join(capsys.readouterr().out.split())
