"""What is remembered of a watched job, in a bounded amount of memory."""

import math
import signal
from typing import NamedTuple

from onecopy._doctor.measure import process_memory
from onecopy._doctor.measure.job import DescriptorUse, QuickSample
from onecopy._doctor.measure.usage import Usage

_MOST_SAMPLES = 600
_SHUTDOWN = 60  # seconds that a job may take to end once one of its processes is killed


class Sample(NamedTuple):
    """A job's usage, and the time since the watch began."""

    seconds: float
    usage: Usage


class History:
    """A watched job's samples, the extremes that it reached, and how it ended."""

    def __init__(self, arguments: list[str], folder: str) -> None:
        self.arguments, self.folder = arguments, folder
        self.samples: list[Sample] = []
        self.seconds = 0.0
        self.status: int | None = None  # negative for a signal, and None while it is not known
        self.has_ended = self.had_loader = self.is_under_run = False
        self.most_descriptors = DescriptorUse(0, 0, 0, 0)
        self.most_shm = self.shm_size = 0
        self._oom_kills, self._last_oom_kill = process_memory.oom_kills(), -math.inf

    def add_quick_sample(self, seconds: float, quick: QuickSample) -> None:
        self.seconds, self.had_loader = seconds, self.had_loader or quick.has_loader
        self.most_descriptors = max(self.most_descriptors, quick.descriptors)
        self.most_shm, self.shm_size = max(self.most_shm, quick.shm_used), quick.shm_size
        self._look_for_kills()

    def _look_for_kills(self) -> None:
        earlier, self._oom_kills = self._oom_kills, process_memory.oom_kills()
        if self._oom_kills > earlier:
            self._last_oom_kill = self.seconds

    def add_sample(self, seconds: float, usage: Usage) -> None:
        """Keep a sample. With too many, one goes where they are densest, but never the peak or the latest."""
        self.samples.append(Sample(seconds, usage))
        if len(samples := self.samples) > _MOST_SAMPLES:
            peak = self.peak
            removable = (at for at in range(1, len(samples) - 20) if samples[at] is not peak)
            del samples[min(removable, key=lambda at: samples[at + 1].seconds - samples[at - 1].seconds)]

    def end(self, status: int | None) -> None:
        self.has_ended, self.status = True, status
        self._look_for_kills()

    @property
    def ran_out_of_memory(self) -> bool:
        """Whether the job failed soon after an OOM kill.

        Kills are counted for the whole machine, so one long before the end was someone else's.
        """
        return self.has_ended and self.status != 0 and self.seconds - self._last_oom_kill < _SHUTDOWN

    @property
    def has_shared_data(self) -> bool:
        return any(each._pages.has_shared_data for sample in self.samples for each in sample.usage.processes)

    @property
    def peak(self) -> Sample:
        return max(self.samples, key=lambda sample: sample.usage.total)

    @property
    def was_killed(self) -> bool:
        """Whether SIGKILL or a lack of memory ended it. A shell reports a signal as 128 plus its number."""
        return self.status in (-signal.SIGKILL, 128 + signal.SIGKILL) or self.ran_out_of_memory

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
        text = f"The job {fate} after {self.seconds:,.0f} s."
        if self.ran_out_of_memory:
            text += " Just before, the kernel killed a process on this machine for lack of memory."
        return text
