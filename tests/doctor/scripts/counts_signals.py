"""Waits for the named signal, and exits with 40 plus the number of times that it came."""

import signal
import sys
import time

seen = []
signal.signal(getattr(signal, sys.argv[1]), lambda *_: seen.append(1))
print(flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.3)
sys.exit(40 + len(seen))
