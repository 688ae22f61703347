"""What `compare` writes for a paper, from made-up scores."""

import shutil
import subprocess
from xml.etree import ElementTree

import docx
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, write
from PIL import Image
from sklearn.metrics import roc_auc_score

import detect
from data_tools.errors import UserError
from detect.evaluation.rules import Rule
from detect.report.documents import latex_text, markdown_text
from detect.report.flow import Flow, read_notes

ODD = r"[50%_\input{x}] <b>&$#^~ é腫"
FEW = {"resamples": 50}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """60 patients of 3 slices. One file is unreadable, and a copy ties a training patient to a test patient."""
    folder = blobs(tmp_path_factory.mktemp("paper"), patients=60, slices=3, classes=(ODD, "benign"))
    write(folder / "images/p03_0.png", "cut short")
    shutil.copy(folder / "images/p57_0.png", folder / "images/p00_0.png")
    labels = pd.read_csv(folder / "labels.csv")
    number = labels["patient_id"].str[1:].astype(int)
    labels["grade"] = np.select([number % 6 == 0, number % 6 == 1, number % 6 == 2], ["2", "4A", "NA"], "10")
    labels.assign(age=20 + number, split=np.select([number < 12, number < 24], ["train", "val"], "test")).to_csv(
        folder / "labels.csv", index=False
    )
    settings = {"skip_unreadable": True, "endpoint": f"{ODD}:benign", "series": r"(p\d+)_(\d+)"}
    dataset = detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv", set=settings)
    random = np.random.default_rng(0)
    scores = dataset.images[["image_id"]].copy()
    for model in ("detector", "classifier"):
        for name in (ODD, "benign"):
            scores[f"{model}_score:{name}"] = 0.2 * (dataset.images["label"] == name) + 0.8 * random.random(len(scores))
    for split in ("val", "test"):
        write(folder / f"theirs/{split}/images.csv", scores.to_csv(index=False))
    return folder


@pytest.fixture(scope="module")
def comparison(folder):
    given = {"_x": folder / "theirs"}
    by = ["site", "grade"]
    return detect.compare(out=folder / "out", dataset=folder / "data", predictions=given, subgroup=by, set=FEW)


def test_the_endpoint_sets_the_metrics_threshold_and_verdict(folder, comparison):
    label = detect.Dataset.load(folder / "data").images.set_index("image_id")["label"]
    val, test = (pd.read_csv(folder / f"out/predictions/{split}/images.csv") for split in ("val", "test"))
    val, test = (table.assign(label=table["image_id"].map(label)).query("label != ''") for table in (val, test))
    metrics = comparison.metrics.set_index(["model", "level", "metric"])["value"]
    aurocs = []
    for model in ("detector", "classifier"):
        scores = f"{model}_score:endpoint"
        aurocs.append(roc_auc_score(test["label"] == ODD, test[scores]))
        threshold = Rule("youden").pick(val[scores].to_numpy(), (val["label"] == ODD).to_numpy())
        found = (test[scores] >= threshold)[test["label"] == ODD]
        assert metrics[f"_x/{model}", "image", "auroc:endpoint"] == pytest.approx(aurocs[-1])
        assert metrics[f"_x/{model}", "image", "sensitivity:endpoint"] == found.mean()
    assert f"for {ODD} against benign" in comparison.verdict
    assert f"{aurocs[0] - aurocs[1]:+.3f}" in comparison.verdict
    assert "auroc:endpoint" in set(comparison.differences["metric"]) & set(comparison.subgroups["metric"])


def test_the_flow_and_the_cohort_add_up(folder, comparison):
    dataset = detect.Dataset.load(folder / "data")
    flow = Flow.of(dataset, read_notes(dataset), comparison.measured[0].cohort, comparison.question, external=False)
    assert (flow.found, list(flow.excluded.values()), flow.patients_excluded) == (180, [1, 3], 1)
    assert [len(part.images) for part in flow.parts] == [32, 36, 108]
    assert (flow.not_analysed, flow.analysed) == ({"neither class": 60}, {ODD: 24, "benign": 24})
    cohort = pd.read_csv(folder / "out/for-paper/cohort.csv", index_col=0)
    assert cohort.loc["Patients"].tolist() == ["11", "12", "36", "59"]
    assert cohort.loc["age, median (IQR) of patients", "Validation"] == "37.5 (34.75–40.25)"


