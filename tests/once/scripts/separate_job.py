"""Prints who built each of several results, and holds them until its input ends."""

import json
import os
import random
import socket
import subprocess
import sys

import numpy as np
import psutil

import onecopy


def connects():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()


READERS = {
    "plain": lambda: json.loads("[]"),
    "seeded": lambda: np.random.default_rng(0).random(),
    "split": lambda: np.random.permutation(9),
    "unseeded numpy": lambda: np.random.default_rng().random(),
    "unseeded python": lambda: random.Random().random(),
    "reseeded": lambda: np.random.seed(),
    "child": lambda: subprocess.run("true").returncode,
    "socket": connects,
    "compiled": lambda: psutil.cpu_count(),
}


def build(read):
    read()
    return [os.getpid()] * 50


np.random.seed(int(os.environ["SEED"]))
held = {name: onecopy.once(build, read) for name, read in READERS.items()}
held["live"] = onecopy.once(lambda: (os.getpid(), onecopy.zeros(9)))
held["named"] = onecopy.once_as("rows", build, int)
print(json.dumps([name for name, rows in held.items() if rows[0] != os.getpid()]), flush=True)
sys.stdin.read()
