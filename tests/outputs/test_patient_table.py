import pandas as pd
import pytest

from data_tools.task import Task, column
from detect.evaluation.calibration import Point
from detect.evaluation.operating import OperatingPoints
from detect.evaluation.tables import MODELS
from detect.outputs.patients import patient_table


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("problems", [{}, {"B": "1 slice is missing", "C": "1 of its files could not be read"}])
def test_many_classes_give_no_warning(problems):
    task = Task(findings=[f"c{number}" for number in range(40)], has_any=True, has_boxes=True)
    names = [column(model, "score", target) for model in MODELS for target in task.targets]
    operating = OperatingPoints(rule="0.5", points={"image": {}, "patient": dict.fromkeys(names, Point())})
    scored = pd.DataFrame({"group": ["A", "A", "B"], **dict.fromkeys(names, (0.1, 0.9, 0.2))})
    patients = patient_table(scored, problems, operating, task)
    assert patients["detector_score:c39"][:2].tolist() == [0.9, 0.2]
    assert patients["result"][1:].tolist() == (["incomplete", "failed"] if problems else ["negative"])
