"""Prints the roles that a worker and its parent see. The argument is the start method."""

import json
import multiprocessing
import sys

import onecopy


def roles():
    return [process.role for process in onecopy.usage().processes if process.role != "helper"]


if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print(json.dumps([pool.apply(roles), roles()]))
