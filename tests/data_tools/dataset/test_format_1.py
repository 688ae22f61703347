from helpers import ROOT

import detect
from data_tools.dataset.format_1 import folds_of_format_1


def test_folds_are_those_that_format_1_drew():
    dataset = detect.Dataset.load(ROOT / "tests/fixtures/format-1/data")
    assert folds_of_format_1(dataset, 2, seed=0).tolist() == [0, 0, 1, 1, -1, -1, 1, 1, 0, 0, 0, 0]
    assert folds_of_format_1(dataset, 2, seed=1).tolist() == [1, 1, 0, 0, -1, -1, 0, 0, 1, 1, 0, 0]