def test_subgroups_count_the_cases_analysed_and_grades_keep_their_order(folder, comparison):
    table = pd.read_csv(folder / "out/for-paper/subgroups.csv").drop_duplicates("Subgroup").set_index("Subgroup")
    assert table[["All patients", "Positive images", "Negative images"]].filter(like="grade", axis=0).T.to_dict(
        "list"
    ) == {
        "grade: 2": [6, 0, 0],
        "grade: 4A": [6, 0, 12],
        "grade: 10": [18, 12, 12],
        "grade: not stated": [6, 12, 0],
    }
    rows = pd.read_csv(folder / "out/for-paper/cohort.csv")["Characteristic"].str.strip().tolist()
    assert rows[rows.index("grade, images") + 1 :] == ["2", "4A", "10", "not stated"]


def test_users_text_stays_text_in_figures_and_word(folder, comparison):
    page = (folder / "out/report.html").read_text()
    for path in (folder / "out/figures").iterdir():
        assert f'href="figures/{path.name}"' in page
        if path.suffix == ".png":
            assert Image.open(path).info["dpi"] == pytest.approx((300, 300), abs=0.01)

    def text_of(name):
        return " ".join(" ".join(ElementTree.parse(folder / f"out/figures/{name}.svg").getroot().itertext()).split())

    assert "<b>&$#^~" in text_of("flow-diagram")
    assert "_x/detector: AUROC 0." in text_of("roc")
    tables = docx.Document(folder / "out/for-paper/tables.docx").tables
    assert f"with {ODD}" in [row.cells[0].text.strip() for row in tables[0].rows]
    methods = " ".join(part.text for part in docx.Document(folder / "out/for-paper/methods.docx").paragraphs)
    assert f"for {ODD} against benign, on images. It was fixed when the dataset was prepared." in methods
    assert "Of 180 images found, 4 were excluded" in methods
    assert "¶" not in methods


def test_the_tables_have_both_predictive_values_and_signs_that_need_no_escape(folder, comparison):
    assert {"PPV (precision)", "NPV"} <= set(pd.read_csv(folder / "out/for-paper/performance-image.csv")["Metric"])
    differences = (folder / "out/for-paper/differences.csv").read_text()
    assert "−0." in differences
    assert "'" not in differences


def test_users_text_stays_text_in_latex_and_markdown():
    assert latex_text("[5%_\\x{y}]--\x07") == r"{[}5\%\_\textbackslash{}x\{y\}{]}-{}- "
    assert markdown_text("<b>[a](b)|*") == r"\<b\>\[a\](b)\|\*"


def test_every_latex_file_is_in_the_whole_which_compiles_if_there_is_a_compiler(folder, comparison, tmp_path):
    whole = folder / "out/for-paper/all.tex"
    assert all(path.read_text() in whole.read_text() for path in whole.parent.glob("*.tex"))
    if shutil.which("pdflatex") and not subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", whole], cwd=tmp_path, check=True)


def test_a_tool_may_give_the_endpoints_score_alone_and_patients_may_be_judged(folder, tmp_path):
    images = detect.Dataset.load(folder / "data").images
    scores = images[["image_id"]].assign(**{"classifier_score:endpoint": (images["label"] == "benign") * 1.0})
    for split in ("val", "test"):
        write(tmp_path / f"own/{split}/images.csv", scores.to_csv(index=False))
    given = {"own": tmp_path / "own", "x": folder / "theirs"}
    options = {"dataset": folder / "data", "predictions": given, "set": FEW}
    found = detect.compare(out=tmp_path / "out", endpoint="Benign", level="patient", **options)
    assert found.metrics.query("model == 'own/classifier' and metric == 'auroc:endpoint'")["value"].tolist() == [1, 1]
    assert "patients" in found.verdict.partition("(")[0]
    assert "chosen at the time of analysis, in place of" in (tmp_path / "out/for-paper/methods.tex").read_text()

    scores.set_axis(["image_id", "classifier_score"], axis=1).to_csv(tmp_path / "own/val/images.csv", index=False)
    with pytest.raises(UserError, match="no column classifier_score:benign"):
        detect.compare(out=tmp_path / "again", endpoint="benign", **options)


def test_a_lone_classifier_gets_its_result_in_place_of_a_verdict(folder, tmp_path):
    for split in ("val", "test"):
        scores = pd.read_csv(folder / f"theirs/{split}/images.csv").filter(regex="image_id|^classifier")
        write(tmp_path / f"own/{split}/images.csv", scores.to_csv(index=False))
    found = detect.compare(out=tmp_path / "out", dataset=folder / "data", predictions={"a": tmp_path / "own"}, set=FEW)
    auroc = found.metrics.query("level == 'image' and metric == 'auroc:endpoint'")["value"].item()
    assert f"classifier: AUROC {auroc:.3f} (95% interval" in found.verdict
    assert "<b>detector</b>" not in (tmp_path / "out/report.html").read_text()
