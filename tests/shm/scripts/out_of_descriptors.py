"""Shares until the descriptors run out, and prints the error."""

import resource

import onecopy

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
try:
    [onecopy.share([1]) for _ in range(100)]
except onecopy.OneCopyError as error:
    print(error)
