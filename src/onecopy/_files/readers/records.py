"""The bytes that all the rows of a table have in common."""

from collections.abc import Mapping, Sequence

from onecopy._format.encode.output import Output


def record_parts(names: Sequence[str], fixed: Mapping[str, object], output: Output) -> tuple[bytes, bytes]:
    """What surrounds the values for `names`, in a dict that ends with the other `fixed` entries."""
    present = set(names)
    added = {name: value for name, value in fixed.items() if name not in present}
    return output.dict_head([*names, *added]), b"".join(map(output.encoded, added.values()))
