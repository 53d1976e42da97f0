"""Interrupts a rendezvous at 3,000 moments. Arguments: its topic, and the seconds that mean a hang."""

import faulthandler
import random
import signal
import sys
from contextlib import suppress

from onecopy._shm.rendezvous import obtain


def work():
    return obtain(sys.argv[1], "work", lambda topic: 7, None)


def interrupt(*_):
    """Raise only while armed: a signal that another thread took can be handled after its timer is stopped."""
    global is_armed
    if is_armed:
        is_armed = False
        raise KeyboardInterrupt


work()
faulthandler.dump_traceback_later(int(sys.argv[2]), exit=True)
signal.signal(signal.SIGALRM, interrupt)
sys.unraisablehook, chance = lambda _: None, random.Random(0)
rendezvous = sys.modules[obtain.__module__]
rendezvous.find = rendezvous.notices.read = lambda topic: {}  # or most signals would land in a search
uninterrupted = 0
for _ in range(3000):
    with suppress(KeyboardInterrupt):
        is_armed = True
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 1e-4))
        work()
        signal.setitimer(signal.ITIMER_REAL, 0)
        is_armed = False
        uninterrupted += 1
    assert work() == 7
assert uninterrupted < 2900
print("done")
