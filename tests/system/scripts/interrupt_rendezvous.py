"""Interrupts a rendezvous at 3,000 moments. Arguments: its topic, and the seconds that mean a hang."""

import faulthandler
import random
import signal
import sys
from contextlib import suppress

from onecopy._shm.rendezvous import obtain


def work():
    return obtain(sys.argv[1], "work", lambda topic: 7, None)


work()
faulthandler.dump_traceback_later(int(sys.argv[2]), exit=True)
signal.signal(signal.SIGALRM, signal.default_int_handler)
sys.unraisablehook, chance = lambda _: None, random.Random(0)
rendezvous = sys.modules[obtain.__module__]
rendezvous.find = rendezvous.notices.read = lambda topic: {}  # or most signals would land in a search
for _ in range(3000):
    with suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 1e-4))
        work()
        signal.setitimer(signal.ITIMER_REAL, 0)
    assert work() == 7
print("done")
