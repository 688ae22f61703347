"""The command line: options in, one function of `detect` called, mistakes out as messages."""

import errno
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import detect
from data_tools.errors import UserError
from data_tools.memory import reuse_memory
from detect.extras import NO_CALLS_HOME

app = typer.Typer(
    help="Train a detector of findings on medical images, and compare it with a direct classifier. "
    "Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False)


Out = Annotated[Path, _option("DIR", "Where the results go.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A folder written by `detect train`.")]
Recipe = Annotated[str | None, _option("NAME|FILE", "A recipe such as rsna-cspine, or a YAML file of settings.")]
Set = Annotated[list[str] | None, _option("KEY=VALUE", "Override any setting. May be repeated.", "--set")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results in --out.")]
Only = Annotated[str | None, _option("detector|classifier", "Just one of the two models.")]
Group = Annotated[str | None, _option("REGEX|image", "The patient: the first capture in the image's path.")]
Threshold = Annotated[
    str | None, _option("RULE", "Instead of the run's: youden, f1, sensitivity:0.95, specificity:0.95, or a score.")
]


def _call(name: str, arguments: dict[str, Any]) -> Any:
    return getattr(detect, name)(**{key: value for key, value in arguments.items() if value is not None})


@app.command()
def demo(out: Out = Path("demo"), overwrite: Overwrite = False) -> None:
    """Run every step on a synthetic CT phantom."""
    _call("demo", locals())


@app.command()
def prepare(
    images: Annotated[Path, Argument(metavar="IMAGES", help="The folder of images, searched in depth.")],
    out: Annotated[Path, _option("DATASET", "Where the dataset goes.")],
    labels: Annotated[list[Path] | None, _option("PATH", "A table, COCO, VOC, YOLO or masks. May be repeated.")] = None,
    group: Group = None,
    splits: Annotated[Path | None, _option("CSV", "A group,split table that lists every group.")] = None,
    unlabelled: Annotated[str | None, _option("negative|skip", "What images without a label are.")] = None,
    negative: Annotated[str | None, _option("CLASS|none", "The class that means no finding.")] = None,
    skip_unreadable: Annotated[bool, Option("--skip-unreadable", help="List unreadable files and go on.")] = False,
    config: Recipe = None,
    set: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Read images and labels, split them by patient, and audit them."""
    _call("prepare", locals())


@app.command()
def train(
    dataset: Annotated[Path, Argument(metavar="DATASET", help="A folder written by `detect prepare`.")],
    out: Annotated[Path, _option("RUN", "Where the models go.")],
    only: Only = None,
    minutes: Annotated[float | None, _option("N", "Train each model for this long.")] = None,
    epochs: Annotated[int | None, _option("N", "Train each model for this many epochs.")] = None,
    size: Annotated[int | None, _option("PIXELS", "The side of the models' input.")] = None,
    backbone: Annotated[str | None, _option("NAME", "A timm model, such as resnet50.")] = None,
    seed: Annotated[int | None, _option("N", "Seeds the weights, sampling and augmentation.")] = None,
    folds: Annotated[int | None, _option("K", "Cross-validate by patient, outside the test split.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint in --out.")] = False,
    from_run: Annotated[Path | None, _option("RUN", "Fine-tune this earlier run.", "--from")] = None,
    config: Recipe = None,
    set: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Train the detector and the direct classifier."""
    _call("train", locals())


@app.command()
def compare(
    out: Out,
    runs: Annotated[list[Path] | None, Argument(metavar="[RUN...]", help="Runs to score side by side.")] = None,
    dataset: Annotated[
        Path | None, _option("DATASET", "Another dataset, or the run's own if moved.", "--dataset")
    ] = None,
    predictions: Annotated[list[str] | None, _option("NAME=FOLDER|COCO_JSON", "Another tool's predictions.")] = None,
    endpoint: Annotated[
        str | None, _option("CLASS[:OTHER]", "Judge by this class against the rest, or against OTHER.")
    ] = None,
    level: Annotated[str | None, _option("image|patient", "Judge by images (the default) or by patients.")] = None,
    threshold: Threshold = None,
    subgroup: Annotated[
        list[str] | None, _option("COLUMN", "Also score by this column of the labels, or by sex, age, scanner...")
    ] = None,
    set: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Score the test split, and report which model classifies better."""
    _call("compare", locals())


@app.command()
def predict(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder written by `detect train` or `detect export`.")],
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, volumes, or folders of them.")],
    out: Out,
    threshold: Threshold = None,
    overlays: Annotated[str | None, _option("all|positive|none", "Which images get a picture. Default: all.")] = None,
    truth: Annotated[Path | None, _option("DATASET", "Draw this dataset's true boxes too.")] = None,
    only: Only = None,
    group: Group = None,
    dicom_sr: Annotated[bool, Option("--dicom-sr", help="Write findings as DICOM Structured Reports.")] = False,
    prelabels: Annotated[
        int | None, _option("N", "Write the N images most worth labelling for CVAT and Label Studio.")
    ] = None,
    precision: Annotated[str | None, _option("bf16|fp32", "Run the weights in torch, at this precision.")] = None,
    device: Annotated[str | None, _option("cpu|cuda", "Default: a GPU, if there is one.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Find and draw findings on new images."""
    if _call("predict", locals()).failed:
        raise typer.Exit(2)


@app.command()
def export(
    run: RunFolder,
    out: Out,
    int8: Annotated[bool, Option("--int8", help="Quantise each model that stays as accurate on validation.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write the models as ONNX, which `predict` also runs."""
    _call("export", locals())


def _own_the_process() -> None:
    """What the library may not do, since there the process is someone else's."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    warnings.filterwarnings("ignore", module="pydicom")  # real files break the standard in harmless ways
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # work is spread over images
    os.environ.update(NO_CALLS_HOME)
    reuse_memory()


def main() -> None:
    _own_the_process()
    try:
        app(prog_name="detect")
    except UserError as error:
        message = str(error)
    except MemoryError:
        message = "Out of memory. Earlier results are intact. Close other programs, or use a smaller --size."
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        message = (
            f"The disk is full ({error}). Earlier results are intact. Make room, and repeat." if full else str(error)
        )
    except SystemExit as stop:
        if stop.code == 130:
            print("Interrupted. Nothing saved is lost; `detect train` goes on with --resume.", file=sys.stderr)
        raise
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
