"""Encodes a tape. It makes the same things lazy as the writer would of the parsed objects: see `Weigher`."""

from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memset

from onecopy._files.readers.json.tape cimport KEY
from onecopy._format.encode.block cimport (
    Recent, check_text, packing_of, put_byte, put_float, put_head, put_int, put_key, put_packed, put_text, recent_shape,
)
from onecopy._format.encode.buffer cimport append_number, out_of_memory, room
from onecopy._format.encode.constant_pool cimport Constant, constant_for
from onecopy._format.encode.digits cimport put_big_int
from onecopy._format.encode.key_index cimport index_keys
from onecopy._format.encode.lazy_header cimport store_lazy_header
from onecopy._format.encode.utf8 cimport count_chars
from onecopy._format.wire.key_hash cimport bytes_hash
from onecopy._format.wire.key_table cimport SLOT, first_slot, slots_for
from onecopy._format.wire.stack_guard cimport stack_is_low
from onecopy._format.wire.tags cimport (
    BIG_INT, DICT, FLOAT, INT64, LAZY_END, LAZY_HEADER, LAZY_INDEX, LAZY_TABLE, LIST, NONE, PACKED_LIST, POSITION,
    SHAPE, SHAPED_DICT, UNPACKED, UTF8, load_word, store_position,
)
from onecopy._format.write.state.constant_table cimport LONGEST_SHAPE_KEY, WIDEST_SHAPE

from onecopy import _thresholds
from onecopy.errors import TooDeepError

cdef int64_t FEW = _thresholds.FEW, MANY = _thresholds.MANY, HEAVIEST_TEXT = _thresholds.HEAVIEST_TEXT
cdef int64_t LARGE_WEIGHT = _thresholds.LARGE_WEIGHT, GIANT_WEIGHT = _thresholds.GIANT_WEIGHT

cdef enum:
    VALUE_WEIGHT = 8


cdef inline bint is_container(const Token* token) noexcept nogil:
    return token.kind == LIST or token.kind == DICT


cdef inline const Token* after(const Token* token) noexcept nogil:
    return token + (token.payload.length if is_container(token) else 1)


cdef int64_t weight_of(const Token* first, const Token* end) noexcept nogil:
    """The weight of these tokens, which need not be a whole value."""
    cdef int64_t weight = 0, length
    cdef uint32_t bits
    while first < end:
        weight += 0 if first.kind == KEY else VALUE_WEIGHT
        if first.kind == KEY or first.kind == UTF8:
            length = count_chars(first.payload.text, first.payload.text + first.size, True, &bits)
            weight += min(max(length, 0), HEAVIEST_TEXT)
        first += 1
    return weight


cdef void add_to_survey(Survey* survey, const Token* item, const Token* end, bint is_keyed) noexcept nogil:
    survey.count, survey.weight = survey.count + 1, survey.weight + weight_of(item, end)
    if is_container(item) and item.size >= MANY:
        survey.has_column |= is_keyed or (item.kind == LIST and item[1].kind not in (INT64, BIG_INT, FLOAT))


cdef bint has_lazy_items(const Survey* survey, bint is_keyed) noexcept nogil:
    cdef bint is_columnar = survey.has_column and survey.count <= (4 * FEW if is_keyed else FEW)
    return is_columnar or survey.weight > survey.count * LARGE_WEIGHT


cdef int put_item(Encoder* encoder, const Token* item, bint is_lazy, int64_t text_size, int depth) except -1 nogil:
    """Write an item of a lazy collection, whose text has at most `text_size` bytes. A giant one is always lazy."""
    if not is_container(item):
        return put_scalar(encoder, item)
    if not is_lazy and VALUE_WEIGHT * item.payload.length + text_size > GIANT_WEIGHT:
        is_lazy = weight_of(item, after(item)) > GIANT_WEIGHT
    return put_lazy(encoder, item, text_size, depth) if is_lazy else put_container(encoder, item, depth)


