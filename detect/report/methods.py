"""The methods paragraphs of a comparison: the counts, settings and versions that a paper needs."""

from collections.abc import Sequence

from data_tools.audit import split_counts
from data_tools.dataset import Dataset
from detect.config import Config
from detect.evaluation.comparison import Comparison
from detect.evaluation.rules import Rule
from detect.run import Run


def methods(comparison: Comparison, dataset: Dataset, runs: Sequence[Run], config: Config) -> list[str]:
    external = comparison.sources[0].val is None
    return [
        _data(comparison, dataset, external),
        *(_training(run, source.name) for run, source in zip(runs, comparison.sources, strict=False)),
        _statistics(comparison, config, external),
    ]


def _data(comparison: Comparison, dataset: Dataset, external: bool) -> str:
    counts = split_counts(dataset).set_index("split")

    def told(split: str) -> str:
        row = counts.loc[split]
        return f"{row['patients']:,} patients, {row['images']:,} images ({row['boxed'] + row['positive']:,} positive, {row['boxes']:,} boxes)"

    if external:
        text = f"This is an external validation on {told('all')}. None is identical to an image used in training or validation."
    else:
        text = (
            f"Data were split by patient. Training: {told('train')}. Validation: {told('val')}. Test: {told('test')}."
        )
    status = comparison.measured[0].cohort.images["status"]
    ill, unknown, unboxed = (
        status.isin(["boxed", "positive"]).sum(),
        (status == "unknown").sum(),
        (status == "positive").sum(),
    )
    if dataset.task.has_any:
        text += f" The prevalence among scored images is {ill / (len(status) - unknown):.1%}."
    if unknown:
        text += (
            f" {unknown:,} images of unknown status count only towards their patient's score; were they all "
            f"negative, prevalence would be {ill / len(status):.1%}."
        )
    if unboxed and dataset.task.has_boxes:
        text += f" {unboxed:,} positive images have no box, and are left out of the box metrics."
    if ratio := dataset.settings.get("fixed_negatives"):
        text += f" Prevalence is artificial: every split was cut to one positive for {ratio:g} negatives."
    return text


def _training(run: Run, name: str) -> str:
    description, history = run.description, run.history
    config, plan = description.config, description.plan
    boxed, unboxed, negative = (description.saw.get(state, 0) for state in ("boxed", "positive", "negative"))
    start = {"pretrained": "pretrained", "none": "randomly initialised"}.get(config.weights, "given")
    text = (
        f"Run {name}: images were mapped by {description.preprocessing.describe()}, and resized to "
        f"{plan.size[0]}×{plan.size[1]} px{', with both neighbouring slices as channels' * (plan.slices == 3)}. "
        f"The backbone was {plan.backbone}{f', from {start} weights' * ('cnn' not in plan.backbone and plan.backbone != 'lenet')}. "
    )
    if "detector" in description.models:
        reference = config.architecture == "torchvision"
        use = "did not see" if reference else "saw through its image-level loss alone"
        text += (
            f"The detector, {'torchvision’s' if reference else 'a compact'} Faster R-CNN, saw {boxed:,} boxed and "
            f"{negative:,} negative images{f', and {use} {unboxed:,} positive images without boxes' * bool(unboxed)}"
            f"{f'; it trained on {plan.crop} px windows' * bool(plan.crop)}{', with mined hard negatives' * plan.hard_negatives}. "
            "The derived classifier is its highest box score. "
        )
    if "classifier" in description.models:
        text += f"The direct classifier saw {boxed + unboxed:,} positive and {negative:,} negative whole images, and no boxes. "
    spent = "; ".join(
        f"{model} {rows['images_seen'].max():,} images in {rows['seconds'].max() / 60:.1f} minutes"
        for model, rows in history.groupby("model", sort=False)
    )
    versions = ", ".join(f"{package} {version}" for package, version in description.versions.items())
    return text + (
        f"Training used AdamW (rate {plan.learning_rate:g}, cosine decay, batch {plan.batch_size}, {plan.precision}, "
        f"seed {config.seed}){', rebalanced classes' * config.rebalance}, rotation ±{config.rotate:g}°, shift "
        f"±{config.shift:.0%}, zoom ±{config.zoom:.0%}, contrast ±{config.contrast:.0%}{' and horizontal flips' * config.flip}: "
        f"{spent}. The best checkpoint on validation was kept. "
        f"{f'Training and validation were pooled into {config.folds} folds by patient, whose models are averaged. ' * bool(config.folds)}"
        f"{'Predictions are averaged with those on the mirrored image. ' * plan.flip_average}Software: {versions}."
    )


def _statistics(comparison: Comparison, config: Config, external: bool) -> str:
    thresholds = "; ".join(
        f"{source.prefix}{name.removesuffix('_score')} {point.threshold:.3g}{f' ({point.caveat})' * bool(point.caveat)} for {level}s"
        for source in comparison.sources
        for level, points in source.operating.points.items()
        for name, point in points.items()
        if ":" not in name
    )
    rules = " or ".join(dict.fromkeys(str(Rule.parse(source.operating.rule)) for source in comparison.sources))
    return (
        f"Probabilities were calibrated by Platt scaling on validation{', and not refitted here' * external}. "
        f"{'Fusion is the mean of the two calibrated log-odds. ' * ('fused' in thresholds)}"
        f"{f'Thresholds on the raw scores are {rules}: {thresholds}. ' * bool(thresholds)}"
        "A patient's score is the highest of their images'. "
        f"{f'Boxes match at an overlap (IoU) of 0.5; the loose overlap is {config.loose_iou:g}. ' * ('detector' in thresholds)}"
        f"95% intervals are expanded percentile intervals from {config.resamples:,} bootstrap resamples of patients, "
        "and differences are paired. The primary comparison is the image-level AUROC of the derived minus the direct "
        "classifier; all others are descriptive, and not corrected for multiplicity."
    )
