"""The libraries that look up `type(x)` are told what a collection is."""

import json

import pytest

from helpers.optional import optional
from helpers.processes import run_script
from onecopy import share

torch, yaml = optional("torch"), optional("yaml")


@pytest.mark.guards("Patch.JSON_ENCODER")
def test_json_writes_collections_and_leaves_the_rest_to_its_default():
    assert json.dumps([share([1, 2]), share({"a": 1}), 1j], default=str) == '[[1, 2], {"a": 1}, "1j"]'


@pytest.mark.guards("Patch.PYTREE_NODES")
def test_tree_map_goes_into_collections():
    tree_map = torch.utils._pytree.tree_map
    assert tree_map(str, [share([1, 2]), share({"a": [3]})]) == [["1", "2"], {"a": ["3"]}]


@pytest.mark.guards("Patch.YAML_REPRESENTERS")
def test_yaml_writes_a_collection_and_an_alias_to_it():
    dump, plain, shared = yaml.safe_dump, [1, 2], share([1, 2])
    assert dump([shared, shared]) == dump([plain, plain])


@pytest.mark.guards("Probe.YAML_REDUCTION")
def test_yaml_that_was_imported_too_late_says_so(tmp_path):
    assert yaml.dump
    script = """
        import onecopy
        rows = onecopy.share([1, 2])
        import yaml
        try:
            yaml.dump(rows)
        except onecopy.errors.UnstorableError as error:
            print(error)
    """
    assert "Import it first" in run_script(tmp_path, script)
