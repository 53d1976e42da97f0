"""A job to be measured: it reads a JSON file's records through a DataLoader, and reports on stdout.

It is an ordinary script, which knows nothing of onecopy. Only the benchmarks have it convert its records.
"""

import argparse
import gc
import json
import pkgutil
import sys
import threading
import time
import zlib
from pathlib import Path
from typing import Any

_MOST_WRAPPER_KEYS = 32  # a larger object is taken for the records themselves


class InputError(Exception):
    """The file cannot be read, or holds no records."""


def parse(path: Path) -> Any:
    try:
        raw = path.read_bytes()
        text = raw.decode(json.detect_encoding(raw), "surrogatepass")
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
        return _parse_lines(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Give the path of a JSON file.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not {error.encoding} text. Save it as UTF-8."
        ) from None
    except json.JSONDecodeError as error:
        place = f"{path}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{place}: {error.msg}. The file must be JSON or JSON Lines.") from None
    except (RecursionError, ValueError) as error:
        raise InputError(
            f"{path}: Python's json module cannot read it ({error}). Try another file."
        ) from None


def _parse_lines(text: str) -> list[Any]:
    values, start = [], 0
    for line in text.split("\n"):
        try:
            if line.strip():
                values.append(json.loads(line))
        except json.JSONDecodeError as error:
            raise json.JSONDecodeError(error.msg, text, start + error.pos) from None
        start += len(line) + 1
    return values


def records_in(path: Path) -> tuple[list[Any], list[str]]:
    """The file's longest array or object, and the keys that lead to it."""
    data = parse(path)
    keys: list[str] = []
    while isinstance(data, dict) and len(data) <= _MOST_WRAPPER_KEYS:
        lengths = {key: len(value) for key, value in data.items() if isinstance(value, (list, dict))}
        longest = max(lengths, key=lengths.__getitem__, default=None)
        if longest is None or lengths[longest] < len(data):
            break
        keys.append(longest)
        data = data[longest]
    if not isinstance(data, (list, dict)) or not data:
        raise InputError(f"{path} holds no records. Give a file with an array or object of many items.")
    return (list(data.values()) if isinstance(data, dict) else data), keys


class Records:
    """The job's dataset. With `records` of None it has `count` empty items, for a baseline."""

    def __init__(self, records: Any, count: int) -> None:
        self.records = records
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return None if self.records is None else self.records[index]


def checksum(batch: list[Any]) -> tuple[int, int]:
    """The `collate_fn`: it reduces a batch to its length and its CRC."""
    return len(batch), zlib.crc32(repr(batch).encode())


def report(**fields: object) -> None:
    """Print fields of the runner's `Outcome`, or an error, as one line of JSON."""
    print(json.dumps(fields), flush=True)


def run(
    path: str | None, count: int, store: str | None, workers: int, epochs: int, start_method: str
) -> None:
    """Read the dataset through a DataLoader.

    Without a path there are `count` empty records. `store` names a function that converts the list.
    """
    import torch

    convert = None if store is None else pkgutil.resolve_name(store)  # imported first, as in any script
    dataset = Records(None, count)
    if path is not None:
        dataset.records, keys = records_in(Path(path))
        dataset.count = len(dataset.records)
        report(count=dataset.count, keys=keys)
    if convert is not None:
        started = time.perf_counter()
        dataset.records = convert(dataset.records)
        report(store_seconds=time.perf_counter() - started)
    gc.collect()  # or workers would copy what is young, which in a job with no data is more
    loader: Any = torch.utils.data.DataLoader(
        dataset,  # type: ignore[arg-type]
        batch_size=256,
        shuffle=True,
        generator=torch.Generator().manual_seed(0),
        collate_fn=checksum,
        num_workers=workers,
        persistent_workers=True,
        multiprocessing_context=start_method,
    )
    total = done = 0
    started = time.perf_counter()
    for _ in range(epochs):
        for number, (size, crc) in enumerate(loader):
            if done == 0:
                report(first_batch_seconds=time.perf_counter() - started)
            done, total = done + size, zlib.crc32(crc.to_bytes(4, "little"), total)
            if number % 32 == 0:
                report(done=done)
    report(done=done, checksum=total, seconds=time.perf_counter() - started)
    if not sys.stdin.isatty():
        sys.stdin.readline()  # the workers stay alive while they are measured
    del loader
    for thread in threading.enumerate()[1:]:
        thread.join(1)  # the queues' threads free semaphores, and complain if they are cut short


def _arguments() -> dict[str, Any]:
    parser = argparse.ArgumentParser(description="Read a JSON file's records through a DataLoader.")
    parser.add_argument("path", nargs="?")
    parser.add_argument("--count", type=int, default=0, help="of empty records, in place of a file")
    parser.add_argument("--store", metavar="MODULE:FUNCTION", help="converts the list of records")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--start-method", default="fork")
    return vars(parser.parse_args())


if __name__ == "__main__":
    import warnings

    warnings.filterwarnings("ignore", "This DataLoader will create")
    try:
        run(**_arguments())
    except Exception as error:
        if not any(cls.__name__ in ("InputError", "OneCopyError") for cls in type(error).__mro__):
            raise
        report(error=str(error))
