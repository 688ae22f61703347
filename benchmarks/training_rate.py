"""Training images a second, loading included, beside torchvision's Faster R-CNN and the bare backbone.

python benchmarks/training_rate.py DATASET [--size 256] [--batch 8] [--seconds 40]
"""

import argparse
import tempfile
import time

import timm
import torch
from common import show_rates, torchvision_detector

import detect
from detect.inference.scoring import CachedImages
from detect.models.backbone import freeze_depthwise
from detect.models.devices import autocast, probe, reserve_heap
from detect.models.factory import build
from detect.models.layers import to_input
from detect.training.loading import Samples, collate
from detect.training.sampling import Batches, make_pools


def rate(step, batch, seconds):
    for _ in range(2):
        float(step())
    started = time.perf_counter()
    steps = 0
    while time.perf_counter() - started < seconds:
        float(step())
        steps += 1
    return steps * batch / (time.perf_counter() - started)


def torchvision_rate(run, device, seconds):
    """On the same batches. Mixed precision on a GPU; on a CPU that is no faster."""
    description = run.description
    dataset = run.dataset()
    rows = dataset.rows("train")
    batch = description.plan.batch_size
    samples = Samples(CachedImages(dataset, description.preprocessing, 1, rows), description, rows, crop=0)
    pools = make_pools(dataset.images.iloc[rows], dataset.task, description.config, prefer_boxed=True)
    order = Batches(pools, steps_per_epoch=100, batch_size=batch, seed=0)
    workers = 8 if device == "cuda" else 0
    batches = iter(torch.utils.data.DataLoader(samples, batch_sampler=order, collate_fn=collate, num_workers=workers))
    model = torchvision_detector(description.plan.size[0]).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step():
        pixels, targets = next(batches)
        images = to_input(pixels.to(device)).expand(-1, 3, -1, -1)
        truth = [
            {"boxes": boxes[valid].to(device), "labels": torch.ones(int(valid.sum()), dtype=torch.long, device=device)}
            for boxes, valid in zip(targets.boxes, targets.valid, strict=True)
        ]
        with autocast(device, "bf16" if device == "cuda" else "fp32"):
            loss = sum(model(list(images), truth).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return rate(step, batch, seconds)


def backbone_rate(run, device, seconds, as_trained):
    """Forward and backward on one batch held in memory: through timm's whole network, or what the detector trains."""
    plan = run.description.plan
    channels = run.description.channels
    if as_trained:
        model = build("detector", run.description).backbone
    else:
        model = timm.create_model(plan.backbone, in_chans=channels, features_only=True)
    if as_trained and plan.freeze_depthwise:
        freeze_depthwise(model)
    model.to(device, memory_format=torch.channels_last)
    images = to_input(torch.rand(plan.batch_size, *plan.size, channels, device=device))
    _heap = reserve_heap()  # as training has

    def step():
        model.zero_grad()
        with autocast(device, plan.precision):
            loss = model(images)[-1].float().mean()
        loss.backward()
        return loss.detach()

    return rate(step, plan.batch_size, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    device = probe().device
    settings = ["crop=0", "slices=1", "cpu_graph=none", *options.set]
    if options.batch:
        settings.append(f"batch_size={options.batch}")
    with tempfile.TemporaryDirectory() as folder:
        run = detect.train(
            options.dataset,
            folder,
            only="detector",
            size=options.size,
            minutes=options.seconds / 60,
            set=settings,
        )
        totals = run.history[["images_seen", "step_seconds"]]
        steady = totals.iloc[-1] - totals.iloc[0]  # the first stretch includes warming up
        show_rates(
            {
                "detect": steady["images_seen"] / steady["step_seconds"],
                "bare backbone": backbone_rate(run, device, options.seconds / 4, as_trained=False),
                "the same, cut and frozen as in detect": backbone_rate(
                    run, device, options.seconds / 4, as_trained=True
                ),
                "torchvision Faster R-CNN": torchvision_rate(run, device, options.seconds / 2),
            }
        )


if __name__ == "__main__":
    main()
