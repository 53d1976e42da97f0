"""Runs two loaders at once under a hard limit of 100 descriptors."""

import resource
import time

import onecopy
from helpers.batch_datasets import Made, filled

resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
small = Made(lambda number: filled(number, 10_000), 150)
train = iter(onecopy.DataLoader(small, None, num_workers=1, prefetch_factor=140, timeout=60))
time.sleep(1)
pairs = Made(lambda number: (filled(number), filled(-number, 10_000)), 12)
for number, (large, rest) in enumerate(onecopy.DataLoader(pairs, 1, num_workers=2, timeout=60)):
    assert large.eq(number).all()
    assert rest.eq(-number).all()
print(number, [int(batch[-1]) for batch in train] == list(range(150)))
