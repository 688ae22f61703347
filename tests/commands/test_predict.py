import json
import shutil
import subprocess

import highdicom
import nibabel as nib
import numpy as np
import pandas as pd
import pydicom
import pytest
from helpers import TINY, frame_of, pictures, run_cli, save, write
from PIL import Image

import detect
from data_tools.errors import UserError
from data_tools.pixels.drawing import HEAT, PREDICTED, TRUE


def colours(path):
    return set(map(tuple, np.asarray(Image.open(path)).reshape(-1, 3).tolist()))


def test_predict_agrees_with_compare_and_is_positive_exactly_when_it_shows_a_box(study, tmp_path):
    found = detect.predict(study / "run", study / "images", tmp_path, overlays="positive", truth=study / "data")
    compared = pd.read_csv(study / "results/predictions/test/images.csv", index_col=0)
    images = pd.read_csv(tmp_path / "images.csv", index_col=0)
    pd.testing.assert_frame_equal(images.loc[compared.index, compared.columns], compared, atol=1e-4)
    assert set(found.boxes["image_id"]) == set(images.index[images["detector_positive"] == 1])
    assert len(list((tmp_path / "overlays").iterdir())) == (images["result"] != "negative").sum()

    both = found.boxes.drop_duplicates("image_id").merge(detect.Dataset.load(study / "data").boxes, on="image_id")
    assert (
        np.median(np.abs(both.filter(like="_x").iloc[:, 1:].to_numpy() - both.filter(like="_y").iloc[:, 1:].to_numpy()))
        < 3
    )
    overlay = tmp_path / images["overlay"][both["image_id"][0]]
    assert Image.open(overlay).size == (80, 64)
    assert {PREDICTED, TRUE} <= colours(overlay)
    first = json.loads((tmp_path / "coco.json").read_text())[0]
    assert first["bbox"][0] + first["bbox"][2] == pytest.approx(found.boxes["x2"][0])


def test_same_names_do_not_collide_and_a_failed_file_is_not_negative(study, tmp_path):
    pictures(tmp_path / "in", "a/x.png", "b/x.png", "b/x.jpg")
    write(tmp_path / "in/b/broken.png", "nothing")
    write(tmp_path / "in/b/notes.txt", "not an image")
    result = run_cli("predict", study / "run", tmp_path / "in/a/x.png", tmp_path / "in/b", "--out", tmp_path / "out")
    assert (result.returncode, "broken.png" in result.stdout, "Traceback" in result.stderr) == (2, True, False)
    images = pd.read_csv(tmp_path / "out/images.csv", index_col=0)
    assert images["detector_positive"].isna().to_dict() == {
        "a/x.png": False,
        "b/x.jpg": False,
        "b/x.png": False,
        "b/broken.png": True,
    }
    assert images["result"]["b/broken.png"] == "failed"
    assert len(list((tmp_path / "out/overlays").rglob("*.png"))) == 3


def test_the_python_api_on_paths_and_arrays(study):
    predictor, path = detect.load(study / "run"), study / "images/p01_1.png"
    (from_path,), (from_array,) = predictor.predict(path), predictor.predict(np.asarray(Image.open(path)))
    assert from_path.boxes == from_array.boxes
    assert (from_path.reading, from_path.boxes[0].name, from_path.decision("detector").positive) == (
        "positive",
        "spot",
        True,
    )
    assert from_path._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(UserError, match="trained on 8-bit"):
        predictor.predict(np.zeros((8, 8), np.uint16))


def test_positive_not_localized_gets_a_heat_map_and_no_box(study):
    predictor = detect.load(study / "run")
    points = predictor.operating.points["image"]
    points["detector_score"] = points["detector_score"].model_copy(update={"threshold": 2})
    (result,) = predictor.predict(
        np.kron(np.asarray(Image.open(study / "images/p01_1.png")), np.ones((4, 4), np.uint8))
    )
    assert (result.reading, result.boxes) == ("positive, not localized", [])
    drawn = set(map(tuple, np.asarray(result.overlay()).reshape(-1, 3).tolist()))
    assert HEAT in drawn
    assert PREDICTED not in drawn


def series_of(ct_study):
    dataset = detect.Dataset.load(ct_study / "data")
    return dataset.root / "train_images" / dataset.patients.query("split == 'test'")["group"].iloc[0]


def test_a_series_scores_the_same_from_dicom_nifti_arrays_and_the_cache(ct_study, tmp_path):
    predictor, folder = detect.load(ct_study / "run"), series_of(ct_study)
    assert predictor.description.plan.slices == 3

    def scores(results):
        return [result.decision("classifier").score for result in results]

    compared = detect.compare(ct_study / "run", tmp_path / "out", set={"resamples": 20}).measured[0].predictions.images
    expected = pytest.approx(
        compared["classifier_score"][compared["image_id"].str.contains(f"/{folder.name}/")].tolist(), abs=1e-6
    )
    (tmp_path / "renamed").mkdir()
    for number, name in enumerate("fbdace", 1):
        shutil.copy(folder / f"{number}.dcm", tmp_path / "renamed" / name)
    assert scores(predictor.predict(tmp_path / "renamed")) == expected
    volume = np.stack([frame_of(folder / f"{number}.dcm").pixels[..., 0] for number in range(1, 7)])
    assert scores(predictor.predict_series(volume, "hounsfield")) == expected
    nib.save(nib.Nifti1Image(volume.T, np.diag([-1.0, -1, 2, 1])), tmp_path / "v.nii.gz")
    assert scores(predictor.predict(tmp_path / "v.nii.gz")) == expected

    (tmp_path / "renamed/d").unlink()
    apart = scores(
        predictor.predict_series(volume[:2], "hounsfield") + predictor.predict_series(volume[3:], "hounsfield")
    )
    assert scores(predictor.predict(tmp_path / "renamed")) == pytest.approx(apart, abs=1e-6)


