"""The records of an exact store that this process holds or has edited.

A record is entered when it is decoded, and later reads of its position give that very object. Each read also reviews
a few earlier entries. One that nothing refers to is dropped if it is unchanged, because no program could tell it from
a fresh copy, and is kept for good if it has changed. A part that several records have in common is an entry of its own.

Threads: the tables change only in steps that run no Python code, and so keep the GIL. A review may run some, but it
has first found that no other code has the record, and `hits` shows whether a read has handed it out since.
"""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF
from libc.stdint cimport uint64_t

from onecopy._format.read.pointer_table cimport PointerSlot, slot_for
from onecopy._format.read.snapshot cimport is_pointer
from onecopy._format.wire.cpython cimport Traverse, Visit, refcount, traverse_slot

import gc
from weakref import getweakrefcount, ref

from onecopy._format.pytypes.attributes import dict_of
from onecopy._hooks import ForkHook, on_fork

cdef enum:
    LONGEST_YOUNG = 4096  # held entries beyond so many are reviewed less often
    YOUNG_PER_OLD = 8
    HITS_PER_REVIEW = 4
    OLD_AT_ONCE = 64  # reviews, for as long as each drops its entry
    LARGEST_SPARE = 1024  # words
    MOST_SPARES = 4
    LEAST_LINKED = 1 << 15  # words in entries that may form cycles, before those are looked for
    OLDEST_GENERATION = 2

# The entries of all ledgers wait here, so that a store that is no longer read lets go of its records too.
cdef Queue young = Queue(NULL, NULL, 0), old = Queue(NULL, NULL, 0)
cdef Queue retired = Queue(NULL, NULL, 0)  # those of ledgers that are garbage, which are never reviewed
cdef Py_ssize_t reviews_due = 0, young_reviews = 0, linked_words_left = LEAST_LINKED
cdef uint64_t hits = 0
cdef bint is_sweeping = False, is_installed = False
cdef list spares = []  # entries that are ready for another record
cdef PointerTable by_address = None  # each entry, by its record's address, from the first `entry_of` on


@cython.final
@cython.no_gc_clear
cdef class Entry(Snapshot):
    """A record that is unchanged as far as is known, and waits in a queue for its review."""


cdef inline void join(Queue* queue, Entry entry) noexcept:
    entry.queue, entry.previous, entry.next = queue, queue.last, NULL
    if queue.last == NULL:
        queue.first = <PyObject*>entry
    else:
        (<Entry>queue.last).next = <PyObject*>entry
    queue.last = <PyObject*>entry
    queue.length += 1


cdef inline void leave(Entry entry) noexcept:
    if entry.previous == NULL:
        entry.queue.first = entry.next
    else:
        (<Entry>entry.previous).next = entry.next
    if entry.next == NULL:
        entry.queue.last = entry.previous
    else:
        (<Entry>entry.next).previous = entry.previous
    entry.queue.length -= 1


cdef inline void detach(Entry entry) noexcept:
    leave(entry)
    entry.ledger = NULL
    if by_address is not None:
        by_address.forget(<int64_t><PyObject*>entry.root, <PyObject*>entry)


