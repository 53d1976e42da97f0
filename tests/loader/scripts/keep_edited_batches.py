"""Keeps and edits 100 batches, and prints the memory taken as a multiple of their size."""

import onecopy
from helpers.batch_datasets import Made, filled

(warm_up,) = onecopy.DataLoader(Made(filled, 1), None, num_workers=1)
warm_up.add_(1)
del warm_up
before = onecopy.usage().total
kept = list(onecopy.DataLoader(Made(filled, 100), None, num_workers=1))
assert [batch.add_(1)[-1] for batch in kept] == list(range(1, 101))
print((onecopy.usage().total - before) / sum(batch.nbytes for batch in kept))
