"""Threads beside a fork, a user who is not root, and nowhere to write."""

import json
import os
import sys

import pytest
from support import records, run_script

EVERYTHING = """
    import multiprocessing, os, sys
    import numpy as np
    import onecopy
    from support import HAS_TORCH, records

    def generate(rng):
        return [rng.random(3)]

    def attach(rows, counts, path):
        counts += onecopy.once(records, 3000)[-1] == rows[-1] == onecopy.load(path)[-1]

    if __name__ == "__main__":
        path = os.path.join(os.path.dirname(__file__), "rows.jsonl")
        rows, loaded, counts = onecopy.once(records, 3000), onecopy.load(path), onecopy.zeros((), int)
        context = multiprocessing.get_context("spawn")
        child = context.Process(target=attach, args=(rows, counts, path))
        child.start(), child.join()
        with context.Pool(1) as pool:
            assert pool.apply(len, (rows,)) == 3000
        ring, cache = onecopy.Ring(5), onecopy.Cache(1 << 20, name="surroundings")
        ring.refill(generate, 8, workers=1)
        cache[1] = ring[0]
        sys.modules["dill"] = None  # torch imports it if it is there, and it needs a temp folder
        numbers = onecopy.share(np.arange(10))
        loader = onecopy.DataLoader(numbers, 5, num_workers=1) if HAS_TORCH else np.split(numbers, 2)
        batches = [batch.sum().item() for batch in loader]
        print(os.geteuid(), counts, len(ring), len(cache), batches, onecopy.usage().total > 0)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records(3000))))
    return tmp_path


def test_as_a_user_without_privileges(folder, in_namespace):
    in_namespace("true")
    launcher = "unshare", "--map-user=1000", "--map-group=1000", sys.executable
    assert run_script(folder, EVERYTHING, launcher=launcher) == "1000 1 5 1 [10, 35] True\n"


@pytest.mark.memfd
def test_with_nowhere_to_write(folder, in_namespace):
    places = "/tmp", "/var/tmp", os.path.expanduser("~"), os.getcwd()
    locks = " && ".join(
        f"mount --rbind {place} {place} && mount -o remount,bind,ro {place}" for place in places
    )
    launcher = in_namespace(f"{locks} && cd {folder} && unset TMPDIR && ! touch probe 2>&-")
    assert run_script(folder, EVERYTHING, launcher=launcher) == "0 1 5 1 [10, 35] True\n"


def test_forks_while_threads_read_and_attach(tmp_path):
    script = """
        import faulthandler, os, sys, threading, warnings
        import numpy as np
        import onecopy
        from kinds_of_node import Plain, tree
        from support import records, sent

        warnings.simplefilter("ignore", DeprecationWarning)
        onecopy.save(records(50), path := sys.argv[1] + "/rows.onecopy")
        rows, array, root = map(onecopy.share, (records(3000), np.arange(1 << 16), tree(Plain, 4)))
        ring, cache, locks = onecopy.Ring(50), onecopy.Cache(1 << 22), onecopy.Locks(4)

        def read():
            assert rows[-1]["id"] == 2999 and root.children[0].parent is root

        def attach():
            assert sent(rows[5:])[1][0]["id"] == 5 and sent(array[9:])[1][0] == 9

        def build():
            assert onecopy.once(records, 1500)[7] == onecopy.load(path)[7] == onecopy.share(records(9))[7]
            assert onecopy.share(np.arange(1 << 16)[1:])[0] == 1

        def write():
            with locks[1]:
                ring.append([1, 2])
                cache["key"] = ring.snapshot()[-1]
            assert cache["key"] == [1, 2]

        def repeat(work):
            while not stop.is_set():
                work()

        works, stop = [read, attach, build, write], threading.Event()
        [work() for work in works]
        sys.setswitchinterval(1e-4)
        threading.excepthook = lambda error: (sys.__excepthook__(*error[:3]), os._exit(1))
        threads = [threading.Thread(target=repeat, args=(work,), daemon=True) for work in works]
        [thread.start() for thread in threads]
        for _ in range(int(sys.argv[2])):
            if (child := os.fork()) == 0:
                faulthandler.dump_traceback_later(60, exit=True)
                [work() for work in works]
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
        [thread.join() for thread in threads]
        print("done")
    """
    assert run_script(tmp_path, script, tmp_path, os.environ.get("ROUNDS", 60)) == "done\n"


def test_a_signal_gets_through_to_each_long_loop(tmp_path):
    """Its handler must run inside the call, and not only once the call has returned."""
    script = """
        import signal, traceback
        import onecopy
        from kinds_of_node import chain
        from support import records

        plain = records(50) * 20_000
        rows, table = onecopy.share(plain), onecopy.share(dict(enumerate(plain)))
        nodes = onecopy.share(chain(100_000))
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        calls = "onecopy.share(plain); onecopy.unshare(rows); onecopy.unshare(rows[1:]); 0 in rows; "
        calls += "rows.count(0); list(rows); onecopy.unshare(table); table.copy(); onecopy.unshare(nodes)"
        for call in calls.split("; "):
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.03)
                eval(f"lambda: {call}")()
            except KeyboardInterrupt as error:
                files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
                print(any(name.endswith(".pyx") for name in files) or call)
    """
    assert run_script(tmp_path, script).split() == ["True"] * 9


def test_ctrl_c_never_leaves_a_lock_held(tmp_path):
    script = """
        import signal, threading
        import onecopy

        ring, cache, locks = onecopy.Ring(9), onecopy.Cache(1 << 20), onecopy.Locks(1)

        def work():
            ring.append(1)
            cache[1] = 1
            with locks[0]:
                pass

        work()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for number in range(600):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + number * 1e-6)
                while True:
                    work()
            except KeyboardInterrupt:
                other = threading.Thread(target=work, daemon=True)
                other.start(), other.join(30)
                assert not other.is_alive()
        print(len(ring))
    """
    assert run_script(tmp_path, script) == "9\n"


def test_ctrl_c_while_a_refill_sends_its_job(tmp_path):
    script = """
        import os, signal
        from contextlib import suppress
        import onecopy

        def generate(rng, text):
            return [(os.getpid(), len(text))]

        if __name__ == "__main__":
            ring = onecopy.Ring(9)
            ring.refill(generate, 1, args=("",), workers=1)
            os.kill(worker := ring[0][0], signal.SIGSTOP)  # so that the next job is half sent
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.alarm(1)
            with suppress(KeyboardInterrupt):
                ring.refill(generate, 1, args=("x" * (4 << 20),), workers=1)
            with suppress(ProcessLookupError):
                os.kill(worker, signal.SIGCONT)
            ring.refill(generate, 1, args=("abc",), workers=1)
            print([length for _, length in ring])
    """
    assert run_script(tmp_path, script) == "[0, 3]\n"


def test_ctrl_c_never_leaves_a_turn_taken(tmp_path):
    script = """
        import faulthandler, random, signal, sys
        from contextlib import suppress
        from onecopy._sources.rendezvous import obtain

        def work():
            return obtain(sys.argv[1], "work", lambda topic: 7, None)

        work()
        faulthandler.dump_traceback_later(int(sys.argv[2]), exit=True)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook, chance = lambda _: None, random.Random(0)
        rendezvous = sys.modules[obtain.__module__]
        rendezvous.find = rendezvous.notices.read = lambda topic: {}  # or most signals would land in a search
        for _ in range(3000):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 1e-4))
                work()
                signal.setitimer(signal.ITIMER_REAL, 0)
            assert work() == 7
        print("done")
    """
    assert run_script(tmp_path, script, os.urandom(8).hex(), 120) == "done\n"
