"""Refills with no guard around its main code, as a user may by mistake, and prints the error."""

import onecopy


def generate(rng):
    return [1]


try:
    onecopy.Ring(1).refill(generate, 1)
except onecopy.OneCopyError as error:
    print(error)
