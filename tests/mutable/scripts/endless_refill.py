"""Starts a refill that never ends, prints a line, and waits to be killed."""

import onecopy
from helpers import refill_functions

if __name__ == "__main__":
    ring = onecopy.Ring(9)
    ring.refill(refill_functions.held_back, 9, args=(False, 0), workers=2, wait=False)
    print(flush=True)
    input()
