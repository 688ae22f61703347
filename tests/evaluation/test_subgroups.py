import pandas as pd
import pytest

from data_tools.errors import UserError
from detect.evaluation.subgroups import divisions

# The first patient has a long series, which must not move the quartiles of age.
PATIENTS = [0] * 50 + list(range(1, 13))
IMAGES = pd.DataFrame(
    {
        "group": PATIENTS,
        "age": [str(8 + patient) if patient < 12 else "" for patient in PATIENTS],
        "sex": "female",
        "slice_thickness": [("10", "2.5")[patient % 2] for patient in PATIENTS],
        "site": [f"site {patient % 2}" for patient in PATIENTS],
    }
)


def test_headers_that_vary_are_divided_unasked_and_answer_to_their_tags():
    found = divisions(IMAGES, ["Patient Age"], ["age", "sex", "slice_thickness", "site"])
    assert {(division.name, division.asked): division.subgroups for division in found} == {
        ("Patient Age", True): ["8 to 10", "11 to 13", "14 to 16", "17 to 19", "(blank)"],
        ("slice_thickness", False): ["2.5", "10"],
    }


def test_a_header_that_no_file_states_is_refused():
    with pytest.raises(UserError, match="no DICOM header states it"):
        divisions(IMAGES, ["view"], [])
