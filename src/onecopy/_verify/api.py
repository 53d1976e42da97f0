"""The public verify(), and the checks of its arguments."""

import os
from functools import partial
from typing import Any

from onecopy._share.api import share
from onecopy._util.arguments import whole_number
from onecopy._util.messages import printable, type_text
from onecopy._util.optional import derives_from
from onecopy._util.public_names import public_in
from onecopy._verify.reader import access_to
from onecopy._verify.result import Verification, announce
from onecopy._verify.trial import Trial
from onecopy._verify.verdict import check
from onecopy.errors import ArgumentError


@public_in("onecopy")
def verify(dataset: Any, *, exact: bool | None = True, samples: int = 100) -> Verification:
    """Whether `dataset` gives the same samples after `share(dataset, exact=exact)` as before.

    Child processes read it plain and shared, under equal seeds, so `dataset` stays as it is. They read
    `samples` indices twice each, or the first `samples` items of an iterable, in two passes. The result is
    true only if all agree. Its text is the report, which is also printed unless there is nothing to add.

    >>> class Queue:
    ...     def __init__(self):
    ...         self.rows = [{"next": [-1, number]} for number in range(5000)]
    ...     def __len__(self):
    ...         return len(self.rows)
    ...     def __getitem__(self, index):
    ...         self.rows[index]["next"].reverse()  # a fresh copy loses this edit
    ...         return self.rows[index]
    >>> result = verify(Queue(), exact=False)
    The shared dataset differs at dataset[0]["next"][0], in read 1 of pass 1:
      plain:  0
      shared: -1
    Share with exact=True, or name the attribute behind this value in keep=.
    >>> bool(result), result.too_random
    (False, False)
    """
    if exact is not None and not isinstance(exact, bool):
        raise ArgumentError(
            f"exact={printable(repr(exact))[:60]} will not do: it must be True, False or None."
        )
    samples = whole_number(samples, "samples")
    _check_dataset(dataset)
    result = check(Trial(dataset, partial(share, exact=exact), samples))
    if result.verdict == "different":
        keep = "name the attribute behind this value in keep="
        remedy = f"To leave it private, {keep}." if exact else f"Share with exact=True, or {keep}."
        result.notes += (remedy,)
    announce(result)
    return result


def _check_dataset(dataset: object) -> None:
    if isinstance(dataset, type):
        problem = f"the class {printable(dataset.__qualname__)}. Pass an instance of it"
    elif derives_from(type(dataset), "torch.utils.data", "DataLoader"):
        problem = "a DataLoader. Pass its `.dataset`"
    elif isinstance(dataset, (str, bytes, os.PathLike)):
        problem = f"a {type_text(dataset)}. Load the data first"
    elif not any(access_to(dataset)):
        problem = f"a {type_text(dataset)}, which has neither `__len__` with `__getitem__`, nor `__iter__`"
    else:
        return
    raise ArgumentError(f"verify() needs a dataset, and got {problem}.")
