"""Chooses the readers for load()'s files, and gives the value that the writer is to store.

A reader of objects has `read(file)`. The others have `write_rows(files, output, threads)`, which encodes rows
into the list that is open.
"""

from contextlib import closing
from functools import partial
from importlib import import_module
from itertools import groupby
from typing import Any

from onecopy._files.formats import OBJECT_FORMATS
from onecopy._files.input_file import InputFile
from onecopy._files.threads import Threads
from onecopy._format.encode.output import Output
from onecopy._format.write.stream_values import Written
from onecopy._format.write.stream_writer import StreamWriter

_READERS = {  # for the formats whose module has another name
    **dict.fromkeys(("csv", "tsv"), "csv.reader"),
    **dict.fromkeys(("json", "jsonl"), "json.reader"),
    **dict.fromkeys(("parquet", "arrow"), "arrow.reader"),
    **dict.fromkeys(("pt", "safetensors"), "tensor_files"),
    "pickle": "pickles",
    "onecopy": "native",
}


def contents_of(files: list[InputFile], keeps_identity: bool) -> Any:
    """The files' joined value. Its large parts are streams, which read on as they are consumed."""
    if not all(file.format in OBJECT_FORMATS for file in files):
        return Written(partial(_write, files))
    from onecopy._files.array_streams import streamed
    from onecopy._files.concat import join

    value = join(files, lambda file: _reader(file).read(file))
    is_in_memory = [file.format for file in files] == ["pickle"] and files[0].options.dtype is None
    return value if is_in_memory else streamed(value, files[0], keeps_identity)


def _write(files: list[InputFile], writer: StreamWriter) -> None:
    output = Output(writer)
    with closing(Threads()) as threads:
        if [file.format for file in files] == ["json"]:
            _reader(files[0]).write(files[0], output, threads)
        else:
            output.open(list, is_lazy=True)
            for reader, neighbours in groupby(files, _reader):
                _write_rows(reader, list(neighbours), output, threads)
            output.close()
    output.finish()


def _write_rows(reader: Any, files: list[InputFile], output: Output, threads: Threads) -> None:
    if files[0].format not in OBJECT_FORMATS:
        reader.write_rows(files, output, threads)
        return
    from onecopy._files.concat import rows_of

    for file in files:
        output.put_objects(rows_of(file, reader.read(file)))


def _reader(file: InputFile) -> Any:
    """The module that reads this file's format."""
    return import_module(f"onecopy._files.readers.{_READERS.get(file.format, file.format)}")
