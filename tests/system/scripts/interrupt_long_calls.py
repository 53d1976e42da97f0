"""Interrupts each long call, and prints True if the handler ran inside it."""

import signal
import traceback

import onecopy
from helpers.node_classes import chain
from helpers.sample_data import records

plain = records(50) * 20_000
rows, table = onecopy.share(plain), onecopy.share(dict(enumerate(plain)))
nodes = onecopy.share(chain(100_000))
signal.signal(signal.SIGVTALRM, signal.default_int_handler)
calls = "onecopy.share(plain); onecopy.unshare(rows); onecopy.unshare(rows[1:]); 0 in rows; "
calls += "rows.count(0); list(rows); onecopy.unshare(table); table.copy(); onecopy.unshare(nodes)"
for call in calls.split("; "):
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.03)
        eval(f"lambda: {call}")()
    except KeyboardInterrupt as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        print(any(name.endswith(".pyx") for name in files) or call)