@cython.final
@cython.no_gc_clear  # its entries point at it until it is freed; a cycle through it is broken at its source
cdef class Ledger:
    """What one exact store has handed out in this process, by position."""

    def __cinit__(self, source, int64_t next_position):
        self.table, self.opened, self.edited = PointerTable(), PointerTable(), []
        self.weak_source, self.next_position = ref(source), next_position
        install_sweeps()

    def __del__(self):
        """The garbage collector may now take the records apart, so no other store's read may review them."""
        cdef size_t i
        for i in range(0 if self.table is None else self.table.mask + 1):
            if self.table.slots[i].pointer != NULL and type(<object>self.table.slots[i].pointer) is Entry:
                leave(<Entry>self.table.slots[i].pointer)
                join(&retired, <Entry>self.table.slots[i].pointer)

    def __dealloc__(self):
        cdef size_t i
        if self.table is None:
            return
        for i in range(self.table.mask + 1):  # first, because freeing a record may run a read
            if self.table.slots[i].pointer != NULL and type(<object>self.table.slots[i].pointer) is Entry:
                detach(<Entry>self.table.slots[i].pointer)
        for i in range(self.table.mask + 1):
            Py_XDECREF(self.table.slots[i].pointer)

    @property
    def source(self):
        return self.weak_source()

    cdef object find(self, int64_t position):
        """The object that stands at this position, or None if it has to be decoded."""
        global hits
        cdef PyObject* found = slot_for(self.table, position).pointer
        if found == NULL:
            return None if self.patch is None else self.patch.get(position)
        if type(<object>found) is not Entry:
            return <object>found
        hits += 1
        return (<Entry>found).root

    cdef bint enter(self, list entries, patch) except -1:
        """Enter all that one read has made, unless another thread has meanwhile entered or patched any of it."""
        cdef Entry entry
        if patch is not self.patch:
            return False
        for entry in entries:
            if slot_for(self.table, entry.position).pointer != NULL:
                return False
        for entry in entries:
            self.enter_one(entry)
        return True

    cdef int enter_one(self, Entry entry) except -1:
        """Enter a record whose position is free."""
        global linked_words_left, reviews_due
        if entry.is_opaque:
            return self.keep(entry.position, entry.root)
        self.table.add(entry.position, entry)
        Py_INCREF(entry)
        entry.ledger = <PyObject*>self
        join(&young, entry)
        reviews_due += 2
        if entry.has_links:
            linked_words_left -= entry.words.size
        if by_address is not None:
            by_address.add(<int64_t><PyObject*>entry.root, entry)
        return 0

    cdef int remove(self, Entry entry) except -1:
        """Take an entry out. The caller has a reference to it."""
        detach(entry)
        self.table.forget(entry.position, <PyObject*>entry)
        Py_DECREF(entry)
        return 0

    cdef int keep(self, int64_t position, obj) except -1:
        """Keep `obj` at this position for good, in place of whatever was there."""
        cdef PointerSlot* slot = slot_for(self.table, position)
        cdef PyObject* replaced = slot.pointer
        if replaced == NULL:
            self.table.add(position, obj)
        else:
            slot.pointer = <PyObject*>obj
            if type(<object>replaced) is Entry:
                detach(<Entry>replaced)
        Py_INCREF(obj)
        Py_XDECREF(replaced)
        return 0

    def __len__(self):
        return self.table.count

    def records(self):
        """Every object that is held or kept, by position."""
        global hits
        hits += 1
        cdef list flat = self.table.items()
        return {
            position: (<Entry>obj).root if type(obj) is Entry else obj for position, obj in zip(flat[::2], flat[1::2])
        }

    def has_changed_records(self):
        return any([type(obj) is not Entry or (<Entry>obj).is_changed() for obj in self.table.items()[1::2]])

    def enter_held(self, dict records not None):
        """Enter the originals of these records, by position, as if they had just been decoded."""
        for position, obj in records.items():
            self.enter_one(new_entry(position, obj, NULL))

    def keep_all(self, dict records not None):
        for position, obj in records.items():
            self.keep(position, obj)

    def move_to_patch(self, dict patch not None):
        """Make `patch` the ledger's own, with all the records of the table added to it."""
        cdef list flat = self.table.items()
        cdef Py_ssize_t i
        for i in range(0, len(flat), 2):
            patch[flat[i]] = (<Entry>flat[i + 1]).root if type(flat[i + 1]) is Entry else flat[i + 1]
        self.table, outdated, self.patch = PointerTable(), self.patch, patch
        for i in range(1, len(flat), 2):
            if type(flat[i]) is Entry:
                detach(<Entry>flat[i])
            Py_DECREF(flat[i])  # the old table's reference
        del outdated


cdef Entry new_entry(int64_t position, obj, Links* links):
    cdef Entry entry = spares.pop() if spares else Entry.__new__(Entry)
    entry.position = position
    entry.take(obj, links)
    return entry


