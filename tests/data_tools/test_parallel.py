import subprocess
import sys
import threading
from itertools import count

import pytest

from data_tools import parallel


def test_background_items_come_in_order_one_ahead_and_with_their_errors():
    made = count()
    threads = threading.active_count()
    items = parallel.in_background(made)
    assert [next(items), next(items)] == [0, 1]
    items.close()
    assert (next(made), threading.active_count()) == (3, threads)
    with pytest.raises(ZeroDivisionError):
        list(parallel.in_background(1 / number for number in (1, 0)))


def test_where_processes_are_spawned_the_library_starts_none(monkeypatch):
    monkeypatch.setattr(parallel, "START_METHOD", "spawn")
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    monkeypatch.delitem(sys.modules, "detect.cli", raising=False)
    seen = []
    assert len(list(parallel.map_on_all_cores(seen.append, range(40)))) == len(seen) == 40
    assert not parallel.may_start_processes()


def test_a_users_own_dl_module_does_not_break_dicom(tmp_path):
    (tmp_path / "dl.py").write_text("own = True")
    code = "import data_tools.pixels.dicom, gdcm, dl; assert dl.own"
    code += "; import numpy as np; from data_tools.pixels.encoding import png_bytes"
    code += "; [png_bytes(np.random.default_rng(0).integers(0, 256, (n, n), np.uint8)) for n in range(1, 300, 7)]"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
