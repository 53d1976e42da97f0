"""Checks that the two runs of a sweep get a build each. It needs a config.yaml beside it."""

import os

import hydra

import onecopy

held = []


@hydra.main(".", "config", version_base="1.3")
def main(cfg):
    held.append(onecopy.once(lambda: [os.getcwd()[-1]] * 100))


main()
assert [rows[0] for rows in held] == ["0", "1"], held
