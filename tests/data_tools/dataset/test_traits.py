import json

import pytest
from helpers import dicom, item, noise, pictures, tabulated, write

from data_tools.dataset.folder import Dataset
from data_tools.dataset.traits import TRAITS


def built_from(folder, headers, labels="", **settings):
    """One file for each of `headers`."""
    names = [f"{number:02}.dcm" for number in range(len(headers))]
    for number, (name, tags) in enumerate(zip(names, headers, strict=True)):
        dicom(folder / "images" / name, noise(number), **tags)
    rows = [f"{name},{number % 2}{labels and ',x'}" for number, name in enumerate(names)]
    table = write(folder / "labels.csv", "\n".join([f"image,target{labels}", *rows]))
    return tabulated(folder / "images", table, out=folder / "data", **settings)


@pytest.mark.filterwarnings("ignore")
def test_ages_in_every_form(tmp_path):
    dates = {"PatientBirthDate": "19700602", "StudyDate": "20200601"}
    cases = [
        ({"PatientAge": "045Y"}, "45"),
        ({"PatientAge": "006M"}, "0.5"),
        ({"PatientAge": "030M"}, "2"),
        ({"PatientAge": "003D"}, "0"),
        ({"PatientAge": "51"}, "51"),
        ({"PatientAge": "097Y"}, "90"),
        ({"PatientAge": "412Y"}, ""),
        ({"PatientAge": "old"}, ""),
        ({"PatientAge": "000Y"}, ""),
        ({"PatientAge": "000Y", **dates}, "49"),
        (dates | {"StudyDate": "20200602"}, "50"),
        (dates | {"PatientBirthDate": "19000101", "StudyDate": "20050101"}, ""),
        (dates | {"StudyDate": "19600101"}, ""),
        ({}, ""),
    ]
    dataset = built_from(tmp_path, [tags for tags, _ in cases]).dataset
    assert dataset.images["age"].tolist() == [age for _, age in cases]
    assert dataset.header_columns == ["age"]


def test_nothing_that_identifies_is_stored_and_the_label_table_keeps_its_names(tmp_path):
    first = {"PatientSex": "F", "Manufacturer": "ACME", "InstitutionName": "St Elsewhere", "ViewPosition": "PA"}
    second = {"PatientSex": "M", "Manufacturer": "Acme", "InstitutionName": "Anonymized", "SliceThickness": "1.250"}
    third = {"InstitutionName": "Holby", "ViewCodeSequence": item(CodeMeaning="cranio-caudal")}
    built = built_from(tmp_path, [first, first, second, third], labels=",Sex")
    assert built.dataset.images[["Sex", *built.dataset.header_columns]].to_dict("list") == {
        "Sex": ["x"] * 4,
        "dicom_sex": ["female", "female", "male", ""],
        "manufacturer": ["ACME", "ACME", "ACME", ""],
        "site": ["site 1", "site 1", "", "site 2"],
        "view": ["PA", "PA", "", "cranio-caudal"],
        "slice_thickness": ["", "", "1.25", ""],
    }


def test_a_makers_spellings_are_one_manufacturer(tmp_path):
    makers = {
        "GE MEDICAL SYSTEMS": ["GE Healthcare"],
        "SIEMENS": ["Siemens Healthineers"],
        "Philips": ["Philips Medical Systems"],
        "TOSHIBA": ["TOSHIBA_MEC"],
        "Hologic": ["HOLOGIC, Inc."],
        "Medical Imaging Co": [],
        "": [],
    }
    pairs = [(name, usual) for usual, others in makers.items() for name in (usual, usual, *others)]
    dataset = built_from(tmp_path, [{"Manufacturer": name} for name, _ in pairs]).dataset
    assert dataset.images["manufacturer"].tolist() == [usual for _, usual in pairs]


def test_thickness_may_change_within_a_series(tmp_path):
    thickness = [2] * 4 + [5] * 8
    whose = {"PatientID": "p", "SeriesInstanceUID": "1.2.3"}
    headers = [whose | {"ImagePositionPatient": [0, 0, z], "SliceThickness": mm} for z, mm in enumerate(thickness)]
    assert built_from(tmp_path, headers, group=None).dataset.images["slice_thickness"].tolist() == list(
        map(str, thickness)
    )


def test_a_dataset_without_header_columns_reads_them_when_asked(tmp_path):
    built = built_from(tmp_path, [{"PatientSex": "F"}, {"PatientSex": "M"}])
    (tmp_path / "data").mkdir(exist_ok=True)
    built.dataset.images.pop("sex")
    built.save(tmp_path / "data", "")
    description = json.loads((tmp_path / "data/dataset.json").read_text())
    del description["header_columns"]
    write(tmp_path / "data/dataset.json", json.dumps(description))
    assert Dataset.load(tmp_path / "data").with_header_columns().images["sex"].tolist() == ["female", "male"]


def test_pictures_have_none(tmp_path):
    dataset = tabulated(pictures(tmp_path, "ill/a.png", "normal/b.png")).dataset
    assert (dataset.header_columns, set(TRAITS) & set(dataset.images)) == ([], set())
