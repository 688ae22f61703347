import nbclient
import nbformat
from helpers import ROOT

import detect


def test_the_demo_runs_and_so_do_the_notebooks_on_its_data(tmp_path):
    demo = detect.demo(tmp_path / "demo", minutes=0.01, patients=20)
    assert all((demo / page).exists() for page in ("dataset/report.html", "results/report.html", "overlays/index.html"))
    # One kernel for all three, and a shorter training, to save time.
    notebooks = [nbformat.read(path, 4) for path in sorted((ROOT / "notebooks").glob("*.ipynb"))]
    notebooks[0].cells = [cell for notebook in notebooks for cell in notebook.cells]
    for cell in notebooks[0].cells:
        cell.source = cell.source.replace("epochs=14,", "epochs=1,")
    (tmp_path / "notebooks").mkdir()
    done = nbclient.execute(notebooks[0], cwd=tmp_path / "notebooks")
    assert any("image/png" in output.get("data", {}) for cell in done.cells for output in cell.get("outputs", []))
