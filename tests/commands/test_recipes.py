import numpy as np
import pandas as pd
import pytest
from helpers import TINY, save, write
from hypothesis import given
from hypothesis import strategies as st

import detect
from data_tools.errors import UserError
from detect.config import Config, make_config

GRADES = ["No_DR", "Mild", "Moderate", "Severe", "Proliferate_DR"]


def class_folders(folder, classes, splits=("",), count=12):
    """Synthetic colour images whose class is the height of a bright band."""
    random = np.random.default_rng(0)
    for split in splits:
        for number, name in enumerate(classes):
            for index in range(count):
                pixels = random.integers(0, 90, (40, 48, 3), dtype=np.uint8)
                pixels[8 * number : 8 * number + 8, :, number % 3] += 160
                save(folder / split / name / f"{index}.png", pixels)
    return folder


@pytest.mark.parametrize(
    ("recipe", "classes", "changes"),
    [
        ("pneumonia-cnn", ["NORMAL", "PNEUMONIA"], {"size": 64}),
        ("covid-cnn", ["NORMAL", "COVID"], {"size": 64}),
        ("retinopathy", GRADES, TINY | {"normalize": "image", "learning_rate": 0.01}),
        ("lenet-signs", ["stop", "yield", "30"], {"colour": "hsv"}),
    ],
)
def test_each_recipe_trains_compares_and_predicts(tmp_path, capsys, recipe, classes, changes):
    images = class_folders(tmp_path / "images", classes, ["train", "test"])
    dataset = detect.prepare(images, tmp_path / "data", group="image", config=recipe)
    assert (dataset.images["split"] == "test").tolist() == dataset.images["image_id"].str.startswith("test/").tolist()
    run = detect.train(dataset.path, tmp_path / "run", epochs=8, set=changes | {"batch_size": 8, "precision": "fp32"})
    assert "training the classifier alone" in capsys.readouterr().out
    assert run.history["train_loss"].iloc[-1] < 0.9 * run.history["train_loss"].iloc[0]
    metrics = set(detect.compare(run.path, tmp_path / "out", set={"resamples": 20}).metrics["metric"])
    found = detect.predict(run.path, images / "test" / classes[1], tmp_path / "new").images
    assert ("quadratic_kappa" in metrics) == (recipe == "retinopathy")
    assert ("auroc" in metrics) == ("classifier_score" in found) == (recipe != "lenet-signs")
    if len(classes) > 2:
        assert set(found["classifier_class"]) <= set(classes)
        np.testing.assert_allclose(found.filter(like="_probability:").sum(axis=1), 1)
    if recipe == "covid-cnn":
        assert (found["classifier_positive"] == (found["classifier_score"] >= 0.5)).all()


def test_the_training_sets_statistics_centre_the_input(tmp_path):
    dataset = detect.prepare(class_folders(tmp_path / "images", ["a", "b", "c"]), tmp_path / "data", group="image")
    run = detect.train(
        dataset.path, tmp_path / "run", epochs=1, config="lenet-signs", set=["colour=grey", "equalize=false"]
    )
    assert run.description.mean == pytest.approx([(44.5 + 160 / 5 / 3) / 255], abs=0.005)
    with pytest.raises(UserError, match="no boxes"):
        detect.train(dataset.path, tmp_path / "other", only="detector")


def test_torchvisions_detector_trains_behind_the_same_commands(study, tmp_path):
    labels = pd.read_csv(study / "labels.csv")[:24]
    labels.to_csv(tmp_path / "few.csv", index=False)
    detect.prepare(study / "images", tmp_path / "data", labels=tmp_path / "few.csv", group=r"(p0[0-5]|p)")
    settings = TINY | {"architecture": "torchvision", "batch_size": 2, "size": 32}
    run = detect.train(tmp_path / "data", tmp_path / "run", epochs=1, only="detector", set=settings)
    assert detect.load(run.path).predict(study / "images/p00_0.png")[0].decision("detector").score > 0


def test_later_layers_of_settings_win(tmp_path):
    path = write(tmp_path / "c.yaml", "epochs: 3\nsize: [64, 96]\nclass_order: [007, no]\nflip: no\nseed: 1")
    config = make_config({"seed": 9, "zoom": 0.3}, path, ["seed=2", "columns.x=left", "group=[a-z]+(\\d)"], minutes=1)
    assert (config.epochs, config.minutes, config.seed, config.zoom, config.size) == (None, 1, 2, 0.3, (64, 96))
    assert (config.class_order, config.flip, config.columns) == (["007", "no"], False, {"x": "left"})
    with pytest.raises(UserError, match="Did you mean 'batch_size'"):
        make_config(None, None, ["batchsize=3"])


VALUES = st.sampled_from(
    [
        "",
        "0",
        "-1",
        "3",
        "1e999",
        "nan",
        "x",
        "[1, 2]",
        "[[]]",
        "{a: b}",
        "{",
        "(",
        "*a",
        "!!python/name:os.system",
        "true",
        "0.5/0",
        "²",
    ]
)


@given(
    st.dictionaries(st.sampled_from([*Config.model_fields, "?", "[a]", "columns.x"]), VALUES, max_size=3), st.booleans()
)
def test_any_config_gives_settings_or_a_message(tmp_path, values, in_file):
    path = write(tmp_path / "c.yaml", "".join(f"{name}: {value}\n" for name, value in values.items()))
    try:
        config = (
            make_config(None, path) if in_file else make_config(None, None, [f"{k}={v}" for k, v in values.items()])
        )
    except UserError as error:
        assert len(str(error)) > 20
    else:
        assert Config(**config.model_dump(mode="json")).model_dump() == config.model_dump()


def test_classes_that_do_not_exclude_each_other(tmp_path):
    images = class_folders(tmp_path / "images", ["a", "b", "c"])
    rows = "".join(f"{name}/{n}.png,{name}{'|d' * (n % 2)}\n" for name in "abc" for n in range(12))
    detect.prepare(images, tmp_path / "data", labels=write(tmp_path / "l.csv", "image,label\n" + rows), group="image")
    run = detect.train(tmp_path / "data", tmp_path / "run", epochs=1, set=TINY)
    assert "macro_auroc" in set(detect.compare(run.path, tmp_path / "out", set={"resamples": 20}).metrics["metric"])
    assert detect.load(run.path, threshold=0).predict(images / "a/0.png")[0].reading == "a|b|c|d"
