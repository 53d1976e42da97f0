"""CPython's own cases for lists and mappings, run against collections shared with exact=True."""

import unittest

import pytest
from cpython_suites import cases_of, load_suites, moved

import onecopy

pytest.importorskip("test.list_tests", reason="this Python ships without its test package")

SUITES = load_suites()

# These must fail. A name that a release of Python lacks is ignored there.
FAILING = {}
# These are not run.
EXCLUDED = {
    "It nests a thousand or more results of `share`, and each takes a descriptor": """
        list.test_repr_deep mapping.test_repr_deep dict.test_repr_deep views.test_deeply_nested_repr
        ordered.test_highly_nested
    """,
    "It does nothing on a 64-bit machine": "list.test_bigrepeat",
    "A plain OrderedDict fails it too, since its popitem takes an argument": "ordered_mapping.test_popitem",
}


def _reason(table, name):
    return next((reason for reason, names in table.items() if name in names.split()), None)


def _cases():
    names = (f"{title}.{case}" for title, suite in SUITES.items() for case in cases_of(suite))
    return [name for name in names if not _reason(EXCLUDED, name)]


@pytest.mark.parametrize("name", _cases())
def test_cpython_case(name):
    title, case = name.split(".")
    result = unittest.TestResult()
    moved.clear()
    SUITES[title](case).run(result)

    if result.skipped:
        pytest.skip(result.skipped[0][1])
    problems = [text for _, text in result.errors + result.failures]
    if reason := _reason(FAILING, name):
        assert problems, f"it passes, but is listed as failing: {reason}"
    else:
        assert not problems, problems[0]
        assert moved[onecopy.SharedList] or moved[onecopy.SharedDict], "it tested only plain collections"
