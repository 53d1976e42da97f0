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
