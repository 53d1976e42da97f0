"""Trains on the GPU for 12 seconds, and holds as many strings as the argument says."""

import sys
import time

import torch


def rank(number):
    _rows = [str(i) * 9 for i in range(int(sys.argv[1]))]
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 64, 3), torch.nn.Flatten(), torch.nn.LazyLinear(9)).cuda()
    optimizer, deadline = None, time.monotonic() + 12
    while time.monotonic() < deadline:
        model(torch.rand(32, 3, 32, 32, device="cuda")).square().mean().backward()
        optimizer = optimizer or torch.optim.Adam(model.parameters())
        optimizer.step()


rank(0)
