"""The program's own fork hook, registered before any shared data exists, waits for its parent's lock."""

import os
import time

from onecopy import Locks


def in_child():
    with locks[0]:
        print("child", flush=True)
    os._exit(0)


os.register_at_fork(after_in_child=in_child)
locks = Locks(1)
with locks[0]:
    os.fork()
    time.sleep(0.3)
    print("parent", flush=True)
os.wait()