cdef Entry entry_of(obj):
    """The entry whose record is `obj`, if that can be decoded again from its position. Or None."""
    global by_address
    cdef Entry entry
    cdef PointerTable table
    if by_address is None:
        table = PointerTable()
        for entry in all_entries():
            table.add(<int64_t><PyObject*>entry.root, entry)
        by_address = table
    cdef PyObject* found = slot_for(by_address, <int64_t><PyObject*>obj).pointer
    return None if found == NULL or (<Entry>found).position < 0 else <Entry>found


def entered_ids():
    """The ids of the unchanged records that any ledger has handed out."""
    return {id((<Entry>entry).root) for entry in all_entries()}


def ledger_of(obj):
    """The ledger that has handed out `obj` as an unchanged record, or None."""
    cdef Entry entry = entry_of(obj)
    return None if entry is None else <object>entry.ledger


cdef int untie(record) except -1:
    """Let a dropped dict that is its own `__dict__` be freed now. As garbage it would go on holding its children."""
    if isinstance(record, dict) and dict_of(record) is record and not getweakrefcount(record):
        object.__setattr__(record, "__dict__", {})
    return 0


cdef inline bint review(Entry entry) except -1:
    """Drop or keep the entry if nothing refers to its record, and else send it to the back. Returns whether it left."""
    cdef uint64_t hits_before = hits
    if entry.ledger == NULL:  # the record that was dropped before it may have held the last reference to its store
        return True
    leave(entry)
    if entry.is_held():
        join(&old if entry.queue == &old or young.length > LONGEST_YOUNG else &young, entry)
        return False
    join(&young, entry)
    cdef Ledger ledger = <Ledger>entry.ledger
    cdef bint is_changed = entry.is_changed()
    if entry.ledger == NULL:  # another thread has reviewed it too
        return True
    if is_changed:
        ledger.keep(entry.position, entry.root)
    elif hits == hits_before:
        ledger.remove(entry)
        if entry.own_references > 1:
            untie(entry.root)
    else:
        return False
    cdef bint is_small = entry.words.capacity + entry.raw.capacity // 8 <= LARGEST_SPARE
    if refcount(<PyObject*>entry) == 1 and is_small and len(spares) < MOST_SPARES:
        entry.release()
        spares.append(entry)
    return True


cdef int review_some() except -1:
    """Review two entries for each that the last read made, so that the queue keeps up at a constant cost."""
    global reviews_due, young_reviews
    cdef Py_ssize_t count = min(reviews_due, young.length)
    reviews_due = 0
    for _ in range(count):
        if young.first != NULL:
            entry = <Entry>young.first
            review(entry)
    if old.length:
        young_reviews += count + 1
        if young_reviews >= YOUNG_PER_OLD:
            young_reviews = 0
            for _ in range(OLD_AT_ONCE):
                if old.first == NULL or not review(entry := <Entry>old.first):
                    break
    if linked_words_left < 0:
        sweep()
    return 0


cdef int review_after_hit() except -1:
    """Go on reviewing, slowly, while the reads find all that they ask for."""
    global reviews_due
    reviews_due += hits % HITS_PER_REVIEW == 0
    return review_some() if reviews_due else 0


cdef int review_earlier() except -1:
    """Review a few entries although no read has made any, so that a gather finds few records decoded."""
    global reviews_due
    reviews_due += OLD_AT_ONCE
    return review_some()


cdef list all_entries():
    cdef list entries = []
    cdef PyObject* entry
    cdef int is_young
    for is_young in range(2):
        entry = young.first if is_young else old.first
        while entry != NULL:
            entries.append(<object>entry)
            entry = (<Entry>entry).next
    return entries


