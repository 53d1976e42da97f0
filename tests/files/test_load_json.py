"""load() on JSON and JSON Lines agrees with the json module."""

import gzip
import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.compare import assert_same
from helpers.memory import MIB
from helpers.processes import run_python
from helpers.sample_data import VALID_JSON, coco_with_crowds, records, tamil_rows
from onecopy import OneCopyError, SharedDict, SharedList, load, unshare

SCRIPTS = Path(__file__).with_name("scripts")

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(',:[]{}" \\aé\n😀', max_size=12),
    lambda inner: (
        st.lists(inner, max_size=8) | st.dictionaries(st.text('ab,"', max_size=3), inner, max_size=8)
    ),
    max_leaves=40,
)


def agrees_with_json(path):
    try:
        expected = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        with pytest.raises(OneCopyError, match=path.name.replace("+", ".")[:20]):
            load(path)
        return False
    assert_same(unshare(load(path)), expected)
    return True


def test_odd_values_are_what_json_load_gives(tmp_path):
    path = tmp_path / "odd.json"
    path.write_text(
        '{"a": NaN, "b": [-Infinity, 1e400, -0.0, 12345678901234567890123], "a": "\\ud800", "": {}}'
    )
    assert agrees_with_json(path)


def test_the_corners_of_the_grammar(tmp_path):
    for number, text in enumerate(VALID_JSON):
        (path := tmp_path / f"{number}.json").write_text(text, "utf-8")
        assert agrees_with_json(path), text


def test_made_up_files(tmp_path):
    lines = [json.dumps(row, ensure_ascii=False) for row in tamil_rows(500)]
    (tmp_path / "text.jsonl").write_text("\n".join(lines), "utf-8")
    assert load(tmp_path / "text.jsonl") == tamil_rows(500)
    (tmp_path / "coco.json").write_text(json.dumps(coco_with_crowds(300)))
    assert agrees_with_json(tmp_path / "coco.json")


def test_the_json_test_suite(real_file):
    paths = sorted(real_file("jsontestsuite").rglob("*.json"))
    accepted = sum(map(agrees_with_json, paths))
    assert accepted >= 95


def test_real_files(real_file):
    for path in real_file("").rglob("*.jsonl"):
        assert load(path) == [json.loads(line) for line in path.read_bytes().splitlines()]
    assert all(agrees_with_json(path) for path in real_file("").rglob("*coco*.json"))


def test_an_object_that_holds_huge_arrays_and_objects(tmp_path):
    data = {
        "info": {"year": 2017},
        "annotations": records(60_000),
        "by_name": {f"name {i}": [i, i / 7] for i in range(150_000)},
        "numbers": list(range(900_000)),
        "last": None,
    }
    path = tmp_path / "huge.json"
    path.write_text(json.dumps(data)[:-1] + ', "last": 5}')
    loaded = load(path)
    assert type(loaded["annotations"]) is SharedList
    assert type(loaded["by_name"]) is SharedDict
    assert type(loaded["annotations"][-1]) is dict
    assert loaded["by_name"]["name 149999"] == [
        149999,
        149999 / 7,
    ]
    assert unshare(loaded) == data | {"last": 5}


@pytest.mark.measures
@pytest.mark.parametrize("name", ["rows.json", "rows.jsonl"])
def test_the_parsed_file_never_exists_whole(tmp_path, name):
    lines = [json.dumps(row) for row in records(1000)] * 400
    (tmp_path / name).write_text("\n".join(lines) if name.endswith("l") else f"[{','.join(lines)}]")
    assert (
        int(run_python(SCRIPTS / "parsing_peak.py", tmp_path / name)) < 80 * MIB
    )  # json.load takes about 250


def test_json_lines_as_people_save_them(tmp_path):
    rows = [{"text": "café\u2028“quoted”", "n": i} for i in range(3)]
    lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    forms = {
        "crlf.JSONL": "\r\n".join(lines).encode(),
        "blank.ndjson": ("\n" + " \n\n".join(lines) + "\n\n").encode("utf-8-sig"),
        "wide.jsonl": "\n".join(lines).encode("utf-16"),
        "unmarked.jsonl": "\n".join(lines).encode("utf-16-be"),
        "zipped.jsonl.GZ": gzip.compress("\n".join(lines).encode()),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        assert load(tmp_path / name) == rows, name
    assert load([tmp_path / name for name in forms]) == rows * len(forms)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'[1,\n2,\n{"a" 3}]', r"a.json, line 3: .*Expecting ':' delimiter at column 6"),
        ("a.json", b'[1,\n"ab', r"line 2: .*ends too early"),
        ("a.json", b'{"a": 1}\n{"a": 2}\n', r'line 2: .*format="jsonl"'),
        ("a.json", b" ", "is empty"),
        ("a.json", b"[" * 100_000, "nested too deep"),
        ("a.jsonl", b"1\n\n2 3\n", r"a.jsonl, line 3: .*Extra data"),
        ("a.jsonl", b"[\n1]", r'line 1: .*format="json"'),
        ("a.jsonl", '"é"\n'.encode() + b'"caf\xe9"', "encoding="),
        ("a.jsonl.gz", gzip.compress(b"1\n" * 999)[:-12], "cut short"),
        ("a.yaml", b"a: 1", "format="),
    ],
    ids=range(10),
)
def test_a_broken_file_names_the_place(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message) as caught:
        load(tmp_path / name)
    assert isinstance(caught.value, OneCopyError)


@settings(max_examples=60)
@given(st.lists(VALUES, max_size=12), st.sampled_from([None, 0, 2]), st.integers(0, 2**32))
def test_any_text_agrees_with_json(tiny_windows, tmp_path, value, indent, seed):
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    path, chance = tmp_path / "any.json", random.Random(seed)
    path.write_text(text)
    assert agrees_with_json(path)
    at = chance.randrange(len(text))
    path.write_text(text[:at] + chance.choice(["", *',:[]{}"1e']) + text[at + chance.randrange(2) :])
    agrees_with_json(path)


def test_repeated_keys_keep_their_first_place_and_last_value(tiny_windows, tmp_path):
    path = tmp_path / "keys.json"
    path.write_text("{" + ", ".join(f'"k{i * 7 % 50}": {i}' for i in range(400)) + "}")
    assert agrees_with_json(path)


def test_an_error_far_into_the_file_has_its_line(tiny_windows, tmp_path):
    (tmp_path / "far.json").write_text("[\n" + "[1, 2],\n" * 500 + "[1, oops]]")
    with pytest.raises(ValueError, match=r"line 502: .*column 5"):
        load(tmp_path / "far.json")
