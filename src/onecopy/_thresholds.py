"""Every size at which onecopy treats data in another way. Buffer sizes and limits stay beside their code.

Cython modules copy these to C variables when they are imported. A *weight* is `Weigher`'s estimate of a
value: 8 bytes for each part, plus its text. Its arrays count for what moves, but hardly for what is lazy.
Other sizes are in bytes.
"""

_KIB, _MIB = 1 << 10, 1 << 20

# What share() moves, and what is lazy inside it. docs/sharing.md has the main ones.
FEW = 32  # up to this many items are judged one by one, as attributes are
SEVERAL = 8  # under exact=True: the references of a common object, and the members of a set, that are more
MANY = 1024  # a list or dict of so many items moves, however light they are
WORTH_MOVING = 64 * _KIB  # the weight of a container, or the size of an array, that moves
WORTH_MOVING_TOGETHER = 1 * _MIB  # the same attribute of many small datasets, added up
TINY_DATASET = 8 * _KIB  # under exact=True, so light a dataset among MANY is a record, long lists and all
HELD_OUTSIDE = 256  # under exact=True, the outside containers of so many records move with them
LARGE_WEIGHT = 64 * _KIB  # items that weigh more on average are lazy collections in turn
GIANT_WEIGHT = 4 * _MIB  # an item that weighs more is lazy, whatever the others weigh
HEAVIEST_TEXT = 16 * _KIB  # the most that one string weighs, because it cannot be read in part

# What is lazy under exact=True, beside what weighs over LARGE_WEIGHT.
WIDE = 64  # a dict of more keys may be a table, and a container of more items a tree's branch
FEW_CHILDREN = 3  # a node's list of up to so many nodes stays real
LIGHT_PART = 2 * _KIB  # a part that stays real, however heavy its record is
LIGHT_COMMON = 256  # a common object that is as quick to decode as to find
REAL_COMMON = 128 * _KIB  # the total weight of the other common objects that stay real
KEPT_COMMON = 8 * _MIB  # the common objects that a process keeps decoded, beyond the latest SEVERAL

# What is slow to read with fresh copies, and gets a warning.
SLOW_COMMON = 8 * _KIB  # the weight of a common object
SLOW_SET = 256  # the members of a set

# Merging. docs/ranks.md states these.
MERGED = 256 * _KIB  # the size from which a part has a segment of its own, and merges
MOST_PARTS = 32  # with segments of their own, in one call of share()

# How arrays are stored.
ALIGNED_ARRAY = 256  # a smaller array in a record is always read as a copy, so it is stored unaligned
PAGE_ALIGNED_ARRAY = (
    64 * _KIB
)  # starts on a page of its own, so that a write to a neighbour copies none of it
SPARSE_RATIO = 4  # a view whose span is this many times its elements is copied without the gaps
GAPS_KEPT_IN_STORE = 1 * _MIB  # the gaps that one store may keep, so that small views keep their strides
GAPS_KEPT_IN_COPY = 4 * _KIB  # the same, for each private copy

# How arrays are read.
MAPPED_ARRAY = 64 * _KIB  # an array in a record is mapped from this size, and copied below it
MAPPED_RECORD = 256 * _KIB  # a ring's record is mapped from this size, and copied below it
TRIMMED_MAPPING = 4 * _MIB  # from this size, a mapping keeps only the pages that its arrays lie on

# What crosses to another process by value, because a handle costs a descriptor or a mapping.
SMALL_RESULT = 16 * _MIB  # what a pool's task shared and returns
FEW_MAPPINGS = 64  # a receiver that holds this many gets copies of small arrays,
COPIED_PER_MESSAGE = 4 * _MIB  # up to this much of each mapping in one message

# Batches.
OWN_SLAB = 2 * _MIB  # an array of this size has a slab to itself, which the trainer maps and does not copy
MOST_OWN_SLABS = 8  # in one batch
TINY_ARRAY = 1000  # an ndarray of up to this size owns its memory, as after NumPy's own unpickling

# Files.
STREAMED_TENSOR = 1 * _MIB  # is copied from its file in parts
STREAMED_TEXT = 4 * _MIB  # a longer JSON value, or line of text, is written a part at a time
ALWAYS_VERIFIED = 4 * _MIB  # load() checks a saved file's checksum up to this size, which takes about 2 ms

# Growth that needs no look at the free memory. The interpreter itself allocates more without asking.
UNCHECKED_GROWTH = 1 * _MIB
UNCHECKED_REFILL = 256 * _KIB  # less, because many workers each have such a file

# What `onecopy run` moves. docs/run.md states these. The hook, which cannot import this, has its own.
WORTH_CHECKING = 2 * _MIB  # all that would move for one loader or pool
COPIED_ONE_IN = 8  # under fork alone, a part stays unless reading it copies one of so many of its pages
SENT_WINDOW = 16 * _KIB  # of the windows that a pool maps over: a smaller one is quicker to copy than to map
EXPANSION = 4  # a view that pickles to so many times its memory, as windows do

# What is worth telling the user.
NOTABLE = 1 * _MIB  # data that share() left private, or that audit() finds multiplied

# The first reads of fresh copies that are all watched for edits. Large records count for more.
WATCHED_READS = 1024

# What `onecopy watch` takes for a fault. docs/doctor.md states these.
LEAST_COPIED = 72 * _MIB  # by each worker; one garbage collection copies some 50 MiB of torch's own objects
LEAST_REPEATED = 160 * _MIB  # in each rank or spawned worker
LEAST_SPIKE = 128 * _MIB  # the job's rise while a pool is alive
LEAST_GROWTH = 48 * _MIB  # the job's steady rise after its start
SMALL_SHM = 512 * _MIB  # a /dev/shm of up to this size is suspected when a loader's job fails