cdef inline int put_scalar(Encoder* encoder, const Token* token) except -1 nogil:
    if token.kind == UTF8:
        return put_text(encoder, token.payload.text, token.size)
    if token.kind == INT64:
        return put_int(encoder, token.payload.whole)
    if token.kind == FLOAT:
        return put_float(encoder, token.payload.real)
    if token.kind == BIG_INT:
        return put_big_int(encoder, token.payload.text, token.payload.text + token.size, token.payload.text[0] == c"-")
    return put_byte(encoder, token.kind)


cdef inline int put_value(Encoder* encoder, const Token* token, int depth) except -1 nogil:
    return put_container(encoder, token, depth) if is_container(token) else put_scalar(encoder, token)


cdef int refuse_stack() except -1 nogil:
    with gil:
        raise TooDeepError("A record is nested too deep for this thread's stack. Raise threading.stack_size().")


cdef int packing_for(const Token* container) noexcept nogil:
    cdef int64_t i
    if container.kind != LIST or container.size == 0 or (container[1].kind != INT64 and container[1].kind != FLOAT):
        return UNPACKED
    for i in range(2, container.size + 1):
        if container[i].kind != container[1].kind:
            return UNPACKED
    return packing_of(<const uint8_t*>&container[1].payload, sizeof(Token), container.size, container[1].kind == FLOAT)


cdef inline int put_numbers(Encoder* encoder, const Token* container, int packing) except -1 nogil:
    return put_packed(encoder, <const uint8_t*>&container[1].payload, sizeof(Token), container.size, packing)


cdef int put_container(Encoder* encoder, const Token* container, int depth) except -1 nogil:
    cdef const Token* member = container + 1
    cdef int packing = packing_for(container)
    cdef int64_t i
    if stack_is_low(depth):
        refuse_stack()
    if container.kind == DICT:
        return put_dict(encoder, container, depth)
    put_head(encoder, LIST if packing == UNPACKED else PACKED_LIST, container.size)
    if packing != UNPACKED:
        put_byte(encoder, packing)
        return put_numbers(encoder, container, packing)
    for i in range(container.size):
        put_value(encoder, member, depth + 1)
        member = after(member)
    return 0


cdef Recent* draft_shape(Encoder* encoder, const Token* container) except? NULL nogil:
    """Write the dict's keys as a SHAPE, and look that up. NULL if it can have none."""
    cdef const Token* key = container + 1
    cdef int64_t i, start = encoder.out.size
    if container.size == 0 or container.size > WIDEST_SHAPE:
        return NULL
    put_head(encoder, SHAPE, container.size)
    for i in range(container.size):
        if key.size > LONGEST_SHAPE_KEY:
            return NULL
        put_key(encoder, key.payload.text, key.size)
        key = after(key + 1)
    return recent_shape(encoder, start)


cdef int put_dict(Encoder* encoder, const Token* container, int depth) except -1 nogil:
    cdef const Token* key = container + 1
    cdef int64_t i, start = encoder.out.size
    cdef Recent* recent = draft_shape(encoder, container)
    if recent == NULL or recent.constant == NULL:
        return put_new_dict(encoder, container, recent, start, depth)
    encoder.out.size = start
    put_head(encoder, SHAPED_DICT, recent.constant.number)
    for i in range(container.size):
        put_value(encoder, key + 1, depth + 1)
        key = after(key + 1)
    return 0


cdef int put_new_dict(
    Encoder* encoder, const Token* container, Recent* recent, int64_t start, int depth
) except -1 nogil:
    """Write a dict whose keys have no constant, and give them one at their second sight."""
    cdef const Token** keys = <const Token**>calloc(container.size + slots_for(container.size), 8)
    cdef const Constant* shape = NULL
    cdef int64_t i, count
    if keys == NULL:
        out_of_memory()
    try:
        count = list_keys(container, keys, <int64_t*>keys + container.size)
        if recent != NULL and recent.repeats == 1 and count == container.size:
            shape = recent.constant = constant_for(
                encoder.pool, encoder.out.data + start, encoder.out.size - start, &encoder.pool.keys_left, count
            )
        if count < container.size:
            check_texts(container)
        encoder.out.size = start
        put_head(encoder, DICT if shape == NULL else SHAPED_DICT, count if shape == NULL else shape.number)
        for i in range(count):
            if shape == NULL:
                put_text(encoder, keys[i].payload.text, keys[i].size)
            put_value(encoder, keys[i] + 1, depth + 1)
    finally:
        free(keys)
    return 0


