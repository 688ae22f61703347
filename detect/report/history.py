"""The figures of a run's training."""

import pandas as pd

from detect.report.figures import SHARE_LIMITS, Figures, line_style
from detect.report.summary import metric_name

_X_TICKS = 5  # counts of images are long numbers


def draw_history(history: pd.DataFrame, prefix: str, figures: Figures) -> None:
    """`prefix` names the run."""
    for model, rows in history.groupby("model", sort=False):
        folds = [part for _, part in rows.groupby("fold")] if "fold" in rows else [rows]
        _draw_losses(f"loss-{prefix}{model}", f"{prefix}{model}", folds, figures)
        _draw_metrics(f"validation-{prefix}{model}", f"{prefix}{model}", folds, figures)


def _once(label: str, fold: int) -> str | None:
    """Folds share their lines' styles, and so one entry of the legend."""
    return label if fold == 0 else None


def _draw_losses(name: str, model: str, folds: list[pd.DataFrame], figures: Figures) -> None:
    caption = f"{model}: loss on augmented training batches and on validation. A widening gap is overfitting."
    with figures.add(name, caption) as axes:
        for fold, rows in enumerate(folds):
            seen = rows["images_seen"]
            axes.plot(seen, rows["train_loss"], marker=".", label=_once("training", fold), **line_style(0))
            axes.plot(seen, rows["val_loss"], marker=".", label=_once("validation", fold), **line_style(1))
            axes.fill_between(seen, rows["train_loss"], rows["val_loss"], color="0.9", label=_once("gap", fold))
        axes.set(xlabel="Images seen", ylabel="Loss", ylim=(0, None))
        axes.locator_params("x", nbins=_X_TICKS)


def _draw_metrics(name: str, model: str, folds: list[pd.DataFrame], figures: Figures) -> None:
    with figures.add(name, f"{model}: validation metrics. The grey line is the checkpoint kept.") as axes:
        for fold, rows in enumerate(folds):
            seen = rows["images_seen"]
            metrics = rows.filter(regex="^val_(auroc|ap)").dropna(axis=1, how="all")
            for line, (metric, values) in enumerate(metrics.items()):
                label = _once(metric_name(metric.removeprefix("val_")), fold)
                axes.plot(seen, values, marker=".", label=label, **line_style(line))
            axes.axvline(seen[rows["best"] == 1].max(), color="black", alpha=0.25)
        axes.set(xlabel="Images seen", ylim=SHARE_LIMITS)
        axes.locator_params("x", nbins=_X_TICKS)
