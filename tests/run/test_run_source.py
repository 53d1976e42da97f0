"""The search of a program's text, which chooses the files that are worth parsing."""

import ast

import pytest

from onecopy._run.source_checks import NamedUses, arguments_of_telling_calls

NEEDS = [
    "type({}) is list",
    "type (\n    {}\n) == dict",
    "heapq.heappush({}, 1)",
    "heapify({})",
    "print(orjson.dumps({}[:10]))",
    "msgspec.json.encode({})",
    "marshal.dump(open(path), {})",
    "list.append({}, 1)",
]


@pytest.mark.parametrize("need", NEEDS)
@pytest.mark.parametrize(("value", "word"), [("rows", "rows"), ("self.sets()[0].rows", ".rows")])
def test_it_finds_what_the_syntax_tree_would(need, value, word):
    source = need.format(value)
    assert NamedUses(ast.parse(source), {"rows"}, "rows").first_need_of_a_builtin() == 1
    assert word in arguments_of_telling_calls(source)


@pytest.mark.parametrize(
    "source", ["len(self.rows)", "dtype(self.rows)", "dataset.add(self.rows)", "type(rows)"]
)
def test_it_passes_over_other_uses_of_an_attributes_name(source):
    assert ".rows" not in arguments_of_telling_calls(source)
