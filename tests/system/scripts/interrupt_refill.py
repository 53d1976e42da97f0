"""Interrupts a refill whose job is half sent, and refills again."""

import os
import signal
from contextlib import suppress

import onecopy


def generate(rng, text):
    return [(os.getpid(), len(text))]


if __name__ == "__main__":
    ring = onecopy.Ring(9)
    ring.refill(generate, 1, args=("",), workers=1)
    os.kill(worker := ring[0][0], signal.SIGSTOP)  # so that the next job is half sent
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(1)
    with suppress(KeyboardInterrupt):
        ring.refill(generate, 1, args=("x" * (4 << 20),), workers=1)
    with suppress(ProcessLookupError):
        os.kill(worker, signal.SIGCONT)
    ring.refill(generate, 1, args=("abc",), workers=1)
    print([length for _, length in ring])
