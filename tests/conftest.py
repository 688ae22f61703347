import os

import pytest
from helpers import TINY, blobs
from hypothesis import HealthCheck, settings

import detect
from data_tools.phantom import draw_phantom

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """Runs remember where their datasets are, and the tests' must not be among the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With NO_SKIPS, as in CI, only the want of a GPU excuses a test."""
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS") and "needs a GPU" not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"{item.nodeid} was skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A folder with images/, labels.csv, a dataset `data`, a run `run` and its `results`. Not to be changed."""
    folder = blobs(tmp_path_factory.mktemp("study"), patients=48)
    detect.prepare(
        folder / "images", folder / "data", labels=folder / "labels.csv", set={"fractions": (0.45, 0.2, 0.35)}
    )
    detect.train(
        folder / "data", folder / "run", epochs=25, set=TINY | {"learning_rate": 0.01, "batch_size": 8, "patience": 25}
    )
    detect.compare(folder / "run", folder / "results", subgroup="site", set={"resamples": 200})
    return folder


@pytest.fixture(scope="session")
def ct_study(tmp_path_factory):
    """The same for the DICOM phantom, with a 2.5D run that is barely trained."""
    folder = tmp_path_factory.mktemp("ct")
    draw_phantom(folder / "phantom", patients=16, slices=6, size=64)
    detect.prepare(folder / "phantom", folder / "data", config="rsna-cspine")
    detect.train(folder / "data", folder / "run", epochs=2, set=TINY)
    return folder


@pytest.fixture
def dataset(tmp_path):
    folder = blobs(tmp_path / "study", patients=6)
    return detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv")
