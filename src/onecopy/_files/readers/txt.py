"""Text, as a list of its lines."""

import warnings
from collections.abc import Iterator
from itertools import chain

from onecopy._files.input_file import InputFile
from onecopy._files.readers.encoding import line_batches
from onecopy._format.write.stream_values import Rows
from onecopy._util.messages import stack_level
from onecopy.errors import ReadingWarning


def read(file: InputFile) -> Rows:
    lines = chain.from_iterable(line_batches(file))
    return Rows(lines if file.options.blank_lines else _without_blanks(lines, file))


def _without_blanks(lines: Iterator[str], file: InputFile) -> Iterator[str]:
    must_warn, first_blank = file.options.blank_lines is None, 0
    for number, line in enumerate(lines, 1):
        if not line or line.isspace():
            first_blank = first_blank or number
            continue
        if first_blank and must_warn:
            must_warn = False
            warn_of_blank_line(file, first_blank)
        yield line


def warn_of_blank_line(file: InputFile, line: int) -> None:
    warnings.warn(
        f"{file.name}, line {line} is blank and was left out, so later ones move up. If they must line up "
        "with another file's, pass blank_lines=True. Otherwise pass blank_lines=False.",
        ReadingWarning,
        stack_level(),
    )
