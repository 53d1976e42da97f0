"""Libraries whose classes get special treatment, by top-level module. See also `_share/adapters`."""

# share() never looks inside their instances, whose private attributes must keep their exact types.
NEVER_OPENED = frozenset({"onecopy", "numpy", "pandas", "pyarrow", "polars", "h5py"})

# Their instances never become lazy nodes, because their own code tests types or writes attributes.
NEVER_NODES = frozenset(
    {"onecopy", "numpy", "torch", "pandas", "pyarrow", "scipy", "PIL", "torch_geometric", "networkx"}
)

# Their instances wrap open files, and pickling one changes nothing, so `audit` may try it.
HOLD_OPEN_FILES = frozenset({"h5py", "_io", "tempfile"})

# Their objects lead to the rest of the program, so a size estimate does not follow them.
LEAD_OUTSIDE = frozenset({"logging", "threading", "_io", "weakref"})

# The names of their classes whose instances never change, and are pickled whole.
IMMUTABLE = {
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
    "pandas": {"Timestamp", "Timedelta", "Period", "Interval", "NaTType", "NAType"},
    "pathlib": {"PosixPath", "PurePosixPath", "PureWindowsPath"},
    "re": {"Pattern"},
    "torch": {"Size", "device", "dtype"},
    "uuid": {"UUID"},
    "zoneinfo": {"ZoneInfo"},
}

# The names of C types whose contents their owner's adapter compares, such as the pixels of an image.
PARTS_IN_C = frozenset({"ImagingCore"})

# What the pickles of their instances leave out.
LOSSY_PICKLES = {"rdkit": "their properties, and half the digits of their coordinates"}

# What an adapter's reduction leaves out of the instances that its voucher does not cover.
INEXACT_COPIES = {
    "rdkit": "the mark that their valences are yet to be computed (call UpdatePropertyCache first)"
}
