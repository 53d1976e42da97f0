"""Loaders under `onecopy run`. `compare` proves that each case's result is that of the plain job."""

import re
import textwrap
from pathlib import Path

import pytest

from helpers.processes import run_python
from helpers.unchanged_jobs import RUN, compare, finish

SCRIPTS = Path(__file__).with_name("scripts")
CASES, PICKY, PROGRAMS = (SCRIPTS / f"{name}_cases.py" for name in ("loader", "picky_loader", "program"))


@pytest.mark.guards("Patch.LOADER_START")
@pytest.mark.guards("Patch.LOADER_CONTEXT")
@pytest.mark.guards("Probe.RUN_CALLERS")
@pytest.mark.guards("Probe.WORKER_INFO")
def test_each_kind_of_loader_shares_its_data():
    seen = compare(
        CASES,
        *("records", "bare_list", "spawned", "sampler_and_collate", "iterable", "needs_worker_init"),
        *("keys_from_the_sampler", "random_streams", "unseeded", "stateful_loader", "inner_loader"),
        check_seconds=30,
    )
    assert {name: each.lines for name, each in seen.items() if not each.notes["moved"]} == {}
    sizes = r"\([\d.]+ MiB -> [\d.]+ [KM]iB\)"
    assert re.fullmatch(
        rf"onecopy: Loader of Rows, 2 workers\. Moved dataset\.rows {sizes}\.", seen["records"].line
    )
    assert not seen["records"].notes["by_torch"]
    assert not seen["stateful_loader"].notes["by_torch"]


def test_what_would_gain_nothing_is_left_alone():
    seen = compare(CASES, "small", "no_workers", "array_under_fork")
    assert not any(each.notes["moved"] for each in seen.values())
    assert "Nothing moved: it holds under 2" in seen["small"].line
    assert "only this process reads it" in seen["no_workers"].line
    assert "forked workers read large arrays without copying them" in seen["array_under_fork"].line


def test_batches_are_gathered_with_or_without_workers():
    seen = compare(CASES, "subset_without_workers", "many_tensors", check_seconds=30)
    assert seen["subset_without_workers"].notes == {"moved": [False, True]}
    assert "Moved dataset.datasets[0].indices" in seen["subset_without_workers"].line
    assert seen["many_tensors"].notes["moved"]  # one by one, they would be too slow to read


def test_what_differs_or_fails_stays_and_is_named():
    seen = compare(
        PICKY,
        *("one_part_differs", "crashes_once_shared", "unseeded_and_failing", "slow_part", "slow_sampler"),
        *("spawned_workers_write_to_tensors", "spawned_workers_get_another_layout"),
        check_seconds=30,
    )
    assert re.search(r"Moved dataset\.rows .*Left sampler\.cuts .*times as long", seen["slow_sampler"].line)
    assert "sharing changes" in seen["spawned_workers_get_another_layout"].line
    assert seen["one_part_differs"].notes["moved"] == seen["slow_part"].notes["moved"] == [True, False]
    assert re.search(r"Left dataset\.picky .*plain: True; shared: False", seen["one_part_differs"].line)
    assert re.search(r"Left dataset\.rows .*signal 6", seen["crashes_once_shared"].line)
    assert re.search(r"Left dataset\.heap .*TypeError", seen["unseeded_and_failing"].line)
    assert re.search(r"Left dataset\.scanned .*times as long", seen["slow_part"].line)
    assert re.search(r"Left dataset\.marks .*write to tensors", seen["spawned_workers_write_to_tensors"].line)


def test_a_part_that_there_was_no_time_to_try_alone_is_not_blamed():
    (seen,) = compare(PICKY, "one_part_differs", check_seconds=0).values()
    assert seen.notes["moved"] == [False, False]
    assert "only together with other parts, where sharing changes" in seen.line


