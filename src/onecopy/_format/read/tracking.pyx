"""Reads records so that their edits are seen: to keep them under exact=True, and else to warn that they are lost."""

cimport cython
from cpython.ref cimport Py_XDECREF, PyObject
from libc.stdint cimport INT64_MAX, uint64_t

from onecopy._format.read.ledger cimport Entry, Ledger, new_entry, review_after_hit, review_earlier, review_some
from onecopy._format.read.pointer_table cimport slot_for
from onecopy._format.read.reader cimport blame_source, read_part
from onecopy._format.read.snapshot cimport MAPPED_COST, Snapshot, add_link, is_immutable
from onecopy._format.read.source cimport begin_read, drop_marks, forget_marks, join_session
from onecopy._format.wire.cpython cimport refcount
from onecopy._format.wire.cursor cimport seek
from onecopy._format.wire.tags cimport AGAIN, CONSTANT, LIVE, MARKED, NODE, is_lazy

import atexit
from weakref import WeakSet

from onecopy import _thresholds
from onecopy._format.read.array_state import is_written_by_holder
from onecopy._hooks import when_active

cdef Py_ssize_t WATCHED_READS = _thresholds.WATCHED_READS
cdef object open_watches = WeakSet()

cdef enum:
    MOST_WATCHED = 64  # records at once
    MOST_VIEWS = 4  # of one record, that are compared with their holder's arrays
    LEAST_GAP = 256  # reads between two watched ones, after the first
    MOST_COST = 64  # by which a large record lengthens the gap
    BYTES_PER_COST = 4096  # a record of this size takes as long to watch as a small one again


cdef object read_tracked(Source source, ReadState* reading):
    if source.ledger is None:
        return read_watched(source, reading)
    return read_at(source, reading.cursor.at - reading.cursor.start)


cdef object read_at(Source source, int64_t position):
    """The one object for the value at this position of an exact store."""
    cdef ReadState reading
    cdef Ledger ledger = source.ledger
    cdef Entry entry
    cdef int tag
    cdef int64_t own_position
    while True:
        patch = ledger.patch
        if (value := ledger.find(position)) is not None:
            review_after_hit()
            return value
        review_some()
        begin_read(&reading, source)
        seek(&reading.cursor, position)
        tag = reading.cursor.at[0]
        try:
            if is_lazy(tag):
                return source.open_lazy(position)
            value = read_part(source, &reading)
            own_position = position if is_own_unit(value, tag) else 0
            if reading.mark_count == 1 and reading.mark_objects[0] == <PyObject*>value and type(value) is not str:
                own_position = reading.mark_positions[0]  # a record that several collections have
                reading.mark_count = 0
                Py_XDECREF(<PyObject*>value)
            if reading.mark_count:
                units = units_of(&reading, own_position, value)
                if ledger.enter([new_entry(at, unit, &reading.links) for at, unit in units], patch):
                    return value
            elif own_position == 0:
                return value
            else:
                entry = new_entry(own_position, value, &reading.links)
                if slot_for(ledger.table, own_position).pointer == NULL and patch is ledger.patch:
                    ledger.enter_one(entry)
                    return value
        except Exception as error:
            blame_source(source, error)
            raise
        finally:
            if reading.mark_count or reading.links.count:
                forget_marks(&reading)


cdef inline bint is_own_unit(value, int tag) except -1:
    """Whether a value that was just read needs an entry for its position. A marked one gets one as a mark."""
    if type(value) is str:
        return refcount(<PyObject*>value) == 1
    if tag in (MARKED, AGAIN, LIVE, CONSTANT, NODE) or is_lazy(tag):
        return False
    if type(value) is dict or not is_immutable(value):
        return True
    if type(value) is int or (type(value) is float and <double>value == <double>value):
        return False  # only NaN tells by `in` whether it is the same object
    return refcount(<PyObject*>value) == 1


cdef list units_of(ReadState* reading, int64_t position, value):
    """Take over a read's marks. Returns the position and object of each that needs a snapshot, outermost first, and
    adds those to the read's links. `value` is one if `position` is not zero."""
    cdef dict made = {} if reading.far_marks == NULL else <dict>reading.far_marks
    cdef int i
    for i in range(reading.mark_count):
        made[reading.mark_positions[i]] = <object>reading.mark_objects[i]
    drop_marks(reading)
    units = [(position, value)] if position else []
    for at in sorted(made):
        unit = made.pop(at)
        # The state that a hook was given may be garbage by now, and must not seem to hold its parts.
        if at != position and refcount(<PyObject*>unit) > 1 and (unit is value or not is_immutable(unit)):
            if type(unit) is not str and unit is not None:
                units.append((at, unit))
        unit = None
    for _, unit in units:
        add_link(&reading.links, unit)
    return units


cdef object read_plain(Source source, int64_t position, session):
    """What unshare() gives for the value at this position of an exact store."""
    cdef ReadState reading
    cdef dict made = session.marks_of(source.nodes)  # a list may have one position several times
    if (value := source.ledger.find(position)) is not None:
        return session.copy(value)
    if (value := made.get(position)) is None:
        begin_read(&reading, source)
        seek(&reading.cursor, position)
        join_session(&reading, source, session)
        value = read(source, &reading)
        if not is_immutable(value):
            made[position] = value
    return value


