"""Puts more descriptors in transit than the soft limit allows. It drops root, who may exceed it."""

import os
import resource

from onecopy._os.descriptors import Descriptor
from onecopy._transport.channel import Channel, pair

if os.geteuid() == 0:
    os.setuid(54321)
hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (32, hard))
inlet, outlet = map(Channel, pair())
file = Descriptor(os.open(os.devnull, os.O_RDONLY))
assert all(inlet.try_send(b"batch", [file] * 8) for _ in range(8))
assert resource.getrlimit(resource.RLIMIT_NOFILE) == (hard, hard)
