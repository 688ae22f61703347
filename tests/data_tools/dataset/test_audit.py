import shutil

import pytest
from helpers import dicom, noise, pictures, save, tabulated, write

import detect
from data_tools.dataset.audit import checks, class_counts, split_counts
from data_tools.errors import UserError


def failed(built):
    return [check for check in checks(built) if not check.passed]


def cohort(folder, each):
    return pictures(folder, *(f"{kind}/{kind}{number}_a.png" for kind in ("ill", "normal") for number in range(each)))


def test_a_sound_dataset_passes_every_check(tmp_path):
    assert not failed(tabulated(cohort(tmp_path, 30), fractions=(0.4, 0.2, 0.4)))


def test_an_image_that_everyone_has_stops_prepare(tmp_path):
    for file in list(cohort(tmp_path / "in", 6).rglob("*.png")):
        save(file.with_name(file.name.replace("_a", "_logo")), noise(99))
    with pytest.raises(UserError, match="12 of the 12 patients.*none for val or test.*ill/ill1_logo.png of"):
        detect.prepare(tmp_path / "in", tmp_path / "data", group=r"/(\w+)_")
    assert not (tmp_path / "data/dataset.json").exists()


def test_a_sample_too_small_to_split_is_written_but_not_called_ready(tmp_path, capsys):
    detect.prepare(cohort(tmp_path / "in", 1), tmp_path / "data", group="image")
    said = " ".join("".join(capsys.readouterr()).split())
    assert "No image is in val or test" in said
    assert "No model can be trained" in said
    assert "Next:" not in said


def test_splits_that_cannot_be_scored_are_named(tmp_path):
    names = ["train/a/1", "train/b/2", "train/normal/3", "val/a/4", "val/b/5", "test/a/6"]
    texts = [check.text for check in failed(tabulated(pictures(tmp_path, *(f"{name}.png" for name in names))))]
    assert [text.split(",")[0].split(":")[0] for text in texts] == [
        "No negative image is in val",
        "No negative image is in test",
        "No image in test is known to show b",
    ]


def test_conflicting_copies_are_listed(tmp_path):
    shutil.copy(cohort(tmp_path, 30) / "ill/ill0_a.png", tmp_path / "normal/copy.png")
    (check,) = failed(tabulated(tmp_path, fractions=(0.4, 0.2, 0.4)))
    assert check.images == ["ill/ill0_a.png", "normal/copy.png"]


def test_headers_that_contradict_group_image_are_shown(tmp_path):
    for number in range(24):
        dicom(tmp_path / ("ill", "normal")[number % 2] / f"{number}.dcm", noise(number), PatientID=f"P{number // 4}")
    assert any("By their DICOM headers" in check.text and check.images for check in failed(tabulated(tmp_path)))


def test_the_two_tables_count_the_same_patients(tmp_path):
    images = pictures(tmp_path / "in", *(f"p{patient}/{n}.png" for patient in range(9) for n in range(2)))
    rows = "".join(f"p{patient},{'cyst' if patient % 3 else 'normal'}\n" for patient in range(9))
    dataset = tabulated(images, write(tmp_path / "l.csv", "patient_id,label\n" + rows), group=r"(p\d)/").dataset
    assert class_counts(dataset).query("`class` == 'cyst'")["patients"].sum() == 6
    assert split_counts(dataset)["with a finding"].iloc[-1] == 6


@pytest.mark.parametrize(
    ("endpoint", "words"),
    [
        ("mass:cyst", "LOOK Test patients for mass against cyst, on images: 2 with mass, 4 with cyst."),
        ("mas", "LOOK --endpoint mas: the models have no class mas."),
    ],
)
def test_the_test_patients_are_counted_for_the_endpoint(tmp_path, capsys, endpoint, words):
    sizes = {"mass": 2, "cyst": 4, "normal": 1}
    names = [
        f"{split}/{name}/{n}.png" for split in ("train", "val", "test") for name in sizes for n in range(sizes[name])
    ]
    detect.prepare(pictures(tmp_path / "in", *names), tmp_path / "data", group="image", set={"endpoint": endpoint})
    said = " ".join("".join(capsys.readouterr()).split())
    assert words in said
    assert "with a negative image" not in said
