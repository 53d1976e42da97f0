"""Refills and builds on the GPU in a process that has started CUDA."""

import torch

import onecopy


def generate(rng):
    return [torch.ones(2, device="cuda").sum().item()]


def build():
    return [(torch.arange(9, device="cuda") * 2).cpu()] * 50


if __name__ == "__main__":
    torch.ones(1, device="cuda")
    ring = onecopy.Ring(9)
    ring.refill(generate, 2, workers=1)
    print(list(ring), onecopy.once(build)[-1][-1].item())
