# The tags, flags and offsets of the binary format. docs/format.md describes each tag's fields.

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

cpdef enum:
    OLDEST_VERSION = 1  # never increased: a file of any earlier version must open
    VERSION = 2  # the one that is written
    MAX_DEPTH = 1000  # levels of nesting in one record
    POSITION = 6  # bytes in a position or a count
    TAIL = 8  # zero bytes at the end, so that any field can be loaded as a whole word

cdef enum:
    RECORD_ALIGNMENT = 64  # bytes: of the large arrays in a ring's record

# The first byte of every value.
cdef enum Tag:
    NONE = 1
    FALSE
    TRUE
    INT8
    INT16
    INT32
    INT64
    BIG_INT
    FLOAT
    LATIN1
    UCS2
    UTF8
    BYTES
    CONSTANT
    PICKLED
    LIST
    PACKED_LIST
    TUPLE
    NAMED_TUPLE
    SET
    FROZENSET
    DICT
    SHAPED_DICT
    SHAPE
    ARRAY
    SCALAR
    REDUCED
    LIVE
    MARKED
    AGAIN
    LAZY_LIST
    LAZY_DICT
    LAZY_OBJECTS
    NODE
    KNOWN
    LAZY_SET
    PLACED_SET
    SUBCLASS
    SHORT_ASCII = 0x80  # plus the length, up to 127

# How the numbers of a packed list are stored. The low four bits are the width in bytes.
cdef enum Packing:
    UNPACKED = 0
    AS_I8 = 0x01
    AS_I16 = 0x02
    AS_I32 = 0x04
    AS_I64 = 0x08
    AS_U8 = 0x11
    AS_U16 = 0x12
    AS_F32 = 0x24
    AS_F64 = 0x28
    # Floats that are exactly a whole number (unsigned in 2 bytes, signed in 4) over a power of ten.
    # The exponent is added to the high four bits.
    AS_DECIMAL = 0x30

cdef enum:
    WIDTH_MASK = 0x0F  # of a packing

# The type that a lazy collection had, and has again after unshare().
cdef enum PlainKind:
    OF_LIST
    OF_TUPLE
    OF_DICT
    OF_ORDERED_DICT
    OF_DEFAULT_DICT
    OF_COUNTER
    OF_SET
    OF_FROZENSET

# The flags of a REDUCED value.
cpdef enum:
    BY_NEW = 1
    HAS_ITEMS = 2
    HAS_PAIRS = 4
    STATE_IS_ATTRIBUTES = 8
    STATE_FOR_SETSTATE = 16
    STATE_FOR_SETTER = 32

cdef enum ArrayFlag:
    READ_ONLY = 1
    C_ORDER = 2
    INLINE = 4
    GATHERED = 8
    OVERLAPS = 16
    ELSEWHERE = 32

# Offsets in an ARRAY value, from the tag.
cdef enum:
    ARRAY_FLAGS = 1
    ARRAY_POSITION = 2

# Offsets in a store's header.
cpdef enum:
    FILE_VERSION = 8
    FILE_SIZE = 12
    FILE_CONSTANTS = 18
    FILE_CONSTANT_COUNT = 24
    FILE_NODES = 30
    FILE_NODE_COUNT = 36
    FILE_ROOT_COUNT = 42
    FILE_BODY_CHECKSUM = 48  # only a saved file has the two checksums
    FILE_HEADER_CHECKSUM = 60
    FILE_HEADER = 64

# Offsets in the header of LAZY_LIST, LAZY_DICT and LAZY_SET, from the tag.
cdef enum:
    LAZY_END = 1
    LAZY_PLAIN_KIND = 7
    LAZY_PACKING = 8
    LAZY_COUNT = 9
    LAZY_INDEX = 15
    LAZY_TABLE = 21
    LAZY_SLOTS = 27
    LAZY_HEADER = 33

cdef extern from *:
    """
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
    #error "onecopy needs a 64-bit little-endian machine"
    #endif
    #define ONECOPY_MAGIC "onecopy"
    #define ONECOPY_POSITION_MASK 0xFFFFFFFFFFFFULL
    #define onecopy_high_product(a, b) ((uint64_t)(((unsigned __int128)(a) * (b)) >> 64))
    /* GCC drops a call of a function that only prefetches, unless that has some other effect. */
    #define onecopy_prefetch(address) do { __builtin_prefetch(address); __asm__ volatile(""); } while (0)
    """
    const char* MAGIC "ONECOPY_MAGIC"
    const uint64_t POSITION_MASK "ONECOPY_POSITION_MASK"
    uint64_t high_product "onecopy_high_product"(uint64_t a, uint64_t b) nogil
    void prefetch "onecopy_prefetch"(const void* address) nogil


cdef inline bint is_lazy(int tag) noexcept nogil:
    return LAZY_LIST <= tag <= LAZY_OBJECTS or tag == LAZY_SET


cdef inline uint64_t load_word(const uint8_t* at) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, at, 8)
    return word


cdef inline int64_t load_position(const uint8_t* at) noexcept nogil:
    return <int64_t>(load_word(at) & POSITION_MASK)


cdef inline void store_position(uint8_t* at, int64_t position) noexcept nogil:
    memcpy(at, &position, POSITION)
