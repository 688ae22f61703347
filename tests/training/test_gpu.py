import numpy as np
import pytest
import torch

import detect
from data_tools.phantom import draw_phantom

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_the_cuda_graph_gives_the_losses_of_the_plain_step(tmp_path):
    draw_phantom(tmp_path / "phantom", patients=20, slices=6)
    detect.prepare(tmp_path / "phantom", tmp_path / "data", config="rsna-cspine")
    losses = {}
    for graph in (True, False):
        # A low rate, or the rounding of atomic additions would soon send the two runs different ways.
        settings = {"weights": "none", "cuda_graph": graph, "batch_size": 8, "learning_rate": 1e-5, "precision": "fp32"}
        run = detect.train(
            tmp_path / "data", tmp_path / str(graph), epochs=3, size=128, backbone="resnet18", set=settings
        )
        losses[graph] = run.history["train_loss"].to_numpy()
    print(losses)
    assert losses[True][2] < losses[True][0]
    np.testing.assert_allclose(losses[True], losses[False], rtol=5e-3)
