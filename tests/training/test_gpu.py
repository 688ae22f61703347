import numpy as np
import pytest
import torch
from training_helpers import Interrupt

import detect
from data_tools.phantom import draw_phantom
from detect.training.callbacks import averaging

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantom")
    draw_phantom(folder / "phantom", patients=40, slices=7)
    detect.prepare(folder / "phantom", folder / "data", config="rsna-cspine")
    return folder


def test_the_cuda_graph_gives_the_losses_of_the_plain_step(phantom, tmp_path):
    losses = {}
    for graph in (True, False):
        # A low rate, or the rounding of atomic additions would soon send the two runs different ways.
        settings = {"weights": "none", "cuda_graph": graph, "batch_size": 8, "learning_rate": 1e-5, "precision": "fp32"}
        run = detect.train(
            phantom / "data", tmp_path / str(graph), epochs=3, size=128, backbone="resnet18", set=settings
        )
        losses[graph] = run.history["train_loss"].to_numpy()
    assert losses[True][2] < losses[True][0]
    np.testing.assert_allclose(losses[True], losses[False], rtol=5e-3)


def test_guesses_and_averages_survive_a_resume_and_the_run_predicts_as_on_a_cpu(phantom, tmp_path, monkeypatch):
    monkeypatch.setattr(averaging, "_FROM_EPOCH", 7)
    monkeypatch.setattr(averaging, "_FROM_STEP", 0)
    settings = {"weights": "none", "batch_size": 8, "patience": 99, "cpu_graph": "none"}
    options = {"epochs": 12, "size": 128, "backbone": "resnet18", "set": settings}
    with pytest.raises(KeyboardInterrupt):
        detect.train(phantom / "data", tmp_path / "run", callbacks=Interrupt(9), **options)
    run = detect.train(phantom / "data", tmp_path / "run", resume=True)
    last = run.history.groupby("model").last()
    assert (last["guessed_patients"] > 0).all() and last["averaged"].all()

    series = sorted((phantom / "phantom/train_images").iterdir())[:4]
    on_gpu, on_cpu = (
        detect.predict(run.path, series, tmp_path / device, device=device, precision="fp32").images.filter(like="score")
        for device in ("cuda", "cpu")
    )
    assert on_gpu.shape[1] >= 2
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.01)
