"""Waits for Ctrl-C, and prints whether it has a terminal and how often the signal came."""

import signal
import sys
import time

seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
while not seen:
    time.sleep(0.01)
time.sleep(0.3)
print("result", sys.stdout.isatty(), len(seen))
