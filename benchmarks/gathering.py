"""How fast is a loader on data in memory, beside the stock one, a gather by hand, and two peers?

Batches have 256 samples, shuffled. The stock loader reads the plain dataset, and onecopy's a shared one. Each
round times whole epochs of each in turn, the start of the order included, and workers are persistent and
warm. A ratio is the median of the rounds' ratios. Give words of a case's name to run only that case, and
`alone` to leave out the peers.
"""

import gc
import random
import statistics
import sys
import time
import warnings
from importlib.util import find_spec

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, TensorDataset

import onecopy

SAMPLES, SIZE, ROUNDS, LEAST_SECONDS = 200_000, 256, 5, 0.4


class Pairs(Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


class ConvertedPairs(Pairs):
    def __getitem__(self, index):
        return self.x[index], int(self.y[index])


class Records(Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


class CheckedRecords(Records):
    def __getitem__(self, index):
        row = self.rows[index]
        if row["label"] < 0:
            raise ValueError("This row has no label.")
        return row


def table():
    rng = np.random.default_rng(0)
    return rng.random((SAMPLES, 32), np.float32), rng.integers(10, size=SAMPLES)


def tensors():
    return [torch.from_numpy(array).clone() for array in table()]


def scalars():
    rng = random.Random(0)
    return [
        {
            "id": number,
            "user": rng.randrange(10**6),
            "score": rng.random(),
            "price": round(rng.uniform(1, 500), 2),
            "label": rng.randrange(10),
            "name": f"item-{rng.randrange(10**6)}",
            "country": rng.choice(["DE", "FR", "IN", "US"]),
        }
        for number in range(SAMPLES)
    ]


def arrays():
    rng = np.random.default_rng(0)
    return [
        {"x": rng.random(32, np.float32), "box": rng.random(4, np.float32), "label": number % 10}
        for number in range(SAMPLES)
    ]


def tokens():
    torch.manual_seed(0)
    return [
        {"ids": torch.randint(50_000, (64,)), "mask": torch.ones(64, dtype=torch.int64), "label": number % 2}
        for number in range(SAMPLES)
    ]


CASES = {
    "TensorDataset": lambda: TensorDataset(*tensors()),
    "x[i], y[i] on tensors": lambda: Pairs(*tensors()),
    "x[i], y[i] on arrays": lambda: Pairs(*table()),
    "records of scalars and strings": lambda: Records(scalars()),
    "records of small arrays": lambda: Records(arrays()),
    "records of token tensors": lambda: Records(tokens()),
    "other code, on two arrays": lambda: ConvertedPairs(*table()),
    "other code, on records of arrays": lambda: CheckedRecords(arrays()),
    "other code, on records of tensors": lambda: CheckedRecords(tokens()),
}


def columns_of(dataset):
    """The whole dataset as one batch, by name."""
    whole = next(iter(DataLoader(dataset, len(dataset))))
    return whole if isinstance(whole, dict) else dict(zip("xy", whole, strict=True))


class ByHand:
    """`index_select` on each column, with no loader."""

    def __init__(self, columns):
        self.columns = [
            each if torch.is_tensor(each) else np.array(each, object) for each in columns.values()
        ]

    def __iter__(self):
        for rows in torch.randperm(SAMPLES).split(SIZE):
            yield [
                each.index_select(0, rows) if torch.is_tensor(each) else each[rows.numpy()].tolist()
                for each in self.columns
            ]


def unchanged(batch):
    return batch


def with_tensordict(columns, options):
    from tensordict import NonTensorStack, TensorDict

    fields = {
        name: each if torch.is_tensor(each) else NonTensorStack(*each) for name, each in columns.items()
    }
    return DataLoader(TensorDict(fields, [SAMPLES]), SIZE, True, collate_fn=unchanged, **options)


def with_datasets(columns, options):
    import datasets

    fields = {name: each.numpy() if torch.is_tensor(each) else each for name, each in columns.items()}
    rows = datasets.Dataset.from_dict(fields).with_format("torch")
    return DataLoader(rows, None, sampler=BatchSampler(RandomSampler(rows), SIZE, False), **options)


PEERS = {"tensordict": with_tensordict, "datasets": with_datasets}


def rate(loader):
    """Samples a second, over whole epochs. A peer may be cut short after 2 seconds."""
    count, started = 0, time.perf_counter()
    while time.perf_counter() - started < LEAST_SECONDS:
        for _ in loader:
            count += SIZE
            if getattr(loader, "is_peer", False) and time.perf_counter() - started > 2:
                break
    return count / (time.perf_counter() - started)


def check(loader, stock):
    """The first batches must be equal."""
    batches = []
    for each in loader, stock:
        torch.manual_seed(0)
        batch = next(iter(DataLoader(each.dataset, SIZE, True) if each is stock else loader))
        parts = batch.values() if isinstance(batch, dict) else batch
        batches.append([(part.dtype, part.tolist()) if torch.is_tensor(part) else part for part in parts])
    assert batches[0] == batches[1]


def measure(make, workers, peers):
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    stock = DataLoader(make(), SIZE, True, **options)
    ours = [
        onecopy.DataLoader(onecopy.share(make(), exact=exact), SIZE, True, **options)
        for exact in (False, True)
    ]
    for loader in ours:
        check(loader, stock)
    columns = columns_of(stock.dataset)
    others = [PEERS[name](columns, options) for name in peers]
    for loader in others:
        loader.is_peer = True
    loaders = [stock, *ours, ByHand(columns), *others]
    gc.collect()
    gc.freeze()  # or each would pay for collections of the others' data
    _, *rounds = ([rate(loader) for loader in loaders] for _ in range(ROUNDS + 1))
    gc.unfreeze()
    ratios = [statistics.median(each[at] / each[0] for each in rounds) for at in range(1, len(loaders))]
    return statistics.median(each[0] for each in rounds), ratios


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    wanted = " ".join(word for word in sys.argv[1:] if word != "alone")
    peers = [name for name in PEERS if find_spec(name) and "alone" not in sys.argv]
    heads = ["Dataset", "Workers", "Stock, samples/s", "`exact=False`", "`exact=True`", "By hand", *peers]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for name, make in CASES.items():
        for workers in (0, 2) if wanted in name else ():
            stock, ratios = measure(make, workers, [] if name.startswith("other") else peers)
            cells = [f"{ratio:.{2 if ratio < 1.5 else 1}f}x" for ratio in ratios]
            cells += [""] * (len(heads) - 3 - len(cells))
            print(f"| {name} | {workers} | {round(stock, -3):,.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
