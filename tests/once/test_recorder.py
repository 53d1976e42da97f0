"""A build, and the program around it, cannot tell that its reads are recorded."""

import cProfile
import os
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from helpers.sample_data import records
from onecopy import once


@pytest.mark.guards("Patch.TRACER")
def test_a_profiler_goes_on_through_a_build():
    def build():
        return records(50)

    called = set()
    sys.setprofile(listener := lambda frame, event, argument: called.add(frame.f_code))
    try:
        once(build)
        assert sys.getprofile() is listener
    finally:
        sys.setprofile(None)
    assert build.__code__ in called
    with cProfile.Profile() as profile:
        once(build)
    assert build.__code__ in {entry.code for entry in profile.getstats()}


@pytest.mark.guards("Patch.UNAUDITED_CALLS")
def test_stat_keeps_its_features_during_a_build():
    before = set(os.supports_dir_fd)
    assert once(lambda: [os.stat in os.supports_dir_fd] * 2000)[0]
    assert os.supports_dir_fd == before


def test_a_thread_that_outlives_the_build_is_no_longer_traced():
    def build():
        pool = ThreadPoolExecutor(1)
        return SimpleNamespace(rows=records(2000), pool=pool, hook=repr(pool.submit(sys.getprofile).result()))

    result = once(build)
    with result.pool as pool:
        assert "Tracer" in result.hook
        assert pool.submit(sys.getprofile).result() is None


def test_a_wrapped_function_can_be_pickled():
    assert once(lambda: [pickle.loads(pickle.dumps(os.stat))(".").st_ino] * 50)[0] == os.stat(".").st_ino


def test_a_signal_handlers_error_reaches_the_build():
    def time_out(*_):
        raise TimeoutError

    class SlowPath:
        """The recorder is the first to ask for its path."""

        calls = 0

        def __fspath__(self):
            self.calls += 1
            if self.calls == 1:
                os.kill(os.getpid(), signal.SIGUSR1)
            return "."

    earlier = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            once(lambda: [os.stat(SlowPath()).st_ino] * 50)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
