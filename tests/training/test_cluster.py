import socket
from datetime import timedelta

import pytest

from data_tools.errors import UserError
from detect.training import cluster
from detect.training.process import borrowed_process


@pytest.fixture
def batch_script(monkeypatch):
    """What `sbatch -n 4` sets for its one process."""
    for name, value in {"NTASKS": 4, "NNODES": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_NAME": "job"}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


def test_without_srun_a_job_trains_in_one_process(batch_script, capsys):
    with cluster.join_cluster("cpu") as joined:
        assert joined.size == 1
    assert "`srun` did not start them" in capsys.readouterr().out


def test_processes_that_never_come_end_in_a_message(batch_script, monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MASTER_PORT", str(probe.getsockname()[1]))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setattr(cluster, "_WAIT_FOR_OTHERS", timedelta(seconds=0.2))
    with pytest.raises(UserError, match="start them with `srun`"), borrowed_process(), cluster.join_cluster("cpu"):
        pass
