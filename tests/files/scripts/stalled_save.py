"""Starts to save, prints a line half way, and waits there to be killed."""

import sys
import time

import onecopy


class Slow:
    def __reduce__(self):
        print(flush=True)
        time.sleep(60)


onecopy.save([*map(str, range(500_000)), Slow()], sys.argv[1])
