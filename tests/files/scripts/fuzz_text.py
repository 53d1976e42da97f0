"""Mutates JSON or CSV files and loads them. `make fuzz-json` and `make fuzz-csv` run it under sanitizers.

An input's first byte chooses the windows' size and the options. JSON must give what the json module gives,
and a table must be the same however it is cut.
"""

import json
import re
import sys
import warnings
from pathlib import Path

import numpy as np

from helpers.compare import assert_same
from helpers.sample_data import VALID_JSON, records
from helpers.text_files import small_windows
from onecopy import OneCopyError, unshare
from onecopy._files.contents import contents_of
from onecopy._files.input_file import InputFile
from onecopy._files.options import Options
from onecopy._format.lazy.store import Store
from onecopy._os.syscalls import memfd_create
from onecopy._share import by_value
from onecopy._util.progress import Progress

WHOLE = 1 << 20
TABLE_OPTIONS = [
    {},
    {"format": "tsv"},
    {"sep": "::"},
    {"quote": None},
    {"blank_lines": True},
    {"names": ["a", "b"], "dtype": {"a": float, "b": int}},
    {"decimal": ",", "header": 2},
    {"format": "txt"},
]
SEEDS = {
    "json": [*VALID_JSON, json.dumps(records(9), indent=1), "\n".join(map(json.dumps, records(9)))],
    "csv": [
        'id,name,x\n007,"é, ""b""\n",1.5e3\n' + '12,true,"1,234.5"\r\n' * 9,
        "Title\n\na;b\n" + "1.000;-2,5\nNA;inf\n" * 9,
        'a\tb\n"x\t1\n' * 9,
        "1_0::٣\n" * 9,
    ],
}


def loaded(content, window, **options):
    """The value in a list, or the error. It leaves out load()'s waits and locks, and reads from the heap."""
    with open(memfd_create("input"), "wb", 0) as source, open(memfd_create("store"), "rb") as store:
        source.write(content)
        try:
            file = InputFile(f"/proc/self/fd/{source.fileno()}", Options(**options))
            file.progress = Progress("", 0)
            with small_windows(window):
                by_value.write(contents_of([file], False), store.fileno(), lambda *_: 1 << 40, "load", "")
        except OneCopyError as error:
            return error
        store.seek(0)
        return [unshare(Store(np.frombuffer(store.read(), np.uint8).copy()).root())]


def check_json(data):
    choice, content = data[0] if data else 0, data[1:]
    # A window must be longer than the parser looks ahead.
    has_lines, window = choice & 1, WHOLE if choice < 64 else choice - 40
    got = loaded(content, window, format="jsonl" if has_lines else "json", encoding="utf-8")
    try:
        text = content.decode("utf-8", "surrogatepass").removeprefix("\ufeff")
        # A line may have any spaces around it, and the byte order marks that joined files keep.
        lines = filter(
            None, (re.sub(r"^[\s\ufeff]+", "", line).rstrip() for line in re.split("[\r\n]", text))
        )
        expected = [[json.loads(line) for line in lines] if has_lines else json.loads(text)]
    except RecursionError:  # its own limit is lower
        return
    except ValueError:
        assert isinstance(got, OneCopyError), got
        return
    # Small windows lower the limit on a key or a number. The comparison recurses more than the parsers do.
    if not (window < WHOLE and "a key or a number" in str(got)) and len(re.findall(r"[\[{]", text)) < 300:
        assert_same(got, expected)


def check_csv(data):
    choice, content = data[0] if data else 0, data[1:]
    options = {"format": "csv", **TABLE_OPTIONS[choice % 8]}
    whole, cut = (loaded(content, window, **options) for window in (WHOLE, 16 + choice // 8 * 4))
    if not isinstance(whole, OneCopyError) or not isinstance(cut, OneCopyError):
        assert_same(cut, whole)


def main(kind, corpus, *options):
    import atheris

    warnings.simplefilter("ignore")
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(SEEDS[kind]):
        for choice in 0, 1, 2, 5, 64, 65:
            Path(corpus, f"seed-{number}-{choice}").write_bytes(bytes([choice]) + text.encode())
    atheris.Setup([sys.argv[0], corpus, *options], check_json if kind == "json" else check_csv)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
