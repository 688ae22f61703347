"""What a run records of the graphs that it predicts with on a CPU."""

from data_tools.settings import Settings


class Graph(Settings):
    """One model's OpenVINO graph, and how it did beside torch when the run was trained."""

    checksum: str  # of its files
    made_from: str  # the weights and settings, without which it is out of date
    layers: int  # that could be int8
    int8_layers: int
    images: int  # of the trial
    metric: str  # ap50 or auroc
    in_torch: float | None  # None where those images have no such metric
    in_graph: float | None
    score_difference: float  # the mean over those images, without its sign
