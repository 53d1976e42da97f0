"""Chooses how each Arrow type is encoded, so that a row reads as pyarrow's `to_pylist` gives it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import partial
from importlib.util import find_spec
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types as arrow

from onecopy._files.readers.arrow.values import Encoding, Kind
from onecopy._format.encode.output import Output

_DEEPEST = 200
_TICKS_PER_DAY = {unit: 86400 * 1000**power for power, unit in enumerate(("s", "ms", "us", "ns"))}
_OFFSET_WIDTHS = {
    **{pa.string(): (Kind.TEXT, 4), pa.large_string(): (Kind.TEXT, 8), pa.string_view(): (Kind.TEXT, 16)},
    **{
        pa.binary(): (Kind.BINARY, 4),
        pa.large_binary(): (Kind.BINARY, 8),
        pa.binary_view(): (Kind.BINARY, 16),
    },
}
ENCODED = Encoding(Kind.ENCODED, 8)


class RareType(Exception):
    """Only pyarrow can make the values of this type."""


class RepeatedName(Exception):
    """Two columns, or two fields of one, have the name that is its argument."""


def encoding_of(type: Any, output: Output, needs_numpy: bool, depth: int = 0) -> Encoding:
    """With `needs_numpy`, nanoseconds that pandas does not hold become NumPy's scalars."""
    if depth > _DEEPEST:
        raise OverflowError(f"a column is nested more than {_DEEPEST} levels deep")
    inner = partial(encoding_of, output=output, needs_numpy=needs_numpy, depth=depth + 1)
    if isinstance(type, pa.BaseExtensionType):
        if type.__arrow_ext_scalar_class__().as_py is not pa.ExtensionScalar.as_py:
            raise RareType
        return inner(type.storage_type)
    if arrow.is_null(type) or arrow.is_boolean(type):
        return Encoding(Kind.NOTHING if arrow.is_null(type) else Kind.BOOL)
    if arrow.is_integer(type):
        return Encoding(Kind.SIGNED if arrow.is_signed_integer(type) else Kind.UNSIGNED, type.byte_width)
    if arrow.is_float16(type) and isinstance(_sample(type, 0)[0].as_py(), np.float16):  # in older releases
        raise RareType
    if arrow.is_floating(type):
        return Encoding(Kind.FLOAT, type.byte_width)
    if arrow.is_fixed_size_binary(type):
        return Encoding(Kind.BINARY, size=type.byte_width)
    if arrow.is_dictionary(type):
        return Encoding(Kind.DICTIONARY, children=[inner(type.index_type), inner(type.value_type)])
    if arrow.is_struct(type):
        head = output.dict_head(distinct([field.name for field in type]))
        return Encoding(Kind.STRUCT, children=[inner(field.type) for field in type], prefix=head)
    if arrow.is_map(type):
        head = output.encoded((None, None)).removesuffix(2 * output.encoded(None))
        pair = Encoding(Kind.STRUCT, children=[inner(type.key_type), inner(type.item_type)], prefix=head)
        return Encoding(Kind.SEQUENCE, 4, children=[pair])
    if arrow.is_fixed_size_list(type):
        return Encoding(Kind.SEQUENCE, size=type.list_size, children=[inner(type.value_type)])
    if arrow.is_list(type) or arrow.is_large_list(type):
        return Encoding(Kind.SEQUENCE, 4 if arrow.is_list(type) else 8, children=[inner(type.value_type)])
    if arrow.is_decimal(type) and type.byte_width <= 16:
        make = partial(Encoding, Kind.DECIMAL, type.byte_width, type.scale)
        return _around(make, output.encoded("1234.5"), output.encoded(Decimal("1234.5")))
    if arrow.is_date(type) or arrow.is_time(type) or arrow.is_timestamp(type) or arrow.is_duration(type):
        return _temporal(type, output, needs_numpy)
    if not arrow.is_nested(type) and type in _OFFSET_WIDTHS:
        return Encoding(*_OFFSET_WIDTHS[type])
    raise RareType