cpdef object sweep():
    """Review every entry, and drop those that only each other refer to."""
    global is_sweeping, linked_words_left
    cdef Entry entry
    cdef list entries
    if is_sweeping:
        return
    is_sweeping = True
    try:
        entries = all_entries()
        entries.reverse()
        while entries:
            entry = entries.pop()
            review(entry)
        while drop_cycles():
            pass
        linked_words_left = LEAST_LINKED
        for entry in all_entries():
            linked_words_left += entry.words.size
    finally:
        is_sweeping = False


cdef bint drop_cycles() except -1:
    """Drop the entries that no other code can reach. If some have changed, keep those instead, and return True."""
    cdef Entry entry
    cdef Ledger ledger
    cdef uint64_t hits_before = hits
    cdef list unreached = unreachable(all_entries())
    # These are kept alive while Python code runs. Making a list may have started a collection that freed some.
    cdef list ledgers = [<object>entry.ledger for entry in unreached if entry.ledger != NULL]
    cdef list changed = [entry for entry in unreached if entry.is_changed()]
    if changed or hits == hits_before:
        for entry in changed or unreached:
            if entry.ledger != NULL:
                ledger = <Ledger>entry.ledger
                if changed:
                    ledger.keep(entry.position, entry.root)
                else:
                    ledger.remove(entry)
    del ledgers
    return len(changed) > 0


cdef list unreachable(list entries):
    """The entries whose records only other such entries refer to, if they are unchanged. It runs no Python code."""
    cdef Entry entry, other
    cdef list reached = [], unreached = []
    cdef PointerTable by_root = PointerTable()
    cdef Py_ssize_t i, done = 0
    cdef PyObject* found
    for entry in entries:
        by_root.add(<int64_t><PyObject*>entry.root, entry)
        entry.outside_references = refcount(<PyObject*>entry.root) - entry.own_references
    for entry in entries:
        for i in range(entry.words.size if entry.has_links else 0):
            if (found := linked_entry(by_root, entry, i)) != NULL:
                (<Entry>found).outside_references -= 2  # the record's, and its snapshot's
    for entry in entries:
        entry.outside_references = entry.outside_references > 0 or entry.holds_part()
        if entry.outside_references:
            reached.append(entry)
    while done < len(reached):
        entry = reached[done]
        done += 1
        for i in range(entry.words.size if entry.has_links else 0):
            if (found := linked_entry(by_root, entry, i)) != NULL and not (<Entry>found).outside_references:
                other = <Entry>found
                other.outside_references = 1
                reached.append(other)
    for entry in entries:
        if not entry.outside_references:
            unreached.append(entry)
    return unreached


cdef inline PyObject* linked_entry(PointerTable by_root, Entry entry, Py_ssize_t word) noexcept:
    cdef PyObject* item = entry.words.items[word]
    if not is_pointer(item) or item == <PyObject*>entry.root:
        return NULL
    return slot_for(by_root, <int64_t>item).pointer


def _before_collection(phase, info):
    if phase == "start" and info["generation"] == OLDEST_GENERATION:
        sweep()


def _after_fork():
    global is_sweeping
    is_sweeping = False  # the thread that was sweeping is gone


cdef int install_sweeps() except -1:
    global is_installed
    if not is_installed:
        is_installed = True
        gc.callbacks.append(_before_collection)  # Patch.GC_SWEEP
        on_fork(ForkHook.LEDGER_SWEEP, before=sweep, after_in_child=_after_fork)
    return 0


cdef Traverse traverse_attributes = traverse_slot(Ledger)[0]


cdef int traverse(PyObject* self, Visit visit, void* argument) noexcept:
    """Shows the garbage collector the table's objects too, which Cython does not know to be references."""
    cdef int result
    cdef size_t i
    if <PyObject*>(<Ledger>self).table != NULL and (<Ledger>self).table is not None:
        for i in range((<Ledger>self).table.mask + 1):
            if (<Ledger>self).table.slots[i].pointer != NULL:
                result = visit((<Ledger>self).table.slots[i].pointer, argument)
                if result:
                    return result
    return traverse_attributes(self, visit, argument)


traverse_slot(Ledger)[0] = traverse
traverse_slot(Entry)[0] = traverse_slot(Snapshot)[0]