def test_input_that_cannot_be_mapped_or_ordered_is_refused(ct_study, study, tmp_path):
    predictor = detect.load(ct_study / "run")
    with pytest.raises(UserError, match="no order"):
        predictor.predict(study / "images/p00_0.png")
    with pytest.raises(UserError, match="8-bit values, and the model was trained on Hounsfield"):
        predictor.predict_series(np.zeros((2, 8, 8), np.uint8))
    with pytest.raises(UserError, match="slices=3 needs ordered slices"):
        detect.train(study / "data", tmp_path, set={"slices": 3})


def test_loose_files_are_ordered_by_the_pattern_that_the_run_stores(study, tmp_path):
    detect.prepare(study / "images", tmp_path / "data", labels=study / "labels.csv", set=[r"series=(p\d+)_(\d+)"])
    predictor = detect.load(
        detect.train(tmp_path / "data", tmp_path / "run", epochs=1, only="classifier", set=TINY | {"slices": 3}).path
    )
    results = predictor.predict([study / "images" / f"p01_{n}.png" for n in (2, 0, 1)])
    assert (results[1].item.pixels[..., 2] == results[2].item.pixels[..., 1]).all()
    with pytest.raises(UserError, match="no order"):
        predictor.predict(pictures(tmp_path / "odd", "scan.png"))


def test_a_structured_report_reads_back_and_references_its_images(ct_study, tmp_path):
    folder = series_of(ct_study)
    found = detect.predict(ct_study / "run", folder, tmp_path, threshold=0.02, dicom_sr=True, overlays="none")
    (path,) = (tmp_path / "dicom-sr").iterdir()
    report = highdicom.sr.srread(path)
    groups = report.content.get_planar_roi_measurement_groups()
    assert (report.ContentTemplateSequence[0].TemplateIdentifier, report.StudyInstanceUID) == ("1500", folder.name)
    assert len(groups) == len(found.boxes) > 0
    for group, (_, box) in zip(groups, found.boxes.iterrows(), strict=True):
        np.testing.assert_allclose(
            group.roi.value[[0, 2]].ravel(), box[["x1", "y1", "x2", "y2"]].astype(float), atol=1e-3
        )
        source = group.roi.ContentSequence[0].referenced_sop_instance_uid
        assert (source, group.finding_type.meaning) == (
            pydicom.dcmread(folder / box["image_id"]).file_meta.MediaStorageSOPInstanceUID,
            "fracture",
        )
    if not shutil.which("dsrdump"):
        pytest.skip("needs dcmtk")
    dump = subprocess.run(["dsrdump", path], capture_output=True, text=True, check=True)
    assert dump.stdout.count("POLYLINE") == len(groups)
    assert "E:" not in dump.stderr


@pytest.mark.parametrize("axes", [(-1, 0, 0, 0, -1, 0), (-1, 0, 0, 0, 1, 0), (0, 1, 0, 1, 0, 0)])
def test_a_prone_or_turned_scan_looks_the_same_to_the_model_and_keeps_its_own_pixels(ct_study, tmp_path, axes):
    def stored(pixels):
        pixels = pixels.T if axes[1] else pixels
        return np.ascontiguousarray(pixels[:: axes[4] or 1, :: axes[0] or 1])

    for path in series_of(ct_study).iterdir():
        data = pydicom.dcmread(path)
        data.PixelData = stored(data.pixel_array).tobytes()
        data.ImageOrientationPatient = list(axes)
        data.save_as(tmp_path / path.name)
    predictor = detect.load(ct_study / "run", threshold=0.001)
    for supine, turned in zip(predictor.predict(series_of(ct_study)), predictor.predict(tmp_path), strict=True):
        assert (supine.image_id, supine.columns) == (turned.image_id, turned.columns)
        x1, y1, x2, y2 = supine.boxes[0][1:5]
        expected = {0: (y1, x1, y2, x2), -1: (64 - x2, 64 - y2, 64 - x1, 64 - y1), 1: (64 - x2, y1, 64 - x1, y2)}
        assert turned.boxes[0][1:5] == pytest.approx(expected[axes[4]], abs=0.011)


def test_masks_and_earlier_overlays_are_not_scored_and_truth_follows_the_pixels(study, tmp_path):
    folder = tmp_path / "elsewhere"
    folder.mkdir()
    shutil.copy(study / "images/p01_1.png", folder / "renamed.png")
    save(folder / "renamed_mask.png", np.zeros((64, 80), np.uint8))
    for out in (folder, folder, folder / "found"):
        found = detect.predict(study / "run", folder, out, truth=study / "data", overwrite=True)
        assert found.images["image_id"].tolist() == ["renamed.png"]
        assert TRUE in colours(out / "overlays/renamed.png.png")
    with pytest.raises(UserError, match="none of the images .* has the pixels"):
        detect.predict(study / "run", pictures(tmp_path / "new", "p01_1.png"), tmp_path / "out", truth=study / "data")


def test_a_pil_image_scores_as_its_file(study):
    predictor, path = detect.load(study / "run"), study / "images/p01_1.png"
    (expected,) = predictor.predict(path)
    for image in (Image.open(path), [Image.open(path).convert("RGBA")]):
        assert predictor.predict(image)[0].boxes == expected.boxes
