"""Encodes Python values, and decides which collections inside them are lazy.

The writers are a chain of subclasses, each of which adds one thing to the one above it:

    ValueWriter     one value, whole: scalars, containers, arrays and pickle reductions
    NodeWriter      lazy nodes, each written apart from the others
    StoreWriter     lazy lists and dicts, and the store's header; share() has one for each part
    StreamWriter    streams and collections that are shared already; load() and save() use it

The calls also go down the chain, since any value may contain what only a subclass can write. `ValueWriter`
calls `put_node`, which `NodeWriter` implements, and `put_member`, which `StoreWriter` overrides.
`NodeWriter` calls `put_large`, which `StoreWriter` implements. `RecordWriter`, in standalone_records.pyx,
is a second subclass of `ValueWriter`, with no nodes and nothing lazy.

Every writer has a `Sink` for the bytes, a `Weigher` that decides what is lazy and what is a node, an
`ArrayWriter` for arrays' data, and the tables in `state`.
"""
