"""_hooks.py lists every patch, fork hook and probe, and none of them touches an unrelated program."""

import re
from pathlib import Path

import pytest

from helpers.paths import ROOT, TESTS
from helpers.processes import run_python
from onecopy._hooks import ForkHook, Patch, Probe

SCRIPTS = Path(__file__).with_name("scripts")
SOURCE = {
    str(path.relative_to(ROOT / "src")).removeprefix("onecopy/"): path.read_text()
    for pattern in ("*.py", "*.pyx")
    for path in (ROOT / "src").rglob(pattern)
    if path.name != "_hooks.py"
}


def names_of(*kinds):
    return {str(entry) for kind in kinds for entry in kind}


def files_with(pattern):
    return {name for name, text in SOURCE.items() if re.search(pattern, text)}


def test_the_source_names_each_entry_and_no_other():
    named = re.findall(r"\b(?:Patch|ForkHook|Probe)\.[A-Z_]+", "".join(SOURCE.values()))
    assert set(named) == names_of(Patch, ForkHook, Probe)


def test_each_patch_and_probe_has_a_test():
    tests = "".join(path.read_text() for path in TESTS.rglob("test_*.py"))
    assert set(re.findall(r'mark\.guards\("([\w.]+)"\)', tests)) == names_of(Patch, Probe)


def test_no_fork_hook_or_walk_of_the_stack_bypasses_the_list():
    assert not files_with(r"register_at_fork|inspect\.stack|currentframe")
    # These want only the frame of the user's own call.
    assert files_with(r"_getframe") == {
        "_share/api.py",
        "_once/api.py",
        "_files/api.py",
        "_util/messages.py",
        "_format/lazy/shared_list.pyx",
        "_format/lazy/shared_set.pyx",
        "_format/lazy/forwarders.py",
        "_format/lazy/subclass_types.py",
        "_format/lazy/torch_dispatch.py",
        "_share/plan/outside.py",
        "_run/routed_calls.py",
        "_run/sharing.py",
        "_onecopy_startup/patches.py",
    }
    assert files_with(r"register_after_fork|pthread_atfork") <= files_with(r"(Patch|ForkHook)\.")


def test_importing_changes_nothing_and_sharing_does():
    on_import, on_share = run_python(SCRIPTS / "side_effects.py").splitlines()
    assert on_import == "['fork hooks: _hooks']"
    assert "ForkingPickler" in on_share
    assert "finalizers" in on_share
    assert "_shm.receipts" in on_share


@pytest.mark.parametrize("first", ["segment", "by_value", "memmap"])
def test_whatever_shared_data_comes_first_activates_the_transport(tmp_path, first):
    assert run_python(SCRIPTS / "first_contact.py", first, tmp_path) == "ok\n"


@pytest.mark.guards("Probe.RUNNING_DUMP")
@pytest.mark.parametrize("way", ["process", "pool"])
def test_a_first_share_inside_getstate_reaches_the_worker_as_a_handle(way):
    assert run_python(SCRIPTS / "shares_while_pickled.py", way) == "SharedList [0, 1, 2]\n[1]\n"


def test_locks_exclude_a_fork_hook_that_is_older_than_they_are():
    assert run_python(SCRIPTS / "locks_in_a_fork_hook.py") == "parent\nchild\n"
