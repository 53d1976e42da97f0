"""Under torch's other sharing strategy, a shared tensor stays live and the rest of a batch arrives too."""

import torch

from helpers.batch_datasets import Made
from onecopy._loader.context import UnaskedContext

torch.multiprocessing.set_sharing_strategy("file_system")
counts = torch.zeros(6).share_memory_()
dataset = Made(lambda index: (counts[index], torch.tensor(index)), 6)
loader = torch.utils.data.DataLoader(
    dataset, None, num_workers=2, multiprocessing_context=UnaskedContext(None)
)
for count, index in loader:
    count += index.share_memory_()
print(counts.tolist() == list(range(6)))
