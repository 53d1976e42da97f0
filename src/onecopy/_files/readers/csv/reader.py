"""CSV and TSV, as a list of dicts.

A column's type depends on all its cells. The rows are written at once with the types that the first ones
show. Only if later cells overturn one are they taken back, and written in a second pass.
"""

from contextlib import suppress
from functools import partial

from onecopy._files.input_file import InputFile
from onecopy._files.readers.csv.column_types import fields_for, warn_of_doubts
from onecopy._files.readers.csv.layout import (
    SAMPLE_BYTES,
    Doubt,
    Layout,
    find_delimiter,
    find_header,
    is_rarely_quoted,
    skip_preamble,
    splitter_for,
)
from onecopy._files.readers.csv.parsing import BadRowError, line_ends, quote_error
from onecopy._files.readers.csv.rows import StrayQuote
from onecopy._files.readers.csv.table import Field, Table
from onecopy._files.text import Text, open_text, read_text
from onecopy._files.threads import Threads
from onecopy._format.encode.block import check_utf8
from onecopy._format.encode.output import Output
from onecopy.errors import BadFileError, NoRoomError

_ROWS_OR_CELL = (
    "a quoted cell starts here, or several rows between two stray marks. They were read as {}. "
    "Pass quote='\"' if the marks enclose cells, or quote=None if they are text."
)


class _NeedsQuotes(Exception):
    """The file's delimiter, or its header, shows that its quotation marks count."""


def write_rows(files: list[InputFile], output: Output, threads: Threads) -> None:
    start, tables = output.mark(), list[Table]()
    for file in files:
        if table := _first_pass(file, tables, output, threads):
            tables.append(table)
            file.check_columns(table.columns(), tables[0].file, tables[0].columns())
    plans = list(zip(tables, fields_for(tables), strict=True)) if tables else []
    if any(table.written != fields for table, fields in plans):
        output.rewind(start)
        for table, fields in plans:
            table.file.progress.total += table.file.stamp.size
            with open_text(table.file) as text:
                table.write(text, table.chunks(text), fields, output, threads)
            if table.written is None:
                raise table.misfit_error(fields)
    for table, fields in plans:
        _warn(table, fields)


def _first_pass(file: InputFile, earlier: list[Table], output: Output, threads: Threads) -> Table | None:
    """None if the file has no rows. With some delimiters, quotation marks that do not pair up are text."""
    start = output.mark()

    def attempt(quote: str | None, is_fallback: bool = False) -> Table | None:
        output.rewind(start)
        return read_text(file, output, partial(_read, quote, is_fallback, earlier, output, threads))

    try:
        quoted = attempt(file.options.quotation_mark)
    except (BadRowError, NoRoomError) as error:
        with suppress(BadFileError, _NeedsQuotes):
            if file.options.quote == "auto" and (table := attempt(None, is_fallback=True)):
                if table.layout.sep != "\t":
                    file.warn(
                        "its quotation marks do not pair up, so all were kept as text. Pass quote=None."
                    )
                return table
        raise (BadFileError(*error.args) if isinstance(error, BadRowError) else error) from None
    if not quoted or (offset := quoted.parser.doubtful_cell) is None:
        return quoted
    table, reading = quoted, "one cell"
    if len(quoted.names) > 1:
        try:
            table, reading = attempt(None, is_fallback=True), "rows"
        except (BadFileError, _NeedsQuotes):
            table = attempt('"')
    if table:
        table.doubts.append(Doubt(_ROWS_OR_CELL.format(reading), offset))
    return table


def _read(
    quote: str | None, is_fallback: bool, earlier: list[Table], output: Output, threads: Threads, text: Text
) -> Table | None:
    sep, doubts = skip_preamble(text), list[Doubt]()
    sep = sep or find_delimiter(text, next(line_ends(text, SAMPLE_BYTES)), quote, doubts)
    if is_fallback and not is_rarely_quoted(sep):
        raise _NeedsQuotes
    if (table := _table(text, sep, quote)) is None:
        return None
    if is_fallback and {cell[:1] + cell[-1:] for cell in table.layout.header if cell} == {b'""'}:
        raise _NeedsQuotes
    table.doubts += doubts
    chunks, fields = table.preview(text, table.chunks(text), output), None
    if not earlier or earlier[-1].written is not None:
        with suppress(BadFileError):  # later rows may settle it
            fields = fields_for([*earlier[:1], table])[-1]
    table.write(text, chunks, fields, output, threads)
    return table


def _table(text: Text, sep: str, quote: str | None) -> Table | None:
    """Move past the header. None if the file has no rows."""
    options = text.file.options
    if options.names and not options.header:
        return Table(text, Layout(sep, False, [], 0, []), list(options.names), quote)
    if (layout := _layout(text, sep, quote)) is None:
        return None
    if options.names and len(options.names) != len(layout.header):
        cause = f"it has {len(layout.header)} columns, and names= has {len(options.names)}."
        raise text.error(cause, layout.header_offset)
    return Table(
        text, layout, list(options.names or (cell.decode().strip() for cell in layout.header)), quote
    )


def _layout(text: Text, sep: str, quote: str | None) -> Layout | None:
    splitter, line = splitter_for(sep, quote, True), text.file.options.header
    for stop in line_ends(text, SAMPLE_BYTES):
        check_utf8(text.data, text.at, stop)
        if layout := find_header(text, stop, sep, quote):
            return layout
        try:
            end, *_ = splitter.whole_rows(text.data, text.at, stop)
        except StrayQuote as fault:
            raise quote_error(text, text.offset - text.at + fault.args[0], sep) from None
        if text.is_last and end < stop:
            raise quote_error(text, text.offset - text.at + end, sep)
        if line and (end > text.at or text.is_last):
            raise text.file.error(
                "it is blank, or the file ends before. Pass the header's line as header=.", line
            )
    return None


def _warn(table: Table, fields: list[Field]) -> None:
    warn_of_doubts(table, fields)
    file = table.file
    with open_text(file) as text:
        table.blanks.warn(text)
        for cause, offset in table.doubts:
            line = text.locate(offset).line
            file.warn(cause.format(line=line), line)
        is_kept = table.keeps_repeated_header(fields)
        if table.repeated_header is not None and not (is_kept and file.options.header):
            fate = "kept as a row" if is_kept else "left out, because it does not have the columns' types"
            file.warn(
                f"it repeats the header, and was {fate}. If files were pasted together, load their list.",
                text.locate(table.repeated_header).line,
            )