def test_the_check_leaves_no_trace():
    seen = compare(
        PICKY,
        "side_effects",
        "reads_a_socket",
        "hangs_in_the_check",
        "fills_a_cache_on_disk",
        "fills_a_managers_cache",
    )
    assert re.search("Read-only file system|cannot be opened", seen["fills_a_cache_on_disk"].line)
    assert "the check failed" in seen["fills_a_managers_cache"].line
    assert seen["side_effects"].notes["moved"]
    assert "the check failed" in seen["reads_a_socket"].line
    assert "the check failed" in seen["hangs_in_the_check"].line


@pytest.mark.guards("Patch.TORCH_SAVE")
def test_code_outside_the_loader_goes_on_working():
    seen = compare(PROGRAMS, "checkpoint", "used_after_the_loader", "beside_a_lazy_module")
    assert all(each.notes["moved"] for each in seen.values())
    for name in "losses", "other":
        assert re.search(
            rf"dataset\.{name} [^:]*: program_cases.py, line \d+, may need",
            seen["used_after_the_loader"].line,
        )


def test_replaced_or_edited_data_is_shared_again_and_the_old_copy_freed():
    seen = compare(PROGRAMS, "replaced", "all_edited", "some_edited", "edited_under_an_iterator")
    assert seen["replaced"].notes == {"moved": True, "first": 1, "left": 0}
    assert seen["all_edited"].notes == {"moved": True, "first": 1, "left": 0, "now": 1}
    assert seen["some_edited"].notes == {"moved": True, "first": 1, "left": 1, "now": 2}
    assert len(seen["replaced"].lines) == 1


def test_only_a_thread_that_can_reach_the_data_keeps_it_from_moving():
    seen = compare(PROGRAMS, "editing_thread", "unrelated_thread", "progress_bar")
    assert "the thread 'busy' ran" in seen["editing_thread"].line
    assert seen["unrelated_thread"].notes["moved"]
    assert seen["progress_bar"].notes["moved"]


def test_an_error_inside_is_a_warning_and_names_stay_text():
    seen = compare(PICKY, "error_inside", "names_stay_text")
    assert seen["error_inside"].line.startswith("onecopy: warning: the job goes on")
    assert "splits" in seen["names_stay_text"].line
    assert all(each.line.isprintable() for each in seen.values())


def test_keep_and_no_verify():
    seen = compare(PICKY, "slow_part", flags=["--keep", "rows", "--no-verify"])
    assert re.search(r"Left dataset\.rows .*: --keep names it", seen["slow_part"].line)
    assert seen["slow_part"].notes["moved"] == [False, True]


def test_quiet():
    seen = compare(PICKY, "one_part_differs", "error_inside", flags=["--quiet"], check_seconds=30)
    assert seen["one_part_differs"].notes["moved"] == [True, False]
    assert seen["one_part_differs"].lines == []
    assert "warning" in seen["error_inside"].line


@pytest.mark.memfd
@pytest.mark.measures
def test_what_does_not_fit_twice_stays(tmp_path, small_cgroup):
    source = """
        import os, sys
        from torch.utils.data import DataLoader

        with open(f"{sys.argv[1]}/cgroup.procs", "w") as file:  # it has 400 MiB
            file.write(str(os.getpid()))
        texts = [f"{number:>10000}" for number in range(25_000)]
        loader = DataLoader(texts, 10, sampler=range(100), num_workers=1, multiprocessing_context="fork")
        print(sum(map(len, loader)), type(texts).__name__)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(source))
    done = finish(*RUN, tmp_path / "train.py", small_cgroup)
    assert done.stdout == "100 list\n", done.stderr
    assert "the free memory cannot hold it twice" in done.stderr


def test_a_full_dev_shm_stops_neither_the_check_nor_the_batches(in_namespace):
    launcher = in_namespace("mount -t tmpfs -o size=64k none /dev/shm")
    assert '"moved": true' in run_python("-m", "onecopy", "run", CASES, "large_batches", launcher=launcher)
