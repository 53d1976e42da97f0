"""Prints the id of the process that built. The build waits for a folder named go."""

import os
import time

import onecopy


def build():
    os.write(2, b"building\n")
    while not os.path.isdir("go"):
        time.sleep(0.01)
    return [os.getpid()] * 100


print(onecopy.once(build)[0])
