"""One safetensors file with all that is needed to go on training."""

import json
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from safetensors.torch import save as serialize
from torch import Tensor, nn

from data_tools.errors import UserError
from data_tools.files import atomic
from data_tools.tables import write_table
from detect.run import Run
from detect.training.progress import Progress

Weights = dict[str, Tensor]


def snapshot(network: nn.Module) -> Weights:
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in network.state_dict().items()}


def save(path: Path, tensors: Weights, progress: Progress) -> None:
    """Written by Python, because the library's own files can be read by their owner alone, whatever the umask."""
    with atomic(path) as partial:
        partial.write_bytes(serialize(tensors, {"progress": json.dumps(asdict(progress))}))


def read_progress(path: Path) -> Progress:
    try:
        with safe_open(path, "pt") as file:
            return Progress(**json.loads(file.metadata()["progress"]))
    except SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Delete it to train that model from the start.") from error


def progress_of(run: Run, member: str) -> Progress:
    saved = [path for path in (run.weights(member), run.checkpoint(member)) if path.exists()]
    return read_progress(saved[0]) if saved else Progress()


def write_history(run: Run) -> None:
    """From the saved files, so that it never tells of a checkpoint that does not exist."""
    rows = []
    for model in run.description.models:
        for fold, member in enumerate(run.description.members(model), 1):
            names = {"model": model, "fold": fold} if run.description.config.folds else {"model": model}
            rows += [names | row for row in progress_of(run, member).history]
    run.claim(run.history_file)
    write_table(run.history_file, pd.DataFrame(rows))


def save_checkpoint(
    path: Path,
    network: nn.Module,
    averaged: nn.Module,
    optimizer: torch.optim.Optimizer,
    best: Weights,
    progress: Progress,
) -> None:
    tensors = {f"now/{name}": value for name, value in snapshot(network).items()}
    if progress.averaged:
        tensors |= {f"averaged/{name}": value for name, value in snapshot(averaged).items()}
    if progress.stale_checks:
        tensors |= {f"best/{name}": value for name, value in best.items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": value.cpu().contiguous() for name, value in state.items()}
    save(path, tensors, progress)


def load_checkpoint(path: Path, network: nn.Module, averaged: nn.Module, optimizer: torch.optim.Optimizer) -> Weights:
    """Restore the network, its average and the optimiser, and return the best weights so far."""
    parts: dict[str, Weights] = {}
    for key, value in load_file(path).items():
        part, _, name = key.rpartition("/")
        parts.setdefault(part, {})[name] = value
    network.load_state_dict(parts["now"])
    averaged.load_state_dict(parts.get("averaged") or parts["now"])
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for number, parameter in enumerate(parameters):
        for name, value in parts.get(f"optimizer/{number}", {}).items():
            # Fused AdamW walks memory, so its moments must be laid out like their parameter.
            laid_out = value.to(parameter.device) if name == "step" else torch.empty_like(parameter).copy_(value)
            optimizer.state[parameter][name] = laid_out.clone()
    return parts.get("best") or snapshot(averaged)
