"""Prints what is left of a write that a joblib worker makes to zeros(). The argument is the back end."""

import sys

import joblib

import onecopy


def add_one(counts):
    counts += 1


if __name__ == "__main__":
    counts = onecopy.zeros(3)
    joblib.Parallel(2, sys.argv[1])([joblib.delayed(add_one)(counts)])
    print(counts.sum())
