"""Everything that onecopy changes in a process, or assumes about another library's internals.

`import onecopy` adds only the fork lock below, and `_legacy`'s stand-ins in `sys.modules`. A process becomes
*active* when it first makes or receives shared data, or imports the loader or the mutable types.

This is the list. To find an entry's code, search for its name, such as `Patch.FORKING_PICKLER`: the functions
at the end take an entry only as that label. Each patch and probe has a test that fails when the other library
changes, and `pytest -m guards` runs those.

Some looks at the stack concern only the user's own frames, and so are not probes: a warning finds the line to
blame, `plain += rows` is told from `+`, a stand-in tells `super()` from `.__class__`, a list tells
`torch.LongTensor` from torch's functions, and share() and once() note their caller, to find the variables
that refer to the data, and to trim the heap after its statement.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from types import FrameType


class Patch(Enum):
    """Changes to other libraries and to the process, each with its moment and its purpose."""

    FORKING_PICKLER = "on activation: multiprocessing's pickler sends shared data as handles"
    EXIT_FINALIZER = "on activation: a child waits at its exit until its last handles have arrived"
    EXIT_WARNING = "on activation: at exit, the fresh copies that are being watched get a last look for edits"
    GC_CALLBACK = "from share() until the first worker starts: a full collection trims the heap"
    GC_SWEEP = "from the first exact store on: a full collection drops the records that nothing refers to"
    JSON_ENCODER = "on activation: json's encoder in C writes a collection as a list or a dict"
    PYTREE_NODES = "from the first store with torch imported: its `tree_map` goes into collections"
    YAML_REPRESENTERS = (
        "from the first store with PyYAML imported: it writes a collection as a list or a dict"
    )
    TORCH_SHARE_MEMORY = "from the first zeros() with torch imported: share_memory_() and is_shared() know it"
    PYG_DATA_PROPERTY = "from the first shared InMemoryDataset: reading `.data` leaves its cache off"
    PANDAS_STR = (
        "from the first pandas object that is met: `.str` reads a shared column in its original dtype"
    )
    SCIPY_LIL_ROUTINES = (
        "from the first shared LIL matrix: SciPy's C routines get real lists of the rows in use"
    )
    RDKIT_NEIGHBOURS = "from the first molecule that is met: an atom's neighbours and bonds keep it alive"
    TORCH_NEW_SHARED = "in a loader's worker: collation takes its memory from slabs, and not from /dev/shm"
    COLLATE_FUNCTIONS = "in a loader's worker: torch's and PyG's collation get memory that is not zeroed"
    LOADER_ITERATOR = (
        "with the loader: an upgraded loader's iterator gets native collation and its own sampler"
    )
    TORCH_FETCHER = "with the loader: a fetcher that has the native collation gathers where it can"
    SAMPLER_ORDERS = "from the first epoch: torch's samplers keep an array while an upgraded loader asks"
    GC_FREEZE = "in a loader's or a refill's worker, unless it is spawned: collections skip what it inherited"
    FORKSERVER_PRELOAD = "before a fork server starts workers: it imports their modules, to share the pages"
    DESCRIPTOR_LIMIT = "when too many descriptors are in transit: the soft `ulimit -n` rises to the hard one"
    TRACER = "while once() builds: a profile hook and an audit hook see what it reads. The latter stays, idle"
    UNAUDITED_CALLS = (
        "while once() builds: `os.stat` and its kin, and NumPy's `seed` and `get_state`, are noted"
    )
    COLLECTIVES = "while once() builds: torch.distributed's ranks and collectives raise"
    THREAD_START = "while once() builds: threads that the build starts are watched too"
    # Under `onecopy run` and enable(), from `_onecopy_startup`.
    IMPORT_HOOK = "from the start: a finder waits for torch, multiprocessing and the modules of `--once`"
    LOADER_START = "with torch: a loader's iterator first shares its data"
    LOADER_CONTEXT = "with torch: a loader's iterator, and no other caller, gets onecopy's context from it"
    ARRAY_LOADS = "with torch: `np.load` and `torch.load` note the function that a large array goes to"
    TORCH_SAVE = "with torch: `torch.save` gets real lists and dicts in place of shared ones"
    LINE_TRACER = "in a rank, after such a load: that function is traced until its first loop"
    PROCESS_START = "with multiprocessing: `Process.start` first shares what the process will read"
    POOL_TASKS = "with multiprocessing: a pool or an executor first shares what its tasks have in common"
    ROUTED_CALLS = "for `--once`: the function, or the class's `__init__`, is wrapped"


class ForkHook(Enum):
    """What happens around a fork, once the process is active."""

    MALLOC_TRIM = "before: the heap is trimmed, so that no child inherits the freed original"
    LEDGER_SWEEP = (
        "before: exact stores drop the records that nothing refers to, so that no child copies them"
    )
    HELD_BATCHES = "before: the batches that the trainer holds become private memory"
    SLAB_MAPPINGS = "before: cached mappings of slabs are dropped"
    COLLATION_SLABS = "before: slabs that collation wrote into stop being reused"
    DESCRIPTOR_SERVER = "before and after, through pthread_atfork: the server pauses, with no file open"
    MUTEXES = "in the child: the parent's named mutexes are closed"
    BYTE_LOCKS = "in the child: the parent's range locks are closed"
    PINS = "before, through pthread_atfork: the locks on a ring's mapped records are marked to be taken again"
    CATALOG = "in the child: it lists the segments that it inherited"
    RECEIPTS = "in the child: the parent's handles in transit are forgotten"
    CALL_WATCH = "in the child: a lock that another thread held is replaced"
    CHANNELS = "in a multiprocessing child: a channel forgets its parent's unsent messages"


class Probe(Enum):
    """Choices that depend on another library's private names, because it offers no argument for them."""

    # These look up the call stack.
    POOL_RESULT = "only the stack tells a pool's result from what its task puts on a queue"
    POOL_GENERATOR = "a pool's task thread also runs the user's generator, which may send handles elsewhere"
    RUNNING_DUMP = "a dump that began before activation has no override, and multiprocessing does not name it"
    RAY_AND_JOBLIB = "their picklers may be set up after share(), and `joblib.dump` must still get values"
    YAML_REDUCTION = "PyYAML asks for a reduction as any pickler does, and would write it out as a call"
    LOADER_QUEUES = "a loader asks its context for queues just as any other caller does"
    RUN_CALLERS = (
        "`onecopy run` has only the stack to find the user's code, and the variables that have the data"
    )
    # These read a name or an attribute.
    POOL_CHUNKS = "the function that runs a chunk shows that one message holds several tasks"
    SENDING_THREAD = "a thread's target shows which pool or queue its handles go to"
    SPAWNED_CHILD = "the interpreter's arguments show that it is a worker, which needs no writer"
    SPAWN_RANK = "mp.spawn sets no variable, so the rank comes from the process's target"
    WORKER_LOOP = "the target's name shows a loader's worker, and the form of its error messages"
    LASTING_WORKERS = "a loader's iterator shows that upgrade() comes too late"
    TORCH_GENERATOR_STATE = "the layout of torch's generator state, to seed it with more than 32 bits"
    TENSOR_USE_COUNT = "whether C++ holds a tensor, whose reference count then has one that no search finds"
    PANDAS_REFERENCES = "whether other tables have a table's memory, so that a write has to copy it"
    FREE_POOLS = "the size of the pools in Python's arenas, whose free ones no call gives back"
    SET_TABLE = "the slots of a set's members, which no call gives or sets, and on which their order depends"
    COPY_STEPS = "`copy` has no public call that copies one object from the reduction of another"
    PANDAS_INDEX_ENGINE = "where an index caches its hash table, so that a shared one can take its place"
    SCIPY_DOK_ENTRIES = "the attribute in which a DOK matrix keeps its entries"
    DATASETS_BATCHES = "the list of record batches through which a table of `datasets` reads its rows"
    SPARSE_REBUILDER = "the one function of torch's pickles that obeys the default device"
    PYG_BATCH_FIELDS = "where a graph keeps its fields, and what a batch needs to take itself apart"
    NOTED_CALLS = "the functions through which a build reads the environment, a generator or a file in C"
    WORKER_INFO = "where torch keeps what `get_worker_info` gives, so that a check can act as a worker"
    PROCESS_TARGET = "where a process keeps its function and arguments, and a pool its start method"
    COLLATE_RULES = "the table of torch's collation, and the modes under which it would act otherwise"
    QUICK_EMPTY = "the call by which compiled code makes a tensor, in less than half the time of `empty`"
    SENT_STORAGES = "torch's cache of the storages that were sent, whose dead entries may hold a batch"
    WORKER_NAMES = "the names that torch gives to loader workers and to a rank's threads, for `watch`"


