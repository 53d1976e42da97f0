"""Shared collections reach the workers of Ray and joblib without copies."""

import io
import pickle
from pathlib import Path

import joblib
import pytest

from helpers.processes import run_python
from helpers.sample_data import records
from onecopy import share

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.mark.guards("Probe.RAY_AND_JOBLIB")
def test_joblib_workers_get_handles():
    run_python(SCRIPTS / "joblib_handles.py")


def test_joblib_still_dumps_and_hashes_values():
    rows, file = share(records(100)), io.BytesIO()
    joblib.dump(rows, file)
    assert b"onecopy" not in file.getvalue() + pickle.dumps(rows, 5, buffer_callback=[].append)
    assert joblib.hash(rows) == joblib.hash(share(records(100)))


@pytest.mark.guards("Probe.RAY_AND_JOBLIB")
def test_ray_reads_collections_in_its_object_store():
    run_python(SCRIPTS / "ray_object_store.py")


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_joblib_loses_writes_to_zeros_as_the_manual_says(backend):
    assert run_python(SCRIPTS / "joblib_writes.py", backend) == "0.0\n"
