"""Who, which slice, and what is missing."""

import shutil
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from helpers import dicom, item, noise, pictures, save, tabulated, write
from hypothesis import given, settings
from hypothesis import strategies as st

import detect
from data_tools.catalogue.catalogue import Hints
from data_tools.catalogue.entry import Fate, grouped
from data_tools.catalogue.files import list_files
from data_tools.catalogue.images import suggest_series
from data_tools.catalogue.names import Pattern
from data_tools.catalogue.people import name_forms
from data_tools.catalogue.survey import survey
from data_tools.errors import UserError

FOLDER = "([^/]+)/[^/]+$"
SEEDS = iter(range(10**6))


def ct(path, z, instance=None, patient="P1", study="1.2", series="1.2.3", **tags):
    tags = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "ImagePositionPatient": [0, 0, z], "Modality": "CT"} | tags
    uids = {"PatientID": patient, "StudyInstanceUID": study, "SeriesInstanceUID": series}
    return dicom(path, noise(next(SEEDS), (16, 16)).astype(np.uint16), InstanceNumber=instance, **uids, **tags)


def stack(folder, count=4, name="{}.dcm", **tags):
    return [ct(folder / name.format(number + 1), 2 * number, number + 1, **tags) for number in range(count)]


def surveyed(root, trained=None, series=None):
    hints = Hints(series=series and Pattern(series), trained_group=trained and Pattern(trained, str(root)))
    return survey(root, list_files(root), hints)


def parts(catalogue, key):
    images = sorted(catalogue.having(Fate.IMAGE), key=lambda entry: entry.position)
    groups = grouped(images, lambda entry: getattr(entry, key))
    return sorted([entry.image_id for entry in members] for members in groups.values())


def sizes(catalogue, key="group"):
    return sorted(map(len, parts(catalogue, key)))


@pytest.mark.parametrize("inner", ["CT", "series1"])
@pytest.mark.parametrize("ids", [("P1", "P2", "P3"), ("ANONYMOUS",) * 3, ("",) * 3, ("12345",) * 3])
def test_neither_a_pattern_for_another_folder_nor_shared_uids_merge_people(tmp_path, ids, inner):
    for folder, patient in zip("ABC", ids, strict=True):
        stack(tmp_path / folder / inner, patient=patient)
    for pattern in (FOLDER, None):
        catalogue = surveyed(tmp_path, pattern)
        expected = [[f"{folder}/{inner}/{number}.dcm" for number in range(1, 5)] for folder in "ABC"]
        assert parts(catalogue, "group") == parts(catalogue, "series") == expected
        assert catalogue.problems() == {}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["site/a", "site/b", "site/c"], [2, 2, 2]),
        (["site1/a", "site1/b", "site2/c"], [2, 2, 2]),
        (["p1/t1", "p1/t2", "p2/t1"], [2, 4]),
    ],
)
def test_volumes_in_one_folder_are_one_patient_only_if_their_names_say_so(tmp_path, names, expected):
    for number, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nib.save(nib.Nifti1Image(np.dstack([noise(number)] * 2), np.eye(4)), tmp_path / f"{name}.nii")
    assert sizes(surveyed(tmp_path, FOLDER)) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["p7/8f3a.png", "p7/99bc.png", "p8/1e.png"], [1, 2]),
        (["ann/pa.png", "ann/lat.png", "bob/pa.png"], [1, 2]),
        (["2024-01/a.png", "2024-01/b.png", "2024-02/c.png"], [1, 1, 1]),
        (["batch1/P1/1.png", "batch1/P2/1.png", "batch2/P3/1.png"], [1, 1, 1]),
    ],
)
def test_folders_unlike_the_training_sets_patients_need_their_files_to_speak_for_them(tmp_path, names, expected):
    hints = Hints(trained_group=Pattern("^([^/]+)/"), trained_names=name_forms(["p01", "p02"]))
    assert sizes(survey(pictures(tmp_path, *names), names, hints)) == expected


def test_the_runs_pattern_names_patients_where_it_fits(tmp_path):
    pictures(tmp_path, "p1/a.png", "p1/b.png", "p2/a.png")
    assert {entry.group for entry in surveyed(tmp_path, FOLDER).entries} == {"p1", "p2"}
    assert {entry.group for entry in surveyed(tmp_path / "p1", FOLDER).entries} == {"p1"}


def test_two_people_of_one_id_are_apart_and_a_placeholder_names_nobody(tmp_path):
    for number, name in enumerate(["Doe^Jane", "DOE^JANE^A", "Roe^Ann"]):
        stack(tmp_path / "ill" / name, PatientName=name, study=f"1.{number}", series=f"1.{number}.1")
    assert sizes(surveyed(tmp_path)) == [4, 8]
    stack(tmp_path / "normal", patient="Anonymized", study="1.9")
    with pytest.raises(UserError, match="No patient is known for 4 images"):
        tabulated(tmp_path, group=None)