def distinct(names: Sequence[str]) -> Sequence[str]:
    if len(set(names)) < len(names):
        (name, _), *_ = Counter(names).most_common(1)
        raise RepeatedName(name)
    return names


def _sample(type: Any, bits: int) -> Any:
    return pa.Array.from_buffers(type, 1, [None, pa.py_buffer(bits.to_bytes(type.byte_width, "little"))])


def _temporal(type: Any, output: Output, needs_numpy: bool) -> Encoding:
    """It encodes one sample both natively and as pyarrow's object, which shows what surrounds the number."""
    per_day = _TICKS_PER_DAY[getattr(type, "unit", "ms")] if type != pa.date32() else 1
    ticks = 1 if arrow.is_date(type) or arrow.is_time(type) else 24 * 19_876 + 1
    ticks = 19_876 * per_day if arrow.is_date(type) else ticks * per_day // 24 + 62 * per_day // 86400
    sample = _sample(type, ticks)
    if needs_numpy and lacks_a_class(type):
        value = (np.datetime64 if arrow.is_timestamp(type) else np.timedelta64)(ticks, "ns")
        head = output.encoded(value).removesuffix(value.tobytes())
        return Encoding(Kind.ENCODED, size=8, prefix=head)
    value = sample[0].as_py()
    if getattr(type, "unit", None) == "ns" and not lacks_a_class(type):
        make = partial(Encoding, Kind.SIGNED, 8)
    elif not arrow.is_timestamp(type):
        kind = Kind.DATE if arrow.is_date(type) else Kind.TIME if arrow.is_time(type) else Kind.DURATION
        make = partial(Encoding, kind, type.byte_width, per_day)
    elif type.tz in (None, "UTC", "Etc/UTC") or type.tz[0] in "+-":
        shift = (value.utcoffset() or timedelta()) // timedelta(microseconds=1)
        make = partial(Encoding, Kind.DATETIME, 8, per_day, shift)
    else:
        raise RareType
    block = output.block()
    make().put_items(sample, 0, block)
    return _around(make, block.content(), output.encoded(value))


def _around(make: Callable[..., Encoding], payload: bytes, whole: bytes) -> Encoding:
    if whole.count(payload) != 1:
        raise RareType
    prefix, _, suffix = whole.partition(payload)
    return make(prefix=prefix, suffix=suffix)


def lacks_a_class(type: Any) -> bool:
    """Whether it has nanoseconds, which Python's classes do not hold, and no class of pandas here."""
    return getattr(type, "unit", None) == "ns" and (arrow.is_time(type) or find_spec("pandas") is None)


def leaf_types(type: Any) -> Iterator[Any]:
    if isinstance(type, pa.BaseExtensionType) or arrow.is_dictionary(type):
        yield from leaf_types(type.value_type if arrow.is_dictionary(type) else type.storage_type)
    elif arrow.is_nested(type):
        for number in range(type.num_fields):
            yield from leaf_types(type.field(number).type)
    else:
        yield type


def has_nanoseconds(array: Any) -> bool:
    """Whether it has a value that `lacks_a_class`, and is no whole microsecond."""
    if isinstance(array, pa.ExtensionArray) or arrow.is_dictionary(array.type):
        return has_nanoseconds(array.dictionary if arrow.is_dictionary(array.type) else array.storage)
    if arrow.is_struct(array.type):
        return any(map(has_nanoseconds, array.flatten()))
    if arrow.is_nested(array.type):
        return hasattr(array, "values") and has_nanoseconds(array.values)
    if not lacks_a_class(array.type):
        return False
    present = array.drop_null()
    return bool(
        len(present)
        and (np.frombuffer(present.buffers()[1], "i8", len(present), 8 * present.offset) % 1000).any()
    )


def encoded_by_pyarrow(array: Any, output: Output) -> Any:
    """A column of a rare type, as one that `ENCODED` writes."""
    values = list(map(output.encoded, array.to_pylist()))
    offsets = np.fromiter(accumulate(map(len, values), initial=0), np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)
