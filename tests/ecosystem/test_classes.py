"""Each dataset class gives the same batches under `onecopy run`. Its figures are kept for table.py."""

import pytest

from ecosystem import figures
from ecosystem.cases import CASES
from ecosystem.jobs import PLAIN, UNDER_RUN, JobFailed, run_job, write_data

pytestmark = pytest.mark.timeout(900)

# Imports take longer than epochs, so the mode that is not measured follows another in its process.
MODES = {"fork": ("fork", "none"), "spawn": ("spawn",)}


@pytest.mark.parametrize("start", MODES)
@pytest.mark.parametrize("name", CASES)
def test_the_batches_are_the_same(name, start):
    figures.forget(name, start)
    write_data(name)
    if start == "spawn" and CASES[name].spawn_error:
        with pytest.raises(JobFailed, match=CASES[name].spawn_error):
            run_job(PLAIN, name, start)
        return
    plain, run = (run_job(command, name, *MODES[start]) for command in (PLAIN, UNDER_RUN))
    for mode in MODES[start]:
        assert len(set(plain[mode]["digests"][1])) > 10, "too few different batches to show anything"
        assert run[mode]["digests"] == plain[mode]["digests"], (mode, run[mode]["lines"])
        assert not [line for line in run[mode]["lines"] if line.startswith("onecopy: warning")]
    assert min(plain[start]["processes"], run[start]["processes"]) >= 3, "measured without the workers"
    figures.keep(name, start, plain[start], run[start])