def test_scouts_are_skipped_and_copies_count_once(tmp_path):
    paths = stack(tmp_path)
    shutil.copy(paths[1], tmp_path / "2 copy.dcm")
    ct(tmp_path / "marked.dcm", 0, 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], series="1.2.4")
    ct(tmp_path / "across.dcm", 3, 5, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    catalogue = surveyed(tmp_path)
    assert sizes(catalogue, "series") == [4]
    assert (len(catalogue.having(Fate.SCOUT)), len(catalogue.having(Fate.COPY)), catalogue.problems()) == (2, 1, {})


@pytest.mark.parametrize("how", ["acquisition", "shifted acquisition", "echo in turn", "counted on", "counted in turn"])
def test_two_passes_in_one_series_are_apart(tmp_path, how):
    for second in (0, 1):
        for number in range(5):
            instance = 2 * number + second if "in turn" in how else number + 5 * second
            tags = {"AcquisitionNumber": second} if "acquisition" in how else {}
            tags |= {"EchoNumbers": second} if "echo" in how else {}
            ct(tmp_path / f"{second}{number}.dcm", 2 * number + 0.3 * second * ("shifted" in how), instance, **tags)
    catalogue = surveyed(tmp_path)
    assert parts(catalogue, "series") == [[f"{second}{number}.dcm" for number in range(5)] for second in (0, 1)]
    assert (sizes(catalogue), catalogue.problems()) == ([10], {})


def test_frames_under_one_position_are_in_order(tmp_path):
    frames = np.stack([noise(number) for number in range(4)]).astype(np.uint16)
    dicom(tmp_path / "a.dcm", frames, ImagePositionPatient=[0, 0, 7], PatientID="P1")
    assert [entry.position for entry in surveyed(tmp_path).entries] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("positions", "instances", "missing"),
    [
        ([0, 2, 4, 9, 14], [1, 2, 3, 4, 5], 0),  # a head CT, thicker above the skull base
        ([0, 2, 4, 6], [10, 20, 30, 40], 0),
        ([0, 2, 4, 6], [4, 3, 2, 1], 0),
        ([0, 10, 12, 14], [1, 6, 7, 8], 4),
        ([0, 2, 6, 8], [1, 2, 3, 4], 1),  # numbered anew after the loss
        ([0, 2, 6, 10, 12], [None] * 5, 2),
        ([0, 4], [1, 3], 1),
        ([0, 5, 14, 19], [1, 2, 3, 4], 0),  # two blocks
    ],
)
def test_missing_slices(tmp_path, positions, instances, missing):
    for z, instance in zip(positions, instances, strict=True):
        ct(tmp_path / f"{z}.dcm", z, instance, AcquisitionNumber=1)
    problems = surveyed(tmp_path).problems()
    assert [text.split()[0] for text in problems.values()] == [str(missing)] * bool(missing)


def test_a_failed_file_makes_only_its_own_patient_incomplete(tmp_path):
    for patient in ("P1", "P2", "P3"):
        for view in ("pa", "lat"):
            dicom(tmp_path / f"{patient}_{view}.dcm", noise(next(SEEDS)), PatientID=patient, Modality="DX")
    write(tmp_path / "P1_lat.dcm", "")
    cut = (tmp_path / "P2_lat.dcm").rename(tmp_path / "x.dcm")
    cut.write_bytes(cut.read_bytes()[: cut.read_bytes().index(b"MONOCHROME2")])
    write(tmp_path / "README", "")
    assert set(surveyed(tmp_path).problems()) == {"P1", "P2"}
    save(tmp_path / "P3_more.webp", noise(0))
    assert set(surveyed(tmp_path).problems()) == {"P1", "P2", "P3"}


@pytest.mark.parametrize("name", ["IM-0001-{:04}-0001.jpg", "slice_{:04}_266_1.50.png", "{}.png"])
def test_a_hole_in_the_numbers_of_a_patients_files(tmp_path, name):
    pictures(tmp_path, *(f"p{p}/{name.format(n)}" for p in (1, 2) for n in range(1, 6) if (p, n) != (2, 4)))
    assert surveyed(tmp_path, FOLDER).problems() == {"p2": "1 slice is missing"}


def test_gaps_in_an_enhanced_file_and_among_slices_that_each_have_their_own_series_uid(tmp_path):
    places = [item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]))[0] for z in (0, 5, 10, 25, 30)]
    frames = np.stack([noise(number) for number in range(5)])
    dicom(tmp_path / "a.dcm", frames, PerFrameFunctionalGroupsSequence=places, PatientID="P2")
    for number in (1, 2, 4, 5):
        ct(tmp_path / f"b/{number}.dcm", number, number, series=f"1.{number}")
    assert surveyed(tmp_path).problems() == {"P1": "1 slice is missing", "P2": "2 slices are missing"}


