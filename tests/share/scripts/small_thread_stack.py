"""Shares and reads a deeply nested value in a thread with a small stack."""

import threading

import onecopy

value = 1
for _ in range(990):
    value = {"k": value}
shared = onecopy.share([value])


def attempt():
    for call in (lambda: onecopy.share([value]), lambda: shared[0]):
        try:
            call()
        except RecursionError as error:
            print("stack_size" in str(error))


threading.stack_size(128 << 10)
threading.Thread(target=attempt).start()
