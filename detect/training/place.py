"""Where a run trains: a fresh one in place, and a replacement beside the earlier run, which stays whole meanwhile."""

import shutil
from dataclasses import replace
from pathlib import Path

from data_tools.results import check_writable, commit, own_files, settle, staging_folder
from detect.run import RUN, Run
from detect.run.folder import CONFIG_FILE, FOLDS_FILE, RUN_FILE


def run_to_resume(out: Path) -> Run | None:
    """A replacement that was interrupted comes before the run that it is to replace."""
    settle(out)
    for folder in (staging_folder(out), out):
        if RUN_FILE in own_files(folder, RUN):
            return Run.load(folder, unfinished=True)
    return None


def check_place(out: Path, may_replace: bool) -> None:
    """Refuse another tool's files always, and earlier results unless asked."""
    check_writable(out, RUN, may_replace or not _holds_results(out), advice=", or --resume to go on")


def make_place(out: Path) -> Path:
    """The folder in which a new run is to train."""
    staging = staging_folder(out)
    shutil.rmtree(staging, ignore_errors=True)
    if not _holds_results(out):
        return out
    staging_folder(staging).parent.mkdir(parents=True)  # for its own record of files
    return staging


def put_in_place(run: Run, out: Path) -> Run:
    """A finished run, in `out`."""
    for partial in run.path.glob(".*.checkpoint.partial"):  # left by a kill
        partial.unlink()
    if run.path == out:
        return run
    commit(out, RUN)
    return replace(run, path=out)


def _holds_results(out: Path) -> bool:
    """A run that never reached a checkpoint holds none."""
    return bool(set(own_files(out, RUN)) - {RUN_FILE, CONFIG_FILE, FOLDS_FILE})
