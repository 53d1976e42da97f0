"""Prints the modules that a forked worker had to import for itself."""

import sys

import onecopy


def modules(_):
    return list(sys.modules)


[in_worker] = onecopy.DataLoader([0], num_workers=1, collate_fn=modules, multiprocessing_context="fork")
print(sorted(set(in_worker) - set(sys.modules)))
