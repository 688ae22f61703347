"""`detect demo`."""

from pathlib import Path

from data_tools.console import say
from data_tools.errors import UserError
from data_tools.phantom import PHANTOM, draw_phantom
from data_tools.results import output_folder, own_files
from data_tools.status import is_boxed
from detect.commands.compare import compare
from detect.commands.predict import predict
from detect.commands.prepare import prepare
from detect.commands.train import train

_FOLDERS = ["dataset", "run", "results", "overlays"]
_EPOCHS = 14  # and no minutes, so that a slow or busy machine shows the same study


def demo(
    out: str | Path = "demo", *, minutes: float | None = None, patients: int = 120, overwrite: bool = False
) -> Path:
    """Draw a synthetic CT phantom, and run every step on it. `minutes` bounds each model's training by the clock."""
    out = Path(out)
    if not own_files(out / "phantom", PHANTOM) and any((out / name).exists() for name in _FOLDERS):
        raise UserError(f"{out} holds results that are not the demo's. Choose another --out.")
    say("1/5 Drawing a synthetic CT phantom as DICOM")
    with output_folder(out / "phantom", PHANTOM, overwrite) as staging:
        draw_phantom(staging, patients, subtle=True)
    say("2/5 detect prepare")
    dataset = prepare(
        out / "phantom",
        out / "dataset",
        config="rsna-cspine",
        set={"fractions": (0.6, 0.15, 0.25)},
        overwrite=overwrite,
    )
    say("3/5 detect train")
    # From random weights, so that the demo needs no network.
    settings = {"weights": "none", "negatives_per_positive": 1, "crop": 0}
    train(
        dataset.path,
        out / "run",
        minutes=minutes,
        epochs=None if minutes else _EPOCHS,
        size=128,
        backbone="resnet10t",
        set=settings,
        overwrite=overwrite,
    )
    say("4/5 detect compare")
    compare(out / "run", out / "results", overwrite=overwrite)
    say("5/5 detect predict")
    tested = dataset.patients[dataset.patients["split"] == "test"]
    shown = tested["group"][is_boxed(tested["status"])].head(3)
    predict(
        out / "run",
        [out / "phantom" / "train_images" / name for name in shown],
        out / "overlays",
        truth=dataset.path,
        overwrite=overwrite,
    )
    say(
        "\nThe data is synthetic, so these figures say nothing about real fractures. Open in a browser:\n"
        f"  {out / 'dataset' / 'report.html'}  the audit of the data\n"
        f"  {out / 'results' / 'report.html'}  detector against classifier\n"
        f"  {out / 'overlays' / 'index.html'}  boxes on test patients"
    )
    return out
