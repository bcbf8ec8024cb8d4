import os
import tempfile

import pytest

from tests.helpers import ROOT
from toolkit import Engine
from toolkit.machine.bench import Bench
from toolkit.machine.job import Job
from toolkit.machine.system import describe_machine

PLANTER = """
import os, sys

if "toolkit.machine.worker" in sys.orig_argv or "RANK" in os.environ:
    import pytest
    from tests.machine import faults

    faults.{fault}(pytest.MonkeyPatch().setattr)
"""


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    """The logs of a failed check are left there."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Plant one of `faults` in each worker and rank that the test starts."""

    def in_children(fault):
        (tmp_path / "sitecustomize.py").write_text(PLANTER.format(fault=fault))
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))

    return in_children


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """For running checks in this process, which spares each test the import of the trainer."""
    folder, engine = tmp_path_factory.mktemp("bench"), Engine(backend="vllm")
    return Bench(
        Job(folder=folder, logs=folder, machine=describe_machine(), attention=None, vllm=engine, names=[])
    )
