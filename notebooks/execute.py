"""Runs the notebooks, and stores their outputs in them. `make notebooks` runs the demo first, which they read."""

from pathlib import Path

import nbclient
import nbformat

LOG = "log"  # the tag of a cell whose output is progress, which describes the machine and is not kept


def execute(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=str(path.parent), record_timing=False, store_widget_state=False)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            is_log = LOG in cell.metadata.get("tags", [])
            cell.outputs = [output for output in cell.outputs if not is_log and output.get("name") != "stderr"]
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in sorted(Path(__file__).parent.glob("*.ipynb")):
        execute(path)
