"""Prints this process's user, and the key of a fixed request."""

import os

from onecopy._shm.rendezvous import key_of

print(os.geteuid(), key_of(1))
