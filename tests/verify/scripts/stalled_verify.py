"""Verifies a dataset whose read never ends, and holds the GIL. It first connects to the socket in argv."""

import socket
import sys

import onecopy


class Stalled:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        client = socket.socket(socket.AF_UNIX)
        client.connect(sys.argv[1])
        return sum(range(1 << 60))


try:
    onecopy.verify(Stalled(), exact=False)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    sys.stdin.read()
