# cython: boundscheck=False, wraparound=False
"""Decodes values into fresh Python objects.

A MARKED value is one that several references may lead to, so a read remembers its object by position. A function that
takes `mark_at` remembers its object under that position, unless it is zero, before it reads the object's parts. That
is what closes cycles.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_SetItem
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_FromLong
from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t, uint8_t

from onecopy._format.pytypes.set_layout cimport fill_set, new_set
from onecopy._format.read.array_reader cimport take_array, take_plain_tensor, take_referenced
from onecopy._format.read.common_objects cimport CommonObjects
from onecopy._format.read.constants cimport Shape, constant_at, take_text
from onecopy._format.read.snapshot cimport add_link
from onecopy._format.read.source cimport DEEPEST_READ, LazyHeader, find_mark, forget_marks, mark
from onecopy._format.wire.array_layout cimport Layout, take_layout
from onecopy._format.wire.cpython cimport PyDict_Copy, item_at
from onecopy._format.wire.cursor cimport Cursor, damaged, seek, take, take_count, take_length, take_position
from onecopy._format.wire.key_table cimport SLOT
from onecopy._format.wire.ndarray cimport plain_itemsize, scalar_from
from onecopy._format.wire.packed_numbers cimport packed_width, unpack
from onecopy._format.wire.scalars cimport take_big_int, take_float, take_int, take_other_text, take_short_ascii
from onecopy._format.wire.stack_guard cimport stack_is_low
from onecopy._format.wire.tags cimport (
    AGAIN, ARRAY, BIG_INT, BY_NEW, BYTES, CONSTANT, DICT, FALSE, FLOAT, FROZENSET, HAS_ITEMS, HAS_PAIRS, INT8, INT64,
    LATIN1, LAZY_DICT, LAZY_LIST, LAZY_OBJECTS, LAZY_SET, LIST, LIVE, MARKED, MAX_DEPTH, NAMED_TUPLE, NODE, NONE,
    OF_DEFAULT_DICT, OF_DICT, OF_SET, OF_TUPLE, PACKED_LIST, PLACED_SET, POSITION, REDUCED, SCALAR, SET, SHAPED_DICT,
    SHORT_ASCII, STATE_FOR_SETSTATE, STATE_FOR_SETTER, STATE_IS_ATTRIBUTES, SUBCLASS, TRUE, TUPLE, UCS2, UNPACKED, UTF8,
    WIDTH_MASK, is_lazy, load_position,
)

from types import FunctionType

from onecopy._format.pytypes import rebuilders
from onecopy._format.pytypes.attributes import with_attributes
from onecopy._format.pytypes.kinds import DICT_TYPES
from onecopy._format.pytypes.rebuilders import SPARSE_REBUILDER, filled_array, on_cpu
from onecopy._format.pytypes.subclasses import blank_container, fill_container
from onecopy._format.wire.file_header import blame_file
from onecopy._format.wire.known_names import check_call
from onecopy.errors import DamagedError, TooDeepError

cdef object rebuild_tensor = rebuilders.rebuild_tensor

cdef enum:
    MOST_RESERVED = 4096  # a longer list grows as it is read, because its length may be a lie
    LONG_TEXT = 1024  # bytes from which a text is slower to decode than to look up
    DECODED_RATIO = 8  # roughly, of an object's memory to its stored bytes
    MOST_KEY_PARTS = 1 << 20  # in a key of an untrusted file, plus 8 for each byte of the file


cdef object read(Source source, ReadState* reading):
    """Decode the record at the cursor, and leave the cursor just after it."""
    try:
        if not reading.strict or reading.session != NULL:
            return take_value(source, reading)
        from onecopy._format.read.strict import frozen

        position = reading.cursor.at - reading.cursor.start
        return frozen(take_value(source, reading), source.referenced, source.provenance, position)
    except Exception as error:
        blame_source(source, error)
        raise
    finally:
        if reading.mark_count or reading.links.count:
            forget_marks(reading)


cdef int blame_source(Source source, error) except -1:
    """Raise an error that names the file, if `error` came from reading a damaged one."""
    if source.segment is not None and (source.untrusted or isinstance(error, DamagedError)):
        blame_file(source.segment.name, error)
    return 0


cdef object read_part(Source source, ReadState* reading):
    """As `read`, for one of several records that have their marks in common. The caller calls `forget_marks`."""
    return take_value(source, reading)


cdef inline object take_value(Source source, ReadState* reading):
    """Decode the value at the cursor. The commonest tags are inline, and the rest go to `take_tagged`."""
    cdef int tag = take(&reading.cursor, 1)[0]
    if tag >= SHORT_ASCII:
        return take_short_ascii(&reading.cursor, tag - SHORT_ASCII)
    if INT8 <= tag <= INT64:
        return PyLong_FromLong(take_int(&reading.cursor, tag))
    if tag == FLOAT:
        return take_float(&reading.cursor)
    if tag == CONSTANT:
        return constant_at(source, take_count(&reading.cursor))
    return take_tagged(source, reading, tag, 0)


cdef object take_tagged(Source source, ReadState* reading, int tag, int64_t mark_at):
    """Decode the value whose tag has just been read."""
    cdef Cursor* cursor = &reading.cursor
    cdef int64_t class_number, count
    cdef int packing
    if tag == LATIN1 or tag == UCS2 or tag == UTF8:
        return take_other_text(cursor, tag)
    if tag == NODE:
        if source.untrusted:
            damaged(cursor, "it holds a node without a class")
        class_number = take_count(cursor)
        if reading.session != NULL:
            return (<object>reading.session).nodes.instance(source, class_number, take_count(cursor))
        return source.open_node(class_number, take_count(cursor))
    if tag == NONE:
        return None
    if tag == TRUE or tag == FALSE:
        return tag == TRUE
    if tag == PACKED_LIST:
        count = take_length(cursor)
        packing = take(cursor, 1)[0]
        return unpack_list(take(cursor, packed_width(cursor, packing) * count), count, packing)
    if reading.depth >= DEEPEST_READ:
        raise TooDeepError(
            f"This record leads more than {<int>DEEPEST_READ} levels deep, through the objects that it is linked "
            "to. Store links as indices, or keep the collection private with share(..., keep=[name])."
        )
    if stack_is_low(reading.depth):
        raise TooDeepError("This record is nested too deep for this thread's stack. Raise threading.stack_size().")
    reading.depth += 1
    if tag == SHAPED_DICT:
        value = take_shaped_dict(source, reading, mark_at)
    elif tag == LIST:
        value = take_list(source, reading, mark_at)
    elif tag == TUPLE:
        value = take_tuple(source, reading)
    elif tag == MARKED:
        reading.depth -= 1
        if mark_at:
            damaged(cursor, "a value is marked twice")
        return take_marked(source, reading, False)
    elif tag == AGAIN:
        value = take_again(source, reading)
    elif tag == REDUCED:
        value = take_reduced(source, reading, mark_at)
    else:
        value = take_rarer(source, reading, tag, mark_at)
    reading.depth -= 1
    return value


cdef object take_rarer(Source source, ReadState* reading, int tag, int64_t mark_at):
    cdef Cursor* cursor = &reading.cursor
    cdef int64_t size
    if tag == DICT:
        return fill_pairs(source, reading, with_mark(reading, mark_at, {}))
    if tag == ARRAY:
        return array_taker(source, reading)
    if tag == BYTES:
        size = take_count(cursor)
        return PyBytes_FromStringAndSize(<const char*>take(cursor, size), size)
    if tag == SCALAR:
        dtype = constant_at(source, take_count(cursor))
        size = plain_itemsize(dtype)
        if size == 0:
            damaged(cursor, "a number has no dtype")
        return scalar_from(take(cursor, size), dtype)
    if tag == NAMED_TUPLE:
        cls = constant_at(source, take_count(cursor))
        return tuple.__new__(cls, take_tuple(source, reading))
    if source.times_copied and (tag == SET or tag == FROZENSET):
        members = with_mark(reading, mark_at, set()) if tag == SET else new_set(frozenset)
        return fill_set(members, as_key(source, take_tuple(source, reading)), None, source.times_copied)
    if tag == SET:
        members = with_mark(reading, mark_at, set())
        members.update(as_key(source, take_tuple(source, reading)))
        return members
    if tag == FROZENSET:
        return frozenset(as_key(source, take_tuple(source, reading)))
    if tag == PLACED_SET:
        members = with_mark(reading, mark_at, set()) if take(cursor, 1)[0] == SET else new_set(frozenset)
        items = as_key(source, take_tuple(source, reading))
        return fill_set(members, items, take_value(source, reading), source.times_copied)
    if tag == SUBCLASS:
        return take_subclass(source, reading, mark_at)
    if tag == BIG_INT:
        return take_big_int(cursor)
    if tag == LIVE:
        value = take_referenced(source, cursor)
        if reading.session == NULL:
            add_link(&reading.links, value)
            return value
        if source.ledger is not None:  # a record that is held may have it too, and is copied
            return (<object>reading.session).copy(value)
        return (<object>reading.session).plain(value)
    if is_lazy(tag):
        return take_lazy(source, reading, tag)
    if tag == CONSTANT:
        return constant_at(source, take_count(cursor))
    return take_text(cursor, tag)


cdef object take_any_array(Source source, ReadState* reading):
    cdef Layout layout
    take_layout(&reading.cursor, &layout)
    return take_array(source, reading, &layout, constant_at(source, layout.dtype))


# Called through a pointer, so that its large frame is not inlined into the recursive functions.
cdef object (*array_taker)(Source, ReadState*)
array_taker = take_any_array


cdef inline object with_mark(ReadState* reading, int64_t mark_at, obj):
    """Return `obj`, after marking it if `mark_at` is not zero."""
    if mark_at:
        mark(reading, mark_at, obj)
    return obj


cdef object take_marked(Source source, ReadState* reading, bint is_linked):
    """`is_linked` says that an AGAIN link inside a record has led here, so that other records may have it too."""
    cdef int64_t position = reading.cursor.at - reading.cursor.start - 1
    cdef int64_t end = take_position(&reading.cursor)
    cdef PyObject* known = find_mark(reading, position)
    cdef int tag = take(&reading.cursor, 1)[0]
    cdef bint is_text = LATIN1 <= tag <= BYTES
    if known == NULL and source.ledger is not None and (value := source.ledger.find(position)) is not None:
        if reading.session == NULL:
            add_link(&reading.links, value)
        else:
            value = (<object>reading.session).copy(value)
        known = <PyObject*>value
    elif known == NULL and is_text and source.common is not None and (value := source.common.find(position)):
        known = <PyObject*>value
    if known == NULL:
        value = take_tagged(source, reading, tag, position)
        is_linked &= end - position > LONG_TEXT if is_text else source.ledger is not None
        if is_linked and reading.session == NULL:
            if source.common is None:
                source.common = CommonObjects()
            source.common.note(position, (end - position) * (1 if is_text else DECODED_RATIO), value)
        # A cycle may have made this object while its parts were read. Then that one is the object.
        known = find_mark(reading, position)
        if known == NULL:
            mark(reading, position, value)
            return value
    if end < position + 1 + POSITION:
        damaged(&reading.cursor, "a value ends before it starts")
    seek(&reading.cursor, end)
    return <object>known


cdef object take_again(Source source, ReadState* reading):
    """Decode the earlier value that an AGAIN link leads to."""
    cdef int64_t position = take_position(&reading.cursor)
    cdef const uint8_t* resume = reading.cursor.at
    seek(&reading.cursor, position)
    cdef int tag = take(&reading.cursor, 1)[0]
    # Any other value would be made anew for each link, and links to links could multiply without end.
    if tag < SHORT_ASCII and tag not in (LATIN1, UCS2, UTF8, MARKED) and not is_lazy(tag):
        damaged(&reading.cursor, "a link leads to a value that is not marked")
    cdef PyObject* known
    # A long text is made only once, because many copies would add up. A count of 1,024 is the bytes 0x80, 8.
    if tag in (LATIN1, UCS2, UTF8) and reading.cursor.at[0] >= 0x80 and reading.cursor.at[1] >= 8:
        known = find_mark(reading, position)
        if known != NULL:
            value = <object>known
        else:
            value = with_mark(reading, position, take_other_text(&reading.cursor, tag))
    elif tag == MARKED:
        value = take_marked(source, reading, reading.depth > 1 or LATIN1 <= reading.cursor.at[POSITION] <= BYTES)
    else:
        value = take_tagged(source, reading, tag, 0)
    reading.cursor.at = resume
    return value


cdef object take_shaped_dict(Source source, ReadState* reading, int64_t mark_at):
    shape = constant_at(source, take_count(&reading.cursor))
    if type(shape) is not Shape:
        damaged(&reading.cursor, "a dict's keys are missing")
    record = PyDict_Copy((<Shape>shape).template)
    if mark_at:
        mark(reading, mark_at, record)
    cdef Py_ssize_t i
    for i in range(len((<Shape>shape).keys)):
        PyDict_SetItem(record, <object>item_at((<Shape>shape).keys, i), take_value(source, reading))
    return record


cdef object fill_pairs(Source source, ReadState* reading, target):
    for _ in range(take_length(&reading.cursor)):
        key = as_key(source, take_value(source, reading))
        target[key] = take_value(source, reading)
    return target


cdef list append_items(Source source, ReadState* reading, list items, Py_ssize_t count):
    for _ in range(count):
        PyErr_CheckSignals()
        items.append(take_value(source, reading))
    return items


cdef object take_list(Source source, ReadState* reading, int64_t mark_at):
    cdef Py_ssize_t i, count = take_length(&reading.cursor)
    cdef list items
    if mark_at or count > MOST_RESERVED:  # a cycle may expose a marked list before it is full
        return append_items(source, reading, with_mark(reading, mark_at, []), count)
    items = PyList_New(count)
    for i in range(count):
        item = take_value(source, reading)
        Py_INCREF(item)
        PyList_SET_ITEM(items, i, item)
    return items


cdef object unpack_list(const uint8_t* data, Py_ssize_t count, int packing):
    cdef Py_ssize_t i
    items = PyList_New(count)
    for i in range(count):
        item = unpack(data + i * (packing & WIDTH_MASK), packing)
        Py_INCREF(item)
        PyList_SET_ITEM(items, i, item)
    return items


cdef tuple take_tuple(Source source, ReadState* reading):
    cdef Py_ssize_t i, count = take_length(&reading.cursor)
    if count > MOST_RESERVED:
        return tuple(append_items(source, reading, [], count))
    cdef tuple items = PyTuple_New(count)
    for i in range(count):
        item = take_value(source, reading)
        Py_INCREF(item)
        PyTuple_SET_ITEM(items, i, item)
    return items


cdef object take_reduced(Source source, ReadState* reading, int64_t mark_at):
    """Rebuild an object from its reduction, as unpickling does."""
    cdef int64_t flags = take_count(&reading.cursor)
    make = take_value(source, reading)
    reading.in_tensor = make is rebuild_tensor
    if reading.in_tensor and not flags and (obj := take_plain_tensor(source, reading)) is not None:
        reading.in_tensor = False
        return with_mark(reading, mark_at, obj)
    arguments = take_tuple(source, reading)
    reading.in_tensor = False
    if mark_at and find_mark(reading, mark_at) != NULL:
        return None  # a cycle through the arguments has made it, and take_marked finds it
    if source.untrusted:
        check_call(make, arguments, flags)
    if type(make) is FunctionType and make.__name__ == SPARSE_REBUILDER:
        make, arguments = on_cpu, (make, *arguments)
    obj = make.__new__(make, *arguments) if flags & BY_NEW else make(*arguments)
    with_mark(reading, mark_at, obj)
    if flags & HAS_ITEMS:
        items = list(take_tuple(source, reading))
        if hasattr(obj, "extend"):
            obj.extend(items)
        else:
            for item in items:
                obj.append(item)
    if flags & HAS_PAIRS:
        fill_pairs(source, reading, obj)
    if flags & STATE_FOR_SETTER:
        setter = take_value(source, reading)
        setter(obj, take_value(source, reading))
    elif flags & STATE_FOR_SETSTATE:
        set_state(obj, take_value(source, reading))
    elif flags & STATE_IS_ATTRIBUTES:
        attributes = take_value(source, reading)
        slots = take_value(source, reading)
        if isinstance(make, type):
            set_attributes(obj, attributes, slots)
        else:  # a function may make another class than the one that was stored
            set_state(obj, attributes if slots is None else (attributes, slots))
    return obj


cdef int set_state(obj, state) except -1:
    if hasattr(type(obj), "__setstate__"):
        obj.__setstate__(state)
        return 0
    attributes, slots = state if type(state) is tuple and len(state) == 2 else (state, None)
    return set_attributes(obj, attributes, slots)


cdef inline int set_attributes(obj, attributes, slots) except -1:
    if attributes is not None:
        obj.__dict__.update(attributes)
    if slots is not None:
        for name, value in slots.items():
            setattr(obj, name, value)
    return 0


cdef object take_subclass(Source source, ReadState* reading, int64_t mark_at):
    """Make a stand-in for an instance of a container class, or a real one for unshare()."""
    if source.untrusted or source.ledger is None:
        damaged(&reading.cursor, "it holds an instance that only exact data can")
    cls = take_value(source, reading)
    obj = with_mark(reading, mark_at, source.open_subclass(cls) if reading.session == NULL else blank_container(cls))
    maxlen = take_value(source, reading)
    if reading.session == NULL:
        source.fill_subclass(obj, take_value(source, reading), maxlen)
    else:
        fill_container(obj, take_value(source, reading), maxlen)
    return with_attributes(obj, take_value(source, reading))


cdef object take_lazy(Source source, ReadState* reading, int tag):
    """Open the lazy collection whose tag has just been read, or decode all of it for unshare()."""
    cdef int64_t position = reading.cursor.at - reading.cursor.start - 1
    cdef int64_t end = take_position(&reading.cursor)
    cdef PyObject* known = find_mark(reading, position)
    if end < position + 1 + POSITION:
        damaged(&reading.cursor, "a collection ends before it starts")
    if known != NULL:
        value = <object>known
    elif reading.session != NULL and source.ledger is not None:
        value = (<object>reading.session).plain(source.open_lazy(position))
    elif reading.session != NULL or (tag == LAZY_SET and source.ledger is None):  # fresh copies have real sets
        value = take_whole_collection(source, reading, tag, position)
    elif reading.children == NULL:
        value = source.open_lazy(position)
    else:
        value = (<dict>reading.children).get(position)
        if value is None:
            value = (<dict>reading.children).setdefault(position, source.open_lazy(position))
    seek(&reading.cursor, end)
    return value


cdef tuple take_object_head(Source source, ReadState* reading):
    """The dtype and the cell numbers of an object array. The cursor is left at its cells."""
    cdef LazyHeader cells
    cdef Cursor* cursor = &reading.cursor
    dtype = constant_at(source, take_count(cursor)) if take(cursor, 1)[0] == CONSTANT else None
    if getattr(dtype, "kind", None) not in ("O", "T") or take(cursor, 1)[0] != ARRAY:
        damaged(cursor, "an array of objects has no dtype")
    numbers = array_taker(source, reading)
    source.lazy_at(cursor.at - cursor.start, LAZY_LIST, &cells)
    if numbers.dtype.kind != "u" or numbers.size != cells.count:
        damaged(cursor, "an array of objects does not match its cells")
    return dtype, numbers


cdef object as_key(Source source, key):
    """Return `key`, after checking that one from an untrusted file is safe to hash.

    Python hashes nested tuples by unchecked recursion, and once for each path that leads to them.
    """
    if not source.untrusted or type(key) not in (tuple, frozenset):
        return key
    cdef Cursor cursor = source.whole
    cdef int64_t allowed = MOST_KEY_PARTS + 8 * source.view.len
    cdef list level = [key], below
    for _ in range(MAX_DEPTH):
        below = []
        for part in level:
            if type(part) in (tuple, frozenset):
                allowed -= len(part)
                if allowed < 0:
                    damaged(&cursor, "a key has more parts than the file could hold")
                below.extend(part)
        if not below:
            return key
        level = below
    damaged(&cursor, "a key is nested too deep")


cdef object take_whole_collection(Source source, ReadState* reading, int tag, int64_t position):
    """Decode a lazy collection as the plain one that it was."""
    cdef LazyHeader lazy
    cdef int64_t i
    if tag == LAZY_OBJECTS:
        dtype, numbers = take_object_head(source, reading)
        return with_mark(reading, position, filled_array(take_value(source, reading), numbers.shape, dtype))
    source.lazy_at(position, tag, &lazy)
    if tag == LAZY_SET:
        whole = with_mark(reading, position, new_set(set if lazy.plain_kind == OF_SET else frozenset))
        members = []
        for i in range(lazy.count):
            seek(&reading.cursor, load_position(lazy.index + POSITION * i))
            PyErr_CheckSignals()
            members.append(as_key(source, take_value(source, reading)))
        reading.cursor.at = lazy.table + SLOT * lazy.slots
        return fill_set(whole, members, take_value(source, reading), source.times_copied)
    if tag == LAZY_DICT:
        whole = with_mark(reading, position, DICT_TYPES[lazy.plain_kind - OF_DICT]())
        reading.cursor.at = lazy.table + SLOT * lazy.slots
        factory = take_value(source, reading)
        if lazy.plain_kind == OF_DEFAULT_DICT:
            whole.default_factory = factory
        for i in range(lazy.count):
            seek(&reading.cursor, load_position(lazy.index + POSITION * i))
            PyErr_CheckSignals()
            key = as_key(source, take_value(source, reading))
            whole[key] = take_value(source, reading)
        return whole
    if lazy.packing != UNPACKED:
        whole = unpack_list(lazy.index, lazy.count, lazy.packing)
    else:
        whole = [] if lazy.plain_kind == OF_TUPLE else with_mark(reading, position, [])
        for i in range(lazy.count):
            seek(&reading.cursor, load_position(lazy.index + POSITION * i))
            PyErr_CheckSignals()
            (<list>whole).append(take_value(source, reading))
    return with_mark(reading, position, tuple(whole) if lazy.plain_kind == OF_TUPLE else whole)
