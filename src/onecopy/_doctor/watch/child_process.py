"""Runs a command as if nothing stood between: it has our files and terminal, and gets our signals."""

import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from onecopy._util.messages import printable
from onecopy.errors import OneCopyError

_PASSED_ON = signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
_FROM_THE_KERNEL = 0x80  # si_code
_CANNOT_RUN, _NOT_FOUND = 126, 127  # a shell's exit statuses


class CommandError(OneCopyError, OSError):
    """A command cannot be started. `status` is what a shell would exit with."""

    status = _CANNOT_RUN


class Child:
    """The watched command's process. `before_stopping` is called before Ctrl-Z stops the watcher."""

    def __init__(self, arguments: list[str], before_stopping: Callable[[], None]) -> None:
        self._before_stopping = before_stopping
        self._pending: list[int] = []
        # What is ignored, as under nohup, must stay so for the job.
        self._awaited = {
            each for each in (*_PASSED_ON, signal.SIGTSTP) if signal.getsignal(each) != signal.SIG_IGN
        }
        for number in self._awaited:  # for those that reach a library's thread, or come before the job
            signal.signal(number, lambda number, _: self._pending.append(number))
        try:
            self._process = subprocess.Popen(arguments, close_fds=False)
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            remedy = "Check its name, and PATH." if is_missing else ""
            if is_missing and " " in arguments[0]:
                remedy = "Do not put the whole command in quotes."
            elif arguments[0].endswith(".py"):
                remedy = "Put python before it."
            failure = CommandError(
                f"cannot run {printable(arguments[0])}: {error.strerror}. {remedy}".strip()
            )
            failure.status = _NOT_FOUND if is_missing else _CANNOT_RUN
            raise failure from None
        self.pid = self._process.pid
        signal.pthread_sigmask(signal.SIG_BLOCK, {*self._awaited, signal.SIGCHLD})

    @property
    def status(self) -> int | None:
        """Its exit status, negative for a signal, or None while it runs."""
        return self._process.returncode

    def wait(self, seconds: float) -> int | None:
        """Wait for its end or a signal, at most `seconds`. Passes signals on, and returns `status`."""
        while self._pending:
            number = self._pending.pop(0)
            is_from_keyboard = number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP) and _has_terminal()
            self._handle(number, job_has_it=is_from_keyboard)
        if self._process.poll() is None:
            info = signal.sigtimedwait({*self._awaited, signal.SIGCHLD}, seconds)
            if info is not None and info.si_signo != signal.SIGCHLD:
                # The keyboard signals the whole group. A hangup may come to a session's leader alone.
                is_from_keyboard = info.si_code == _FROM_THE_KERNEL and info.si_signo != signal.SIGHUP
                self._handle(info.si_signo, job_has_it=is_from_keyboard)
        return self._process.poll()

    def _handle(self, number: int, job_has_it: bool) -> None:
        if not job_has_it:
            self._process.send_signal(number)
        if number == signal.SIGTSTP:
            self._before_stopping()
            os.kill(os.getpid(), signal.SIGSTOP)
            self._process.send_signal(signal.SIGCONT)

    def end_likewise(self) -> int:
        """End as the job did: return its exit status, or die of its signal."""
        assert self.status is not None
        if self.status < 0:
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with suppress(OSError):
                signal.signal(-self.status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {-self.status})
            signal.raise_signal(-self.status)
        return self.status if self.status >= 0 else 128 - self.status


def _has_terminal() -> bool:
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
