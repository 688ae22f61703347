import shutil

import pytest
from helpers import write

import detect
from data_tools.errors import UserError
from data_tools.results import Kind, locked, output_folder, settle

KIND = Kind("x", ("a.csv", "b.csv", "figures/ours-*.svg"), "a.csv", "by detect")


def produce(folder, files, overwrite=True):
    with output_folder(folder, KIND, overwrite) as staging:
        for name, text in files.items():
            write(staging / name, text)


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".detect" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def test_only_our_files_are_replaced_and_only_when_the_new_ones_are_whole(tmp_path):
    mine = {"figures/mine.svg": "mine", "notes.txt": "mine"}
    for name, text in mine.items():
        write(tmp_path / name, text)
    old = {"a.csv": "old", "b.csv": "old", "figures/ours-1.svg": "old"}
    produce(tmp_path, old, overwrite=False)
    with pytest.raises(UserError, match="--overwrite"):
        produce(tmp_path, {"a.csv": "new"}, overwrite=False)
    with pytest.raises(OSError), output_folder(tmp_path, KIND, overwrite=True) as staging:
        write(staging / "a.csv", "half")
        raise OSError
    assert contents(tmp_path) == mine | old
    produce(tmp_path, {"a.csv": "new"})
    assert contents(tmp_path) == mine | {"a.csv": "new"}


@pytest.mark.parametrize("name", ["a.csv", "figures/ours-1.svg", "figures"])
def test_not_even_overwrite_replaces_another_tools_file(tmp_path, name):
    write(tmp_path / name, "mine")
    with pytest.raises(UserError, match=f"would replace {name}, which this command did not write"):
        produce(tmp_path, {"a.csv": "new", "figures/ours-1.svg": "new"})
    assert contents(tmp_path) == {name: "mine"}


def test_results_without_their_record_are_known_by_their_mark(tmp_path):
    for name in ("a.csv", "b.csv", "c.csv"):
        write(tmp_path / name, "made by detect")
    produce(tmp_path, {"a.csv": "new"})
    assert contents(tmp_path) == {"a.csv": "new", "c.csv": "made by detect"}


def test_of_results_without_their_record_only_the_pictures_that_they_name_are_ours(tmp_path):
    kind = Kind("x", ("a.csv", "overlays/**/*.png"), "a.csv", "by detect", index="a.csv")
    files = {"a.csv": "by detect,overlays/p/1.png", "overlays/p/1.png": "old", "overlays/p/mine.png": "mine"}
    for name, text in files.items():
        write(tmp_path / name, text)
    with output_folder(tmp_path, kind, overwrite=True) as staging:
        write(staging / "a.csv", "new")
    assert contents(tmp_path) == {"a.csv": "new", "overlays/p/mine.png": "mine"}


def test_what_the_user_changed_is_kept(tmp_path):
    produce(tmp_path, {"a.csv": "old", "b.csv": "old"})
    write(tmp_path / "b.csv", "corrected")
    produce(tmp_path, {"a.csv": "new"})
    assert contents(tmp_path) == {"a.csv": "new", "b.edited.csv": "corrected"}


def test_a_move_that_was_killed_is_finished_before_anything_is_read(tmp_path, monkeypatch):
    produce(tmp_path, {"a.csv": "old", "b.csv": "old"})
    moves = iter([shutil.move])
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(shutil, "move", lambda *paths: next(moves, None)(*paths))
        produce(tmp_path, {"a.csv": "new", "b.csv": "new"})
    assert sorted(contents(tmp_path).values()) == ["new", "old"]
    settle(tmp_path)
    assert contents(tmp_path) == {"a.csv": "new", "b.csv": "new"}


def test_two_commands_cannot_write_one_folder(tmp_path):
    with locked(tmp_path), pytest.raises(UserError, match="Another command"), locked(tmp_path):
        pass


def test_not_even_overwrite_replaces_an_input_or_a_dataset(dataset, study):
    labels = shutil.copy(dataset.root.parent / "labels.csv", dataset.root.parent / "boxes.csv")
    with pytest.raises(UserError, match="would replace"):
        detect.prepare(dataset.root, dataset.root.parent, labels=labels, overwrite=True)
    with pytest.raises(UserError, match="holds the results of `detect prepare`"):
        detect.predict(study / "run", dataset.root, dataset.path, overwrite=True)