@cython.final
cdef class EditWatch:
    """The fresh copies that one store is watching for edits: all of its first reads, and a sample of the rest."""

    cdef object __weakref__
    cdef object provenance
    cdef list watched  # (position, snapshots) for each record, oldest first
    cdef Py_ssize_t credit  # the cost of the reads that are still to be watched one after another
    cdef Py_ssize_t gap  # reads to skip after the next one, or 0 if that one is to be watched

    def __cinit__(self, provenance):
        self.provenance, self.watched, self.credit = provenance, [], WATCHED_READS

    def __del__(self):
        self.close()

    cdef int check(self, Py_ssize_t count) except -1:
        """Warn if the latest watched record, or one of the `count` oldest, has been edited."""
        cdef Snapshot snapshot
        due = self.watched[:count]
        del self.watched[:count]
        if self.watched:
            due.insert(0, self.watched.pop())  # first, so that records held for good cannot crowd it out
        for position, snapshots in due:
            is_held = any([snapshot.is_held() for snapshot in snapshots])
            if any([snapshot.is_changed(allows_caches=True) for snapshot in snapshots]):
                self.provenance.warn_of_lost_edit(position)
            elif is_held and len(self.watched) < MOST_WATCHED:
                self.watched.append((position, snapshots))
        return 0

    cdef int close(self) except -1:
        """The last check, for the edits that no watched read has followed."""
        self.check(len(self.watched))
        self.watched.clear()
        return 0


cdef void watch_next(Source source, Py_ssize_t reads) noexcept:
    """Watch the next reads, because the program has come to something else, such as the end of a loop."""
    if source.watch is not None:
        (<EditWatch>source.watch).credit = max((<EditWatch>source.watch).credit, reads)
        source.countdown = 0


cdef int note_gather(Source source) except -1:
    """Do for a batch that is gathered what a read does on the side: look at the records that were read before."""
    if source.ledger is not None:
        return review_earlier()
    if source.watch is not None and (<EditWatch>source.watch).watched:
        (<EditWatch>source.watch).check(MOST_WATCHED)
    return 0


cdef bint is_due_a_read(Source source) except -1:
    """Whether a gather should decode a record too, because only a read warns of a view whose array was written to."""
    if source.ledger is not None or source.provenance is None or not source.provenance.warns:
        return False
    return source.segment is not None and len(source.segment.holder_mappings) > 0


cdef EditWatch watch_of(Source source):
    cdef EditWatch watch = source.watch
    if watch is None:
        watch = source.watch = EditWatch(source.provenance)
        open_watches.add(watch)
    return watch


cdef object watched_default(Source source, int64_t position, factory):
    """The value for a key that is missing from the read-only defaultdict at this position, which will not keep it."""
    cdef Snapshot snapshot
    value = factory()
    if is_immutable(value) or refcount(<PyObject*>value) > 1 or not getattr(source.provenance, "warns", False):
        return value
    cdef EditWatch watch = watch_of(source)
    watch.check(2)
    snapshot = Snapshot.__new__(Snapshot)
    snapshot.take(value, NULL)
    if len(watch.watched) <= MOST_WATCHED:
        watch.watched.append((position, [snapshot]))
        source.countdown = 0
    return value


cdef object read_watched(Source source, ReadState* reading):
    cdef int64_t position = reading.cursor.at - reading.cursor.start
    cdef int tag = reading.cursor.at[0]
    cdef Snapshot snapshot
    if source.provenance is None or not source.provenance.warns or reading.strict:
        source.countdown, source.watch = INT64_MAX, None
        return read(source, reading)
    cdef EditWatch watch = watch_of(source)
    watch.check(2)
    if watch.gap and watch.credit <= 0:
        source.countdown, watch.gap = watch.gap, 0
        return read(source, reading)
    views = []
    reading.views = <PyObject*>views
    try:
        value = read_part(source, reading)
        snapshots = snapshots_of(units_of(reading, position if is_own_unit(value, tag) else 0, value), reading)
    except Exception as error:
        blame_source(source, error)
        raise
    finally:
        reading.views = NULL
        forget_marks(reading)
    cdef Py_ssize_t size = 0
    if views and views[0][0].holder_mappings:
        size += MAPPED_COST
        if any([is_written_by_holder(*view) for view in views[:MOST_VIEWS]]):
            source.provenance.warn_of_stale_view(position)
    for snapshot in snapshots:  # the record's parts refer to each other, which does not hold them
        size += snapshot.cost()
        snapshot.own_references = refcount(<PyObject*>snapshot.root) - (snapshot.root is value)
    if snapshots:
        watch.watched.append((position, snapshots))
    cdef Py_ssize_t cost = 1 + size // BYTES_PER_COST
    watch.credit = max(watch.credit - cost, 0)
    # The gaps are irregular, so that a period in the program's reads cannot hide an edit.
    watch.gap = min(cost, MOST_COST) * (LEAST_GAP + (<uint64_t>position * 0x9E3779B97F4A7C15ULL >> 56))
    return value


cdef list snapshots_of(list units, ReadState* reading):
    cdef Snapshot snapshot
    cdef list snapshots = []
    for _, unit in units:
        snapshot = Snapshot.__new__(Snapshot)
        snapshot.pickled = []
        snapshot.take(unit, &reading.links)
        if snapshot.words.size or snapshot.pickled:
            snapshots.append(snapshot)
    return snapshots


def check_watched(Source source not None):
    if source.watch is not None:
        (<EditWatch>source.watch).check(MOST_WATCHED)


def _close_watches():
    for watch in list(open_watches):
        (<EditWatch>watch).close()


when_active(lambda: atexit.register(_close_watches))  # Patch.EXIT_WARNING