# Blocks forks between opening a lock's descriptor and registering it, or the child would keep the lock. It is
# installed on import, because a fork that is under way in another thread would miss a later installation.
fork_lock = threading.RLock()
os.register_at_fork(
    before=fork_lock.acquire, after_in_parent=fork_lock.release, after_in_child=fork_lock.release
)

_is_active = False
_waiting: list[Callable[[], object]] = []


def when_active(install: Callable[[], object]) -> None:
    """Call `install` on activation, or now if that is past."""
    _waiting.append(install)
    if _is_active:
        _install_waiting()


def activate() -> None:
    """Install all that waits, in the order in which it was given."""
    global _is_active
    if _waiting or not _is_active:
        _is_active = True
        _install_waiting()


def _install_waiting() -> None:
    with fork_lock:
        while _waiting:
            _waiting[0]()
            del _waiting[0]  # only now, so that another thread waits, and Ctrl-C loses nothing


def on_fork(hook: ForkHook, **functions: Callable[[], object]) -> None:
    """`os.register_at_fork`, from activation on."""
    when_active(partial(os.register_at_fork, **functions))


def patch(entry: Patch, owner: object, name: str, replacement: object) -> None:
    """Replace an attribute of another library."""
    setattr(owner, name, replacement)


def callers(probe: Probe, skipped: int = 0) -> Iterator[FrameType]:
    """The frames above the calling function, innermost first."""
    return _frames_from(sys._getframe(1 + skipped).f_back)


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType | None) -> str:
    """The name of the module whose code a frame runs."""
    return "" if frame is None else str(frame.f_globals.get("__name__"))
