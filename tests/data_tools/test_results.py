import shutil

import pytest
from helpers import write

import detect
from data_tools.errors import UserError
from data_tools.results import Kind, locked, output_folder


def test_a_failure_leaves_earlier_results_and_other_files_alone(tmp_path):
    write(tmp_path / "a.csv", "old")
    write(tmp_path / "mine.txt", "mine")
    with (
        pytest.raises(OSError),
        output_folder(tmp_path, Kind("x", ("a.csv",), "a.csv", "old"), overwrite=True) as staging,
    ):
        write(staging / "a.csv", "half")
        raise OSError
    assert (tmp_path / "a.csv").read_text() == "old"
    with output_folder(tmp_path, Kind("x", ("a.csv",), "a.csv", "old"), overwrite=True) as staging:
        write(staging / "a.csv", "new")
    assert [(tmp_path / name).read_text() for name in ("a.csv", "mine.txt")] == ["new", "mine"]


def test_two_commands_cannot_write_one_folder(tmp_path):
    with locked(tmp_path), pytest.raises(UserError, match="Another command"), locked(tmp_path):
        pass


def test_not_even_overwrite_replaces_an_input_or_a_dataset(dataset, study):
    labels = shutil.copy(dataset.root.parent / "labels.csv", dataset.root.parent / "boxes.csv")
    with pytest.raises(UserError, match="would replace"):
        detect.prepare(dataset.root, dataset.root.parent, labels=labels, overwrite=True)
    with pytest.raises(UserError, match="holds the results of `detect prepare`"):
        detect.predict(study / "run", dataset.root, dataset.path, overwrite=True)
