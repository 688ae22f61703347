"""Helpers that need torch."""

import torch
from pytorch_lightning import Callback
from safetensors.torch import load_file


def same_weights(first, second, models=("detector", "classifier")):
    pairs = [[load_file(run / f"{model}.safetensors") for run in (first, second)] for model in models]
    return all(torch.equal(value, b[name]) for a, b in pairs for name, value in a.items())


class Interrupt(Callback):
    """Ctrl-C in the first step after so many checkpoints."""

    def __init__(self, checks):
        self.checks = checks

    def on_validation_end(self, *_):
        self.checks -= 1

    def on_train_batch_start(self, *_):
        if not self.checks:
            raise KeyboardInterrupt
