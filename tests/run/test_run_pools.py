"""Pools and processes under `onecopy run`. `compare` proves that each result is that of the plain job."""

import re
from pathlib import Path

import pytest

from helpers.unchanged_jobs import compare

CASES = Path(__file__).with_name("scripts") / "pool_cases.py"


def unmoved(seen):
    return [name for name, each in seen.items() if not each.notes["moved"]]


@pytest.mark.guards("Patch.PROCESS_START")
@pytest.mark.guards("Probe.PROCESS_TARGET")
def test_what_a_new_process_reads_is_shared():
    seen = compare(
        CASES,
        *("global_of_a_later_task", "global_in_an_executor", "global_of_a_method", "closure"),
        *("arguments_of_a_spawned_process", "process_subclass", "initializer", "heap_of_its_own"),
    )
    assert unmoved(seen) == []
    assert not seen["global_of_a_later_task"].notes["unread"]
    assert "Moved TABLE" in seen["global_of_a_later_task"].line


@pytest.mark.guards("Patch.POOL_TASKS")
def test_what_tasks_have_in_common_is_shared():
    seen = compare(
        CASES,
        "bound_by_a_partial",
        "common_to_the_items",
        "edited_between_tasks",
        "submitted",
        "windows",
        "list_of_slices",
    )
    assert unmoved(seen) == []
    assert re.search(r"Moved windows.* \([\d.]+ MiB -> 0\.2 MiB\)", seen["windows"].line)


def test_what_a_task_could_tell_apart_stays():
    seen = compare(
        CASES,
        "windows_that_are_written",
        "small_arguments",
        "threads",
        "windows_that_are_written_less_plainly",
        "strided_argument",
    )
    seen |= compare(
        CASES.with_name("picky_pool_cases.py"),
        "compares_the_type",
        "needs_a_real_list",
        "scans",
        "has_no_source",
    )
    assert unmoved(seen) == list(seen)
    assert "may write to them" in seen["windows_that_are_written"].line
    assert "may need a real list" in seen["compares_the_type"].line
    assert "may need a real list" in seen["needs_a_real_list"].line
    assert "loops over it in a task" in seen["scans"].line
    assert seen["small_arguments"].lines == seen["threads"].lines == []


def test_a_tensor_that_a_task_fills_stays_torchs():
    assert "torch sends a tensor" in compare(CASES, "tensor_that_a_task_fills").popitem()[1].line
