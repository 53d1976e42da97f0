"""The pytest plugin of arm64.sh: fits the suite to qemu-user."""

import pytest
from hypothesis import settings

SLOW = "too slow under qemu"
# By the start of a test's name.
SKIPPED = {
    "test_forks_while_threads_read_and_attach": "qemu ignores MADV_DONTFORK",
    "test_an_npy_larger_than_ram": "qemu refuses to map more than the machine's memory",
    "test_every_numpy_dtype[shape4": SLOW,
    "test_depth_is_no_limit[Link": SLOW,
    "test_more_aliased_records_than_are_remembered": SLOW,
    "test_the_standard_librarys_syntax_trees": SLOW,
    "test_walking_everything_does_not_grow_a_worker": SLOW,
}


def pytest_sessionstart():
    settings.register_profile("emulated", settings.get_profile("seeded"), max_examples=20)
    settings.load_profile("emulated")


def pytest_collection_modifyitems(items):
    for item in items:
        for start, reason in SKIPPED.items():
            if item.name.startswith(start):
                item.add_marker(pytest.mark.skip(reason=reason))
