"""Loads batches of 150 MB with the stock loader and with onecopy's."""

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader as GraphLoader

import onecopy
from helpers.batch_datasets import Made, filled

dataset = Made(filled, 64 * 4)
try:
    next(iter(torch.utils.data.DataLoader(dataset, 64, num_workers=1)))
except RuntimeError:
    print("the stock loader fails")
got = [batch[:, -1].tolist() for batch in onecopy.DataLoader(dataset, 64, num_workers=2)]
assert [index for batch in got for index in batch] == list(range(256))
graphs = GraphLoader(Made(lambda i: Data(x=filled(i)[:, None]), 64), 64, num_workers=1)
assert [batch.x[-1].item() for batch in onecopy.upgrade(graphs)] == [63]