cdef int check_texts(const Token* container) except -1 nogil:
    """Raise for a string that is not UTF-8, even if a repeated key drops it."""
    cdef int64_t i
    for i in range(container.payload.length):
        if container[i].kind == KEY or container[i].kind == UTF8:
            check_text(container[i].payload.text, container[i].size, True)
    return 0


cdef int64_t list_keys(const Token* container, const Token** keys, int64_t* table) noexcept nogil:
    """List the different keys, and count them. A repeated one has its first place, and the token of its last value."""
    cdef const Token* key = container + 1
    cdef const Token* other
    cdef int64_t i, slot, count = 0, slots = slots_for(container.size)
    for i in range(container.size):
        slot = first_slot(bytes_hash(key.payload.text, key.size), slots)
        while table[slot]:
            other = keys[table[slot] - 1]
            if other.size == key.size and memcmp(other.payload.text, key.payload.text, key.size) == 0:
                break
            slot = slot + 1 if slot + 1 < slots else 0
        if table[slot] == 0:
            table[slot] = count = count + 1
        keys[table[slot] - 1] = key
        key = after(key + 1)
    return count


cdef int put_lazy(Encoder* encoder, const Token* container, int64_t text_size, int depth) except -1 nogil:
    cdef bint is_keyed = container.kind == DICT
    cdef int packing = packing_for(container)
    cdef int64_t i, count = container.size, slots = slots_for(count) if is_keyed else 0
    cdef int64_t start = encoder.out.size, index = start + LAZY_HEADER
    cdef int64_t table = index + (POSITION * count if packing == UNPACKED else 0)
    if stack_is_low(depth):
        refuse_stack()
    memset(room(&encoder.out, table + SLOT * slots - start), 0, table + SLOT * slots - start)
    encoder.out.size = table + SLOT * slots
    if packing != UNPACKED:
        put_numbers(encoder, container, packing)
    else:
        if is_keyed:
            put_byte(encoder, NONE)  # its default_factory
        put_members(encoder, container, index, text_size, depth)
        if is_keyed:
            count = index_keys(encoder.out.data, 0, encoder.out.data + index, count, slots, &encoder.scratch)
        for i in range(count):
            append_number(&encoder.links, index + POSITION * i)
        for i in range(slots):
            if load_word(encoder.out.data + table + SLOT * i):
                append_number(&encoder.links, table + SLOT * i)
    store_lazy_header(encoder.out.data + start, packing, count, index, table, slots, encoder.out.size)
    append_number(&encoder.links, start + LAZY_END)
    append_number(&encoder.links, start + LAZY_INDEX)
    return append_number(&encoder.links, start + LAZY_TABLE)


cdef int put_members(Encoder* encoder, const Token* container, int64_t index, int64_t size, int depth) except -1 nogil:
    """Write a lazy collection's entries, and fill in its index."""
    cdef bint is_keyed = container.kind == DICT, are_lazy
    cdef const Token* member = container + 1
    cdef Survey survey = Survey(0, 0, False)
    cdef int64_t i
    for i in range(container.size):
        add_to_survey(&survey, member + is_keyed, after(member + is_keyed), is_keyed)
        member = after(member + is_keyed)
    member, are_lazy = container + 1, has_lazy_items(&survey, is_keyed)
    for i in range(container.size):
        store_position(encoder.out.data + index + POSITION * i, encoder.out.size)
        if is_keyed:
            put_key(encoder, member.payload.text, member.size)
        put_item(encoder, member + is_keyed, are_lazy, size, depth + 1)
        member = after(member + is_keyed)
    return 0
