"""Interrupts writes at 600 moments, and checks each time that another thread can write."""

import signal
import threading

import onecopy

ring, cache, locks = onecopy.Ring(9), onecopy.Cache(1 << 20), onecopy.Locks(1)


def work():
    ring.append(1)
    cache[1] = 1
    with locks[0]:
        pass


work()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for number in range(600):
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-4 + number * 1e-6)
        while True:
            work()
    except KeyboardInterrupt:
        other = threading.Thread(target=work, daemon=True)
        other.start(), other.join(30)
        assert not other.is_alive()
print(len(ring))