@pytest.mark.parametrize("extra", ["5.dcm.gz", "5.dcm.crdownload", ".5.dcm.icloud", "retry.dcm", "5.raw"])
def test_a_file_that_is_not_at_hand_leaves_one_whole_patient_incomplete(tmp_path, extra):
    paths = stack(tmp_path)
    (tmp_path / extra).write_bytes(paths[2].read_bytes()[:-50] if "retry" in extra else b"")
    write(tmp_path / "1.dcm:Zone.Identifier", "[ZoneTransfer]")
    catalogue = surveyed(tmp_path)
    assert (sizes(catalogue, "series"), catalogue.problems()) == ([4], {"P1": "1 of its files could not be read"})


def test_a_series_pattern_names_the_patient_and_both_kinds_of_loss_are_told(tmp_path):
    pictures(tmp_path, *(f"049/brain/{number}.png" for number in (1, 2, 4, 5, 6)))
    write(tmp_path / "049/brain/5.png", "")
    problems = surveyed(tmp_path, series=r"(\d+)/brain/(\d+)").problems()
    assert problems == {"049": "1 of its files could not be read, and 1 slice is missing"}


def test_numbered_names_get_a_pattern_suggested():
    files = [f"{patient}/brain/{number}.jpg" for patient in range(6) for number in range(1, 9)]
    assert Pattern(suggest_series(files)).search("3/brain/7.jpg")[2] == "7"
    assert suggest_series([f"IMG{number}.jpg" for number in range(99)]) is None


TREES = st.fixed_dictionaries(
    {
        "slices": st.lists(st.integers(3, 6), min_size=2, max_size=3),
        "folder": st.sampled_from(["p{p}", "p{p}/CT", "site/{p}/scan1", "all"]),
        "name": st.sampled_from(["{p}_{n}.dcm", "IM{p}{n:03}", "1.2.{p}.{shuffled}"]),
        "one_uid": st.booleans(),
        "downwards": st.booleans(),
        "extra": st.sampled_from(["", "scout", "copy", "notes"]),
    }
)


def plant(root, slices, folder, name, one_uid, downwards, extra):
    """The paths of each patient's slices, from the feet up."""
    patients = []
    for p, count in enumerate(slices):
        here = root / folder.format(p=p)
        tags = {"patient": f"P{p}", "study": "1.2" if one_uid else f"1.{p}", "series": "1.3" if one_uid else f"1.{p}.1"}
        paths = [here / name.format(p=p, n=n, shuffled=n * 5 % 7) for n in range(count)]
        for n, path in enumerate(paths):
            ct(path, 2.5 * n, count - n if downwards else n + 1, **tags)
        patients.append(paths)
        if extra == "scout":
            ct(here / f"scout{p}.dcm", 0, 99, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **tags)
        elif extra == "copy":
            shutil.copy(paths[0], here / f"z{p}.dcm")
        elif extra == "notes":
            write(here / "notes.txt", "seen")
    return patients


def partition(table, key):
    return sorted(table.sort_values("position").groupby(key)["image_id"].agg(list))


@settings(max_examples=settings.default.max_examples // 2)
@given(TREES, st.sampled_from(["remove", "empty", "overwrite", "cut header", "cut pixels"]), st.integers(0, 99))
def test_prepare_and_predict_agree_and_a_lost_slice_is_never_negative(ct_study, tree, damage, choice):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name) / "in"
        patients = plant(root, **tree)
        expected = sorted([path.relative_to(root).as_posix() for path in paths] for paths in patients)
        labels = "patient,label\n" + "".join(f"P{p},{p % 2}\n" for p in range(len(patients)))
        prepared = tabulated(root, write(root.with_name("l.csv"), labels), group=None).dataset.images

        def predict():
            return detect.predict(
                ct_study / "run", root, Path(name) / "out", threshold=2, overlays="none", overwrite=True
            )

        found = predict()
        for key in ("group", "series"):
            assert partition(prepared, key) == partition(found.images, key) == expected
        assert (found.patients["result"] == "negative").all()

        paths = patients[choice % len(patients)]
        victim = paths[1 + choice % (len(paths) - 2)]
        whole = victim.read_bytes()
        victim.unlink()
        if damage != "remove":
            left = {"empty": b"", "overwrite": b"\xaa" * 900, "cut header": whole[: 140 + 3 * choice]}
            victim.write_bytes(left.get(damage, whole[:-100]))
        found = predict()
        group = found.images.set_index("image_id")["group"][paths[-1].relative_to(root).as_posix()]
        patient = found.patients.set_index("group").loc[group]
        assert (patient["result"], patient["incomplete"], len(found.failed)) == ("incomplete", 1, damage != "remove")
        assert patient.filter(like="_positive").isna().all()
