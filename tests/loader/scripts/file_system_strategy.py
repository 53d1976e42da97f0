"""Under torch's other sharing strategy, a shared tensor stays live and the rest of a batch arrives too."""

import torch

import onecopy
from helpers.batch_datasets import Made

torch.multiprocessing.set_sharing_strategy("file_system")
counts = torch.zeros(6).share_memory_()
dataset = Made(lambda index: (counts[index], torch.tensor(index)), 6)
for count, index in onecopy.DataLoader(dataset, None, num_workers=2):
    count += index.share_memory_()
print(counts.tolist() == list(range(6)))
