"""What is remembered of a watched job, in a bounded amount of memory."""

import math
import signal
from typing import NamedTuple

from onecopy._doctor.measure import process_memory
from onecopy._doctor.measure.job import Descriptors, QuickSample
from onecopy._doctor.measure.usage import Usage

_MOST_SAMPLES = 600
_SHUTDOWN = 60  # seconds that a job may take to end once one of its processes is killed


class Sample(NamedTuple):
    seconds: float
    usage: Usage


class History:
    def __init__(self, arguments: list[str], folder: str) -> None:
        self.arguments, self.folder = arguments, folder
        self.samples: list[Sample] = []
        self.seconds = 0.0
        self.status: int | None = None  # negative for a signal, and None while it is not known
        self.has_ended = self.had_loader = False
        self.most_descriptors = Descriptors(0, 0, 0, 0)
        self.most_shm = self.shm_size = 0
        self._oom_kills, self._last_oom_kill = process_memory.oom_kills(), -math.inf

    def add_glance(self, seconds: float, glance: QuickSample) -> None:
        self.seconds, self.had_loader = seconds, self.had_loader or glance.has_loader
        self.most_descriptors = max(self.most_descriptors, glance.descriptors)
        self.most_shm, self.shm_size = max(self.most_shm, glance.shm_used), glance.shm_size
        self._look_for_kills()

    def _look_for_kills(self) -> None:
        earlier, self._oom_kills = self._oom_kills, process_memory.oom_kills()
        if self._oom_kills > earlier:
            self._last_oom_kill = self.seconds

    def add_sample(self, seconds: float, usage: Usage) -> None:
        """Samples are thinned where they are densest. The peak and the latest ones stay."""
        self.samples.append(Sample(seconds, usage))
        if len(samples := self.samples) > _MOST_SAMPLES:
            peak = self.peak
            spare = (at for at in range(1, len(samples) - 20) if samples[at] is not peak)
            del samples[min(spare, key=lambda at: samples[at + 1].seconds - samples[at - 1].seconds)]

    def end(self, status: int | None) -> None:
        self.has_ended, self.status = True, status
        self._look_for_kills()

    @property
    def ran_out(self) -> bool:
        """The count is the whole machine's, so a kill long before the end was someone else's."""
        return self.has_ended and self.status != 0 and self.seconds - self._last_oom_kill < _SHUTDOWN

    @property
    def peak(self) -> Sample:
        return max(self.samples, key=lambda sample: sample.usage.total)

    @property
    def was_killed(self) -> bool:
        """A shell reports its child's signal as 128 and its number."""
        return self.status in (-signal.SIGKILL, 128 + signal.SIGKILL) or self.ran_out

    def outcome(self) -> str:
        if not self.has_ended:
            return f"The job was still running after {self.seconds:,.0f} s."
        if self.status is None:
            fate = "ended"
        elif self.status < 0:
            names = {member.value: member.name for member in signal.Signals}
            fate = f"was ended by {names.get(-self.status, f'signal {-self.status}')}"
        else:
            fate = f"exited with status {self.status}"
        killer = (
            " Just before, the kernel killed a process on this machine for lack of memory." * self.ran_out
        )
        return f"The job {fate} after {self.seconds:,.0f} s.{killer}"
