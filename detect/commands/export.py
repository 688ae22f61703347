"""`detect export`."""

import shutil
from pathlib import Path

from data_tools.console import say
from data_tools.files import write_json
from data_tools.results import Kind, output_folder
from detect.exporting.graph import interface, write_onnx
from detect.exporting.quantize import quantize_where_accurate
from detect.extras import no_calls_home, require_extra
from detect.inference.graphs.stored import why_unusable
from detect.inference.onnx_engine import graph_file
from detect.run import EXPORT_FILE, Run
from detect.run.familiarity import FAMILIAR_FILE, Familiar
from detect.run.folder import EVIDENCE_FILE, EXPORTED_RUN, GRAPH_FILES

_OF_THE_RUN = [f"{EXPORTED_RUN}/{name}" for name in (EXPORT_FILE, EVIDENCE_FILE, *GRAPH_FILES)]
_EXPORT = Kind(
    command="export",
    patterns=(EXPORT_FILE, "detector.onnx", "classifier.onnx", EVIDENCE_FILE, FAMILIAR_FILE, *_OF_THE_RUN),
    marker=EXPORT_FILE,
    mark='"fingerprint"',
)


@no_calls_home()
def export(run: str | Path, out: str | Path, *, int8: bool = False, overwrite: bool = False) -> Path:
    """Write a run's models as ONNX, with all that is needed to feed them and to read their outputs."""
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    trained = Run.load(run)
    out = Path(out)
    dataset = trained.dataset() if int8 else None
    with output_folder(out, _EXPORT, overwrite) as staging:
        for model in trained.description.models:
            write_onnx(trained, model, graph_file(staging, model))
        shutil.copyfile(trained.evidence_file, staging / EVIDENCE_FILE)
        if familiar := Familiar.load(trained.path):
            familiar.save(staging)
        operating = trained.operating()
        trials: dict[str, object] = {}
        if dataset is not None:
            operating, trials = quantize_where_accurate(trained, dataset, staging)
        description = trained.with_description(operating=operating, way_to_dataset=[], graphs={}).description
        write_json(staging / EXPORT_FILE, description.stored() | {"onnx": interface(description), "int8": trials})
        if trained.description.graphs and not why_unusable(trained, trained.description.models, has_weights=True):
            _copy_graphs(trained, staging / EXPORTED_RUN)
    say(f"Exported to {out}. `detect predict {out} ...` runs it without torch.")
    return out


def _copy_graphs(run: Run, folder: Path) -> None:
    """With all that `predict` needs, so that an export is as fast as its run."""
    (folder / "graphs").mkdir(parents=True)
    graphs = [file for model in run.description.models for file in run.graph_files(model)]
    for file in (run.evidence_file, *graphs):
        shutil.copyfile(file, folder / file.relative_to(run.path))
    write_json(folder / EXPORT_FILE, run.with_description(way_to_dataset=[]).description.stored())
