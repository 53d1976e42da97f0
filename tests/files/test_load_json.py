"""load() on JSON and JSON Lines agrees with the json module."""

import gzip
import json
import random
import struct
from decimal import Decimal, localcontext
from math import inf, nextafter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.compare import assert_same
from helpers.sample_data import VALID_JSON, coco_with_crowds, records, tamil_rows
from helpers.text_files import small_windows
from onecopy import OneCopyError, SharedDict, SharedList, load, unshare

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
        ("a.json", b'{"a":\n1}\n{"a": 2}\n', r'line 3: .*Extra data.*format="jsonl"'),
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


def test_json_lines_under_the_name_json(tmp_path):
    rows = [{"audio_filepath": f"{i}.wav", "duration": i + 0.5} for i in range(5)]
    (path := tmp_path / "manifest.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert load(path) == rows
    assert load([path, path]) == 2 * rows
    with pytest.raises(ValueError, match=r"line 2: .*Extra data"):
        load(path, format="json")


def test_floats_to_the_last_bit(tmp_path):
    chance, texts = (
        random.Random(0),
        ["5e-324", "2.4703282292062327e-324", "1.7976931348623159e308", "-0e9999"],
    )
    while len(texts) < 40_000:
        (value,) = struct.unpack("d", chance.randbytes(8))
        value = chance.choice([value, chance.uniform(0, 640), float(chance.getrandbits(60))])
        if abs(value) < 1e308:
            with localcontext() as context:
                context.prec = 1200
                halfway = (Decimal(value) + Decimal(nextafter(value, inf))) / 2
            texts += [repr(value), f"{value:.{chance.randrange(25)}e}", f"{value:.{chance.randrange(1, 9)}f}"]
            texts += [f"{halfway:e}", f"{halfway:.17e}", f"{halfway:.18e}", f"{halfway:e}".replace("e", "1e")]
    for size in 1, 3:  # short lists are packed
        groups = [",".join(texts[i : i + size]) for i in range(0, len(texts), size)]
        (path := tmp_path / f"{size}.json").write_text(f"[[{'],['.join(groups)}]]")
        assert agrees_with_json(path)


def test_integers_at_each_width(tmp_path):
    edges = [sign * ((1 << bits) + step) for bits in range(200) for step in (-1, 0, 1) for sign in (1, -1)]
    (path := tmp_path / "a.json").write_text(
        json.dumps([[[n], [n, 0], [n, 0.5], n] for n in [*edges, 7**5000]])
    )
    assert agrees_with_json(path)


@pytest.mark.parametrize("seed", range(40))
def test_a_fault_has_the_line_and_column_that_json_gives(tmp_path, seed):
    chance = random.Random(seed)
    text = json.dumps(
        {"é": [{"😀": "a\nb", "n": [1.5, None]}] * 20}, indent=seed % 3 or None, ensure_ascii=False
    )
    at = chance.randrange(len(text))
    text = text[:at] + chance.choice(["\x01", "x\\x", 'x"x']) + text[at:]
    with pytest.raises(json.JSONDecodeError) as expected:
        json.loads(text)
    (tmp_path / "a.json").write_text(text, "utf-8")
    place = rf"line {expected.value.lineno}: .* column {expected.value.colno}\."
    with small_windows(chance.randrange(20, 2000)), pytest.raises(ValueError, match=place):
        load(tmp_path / "a.json")


def test_more_keys_and_strings_than_a_store_has_constants(tmp_path):
    rows = [{f"key {i % 9000}": f"value {i % 5000}", "same": "x", "same again": i} for i in range(120_000)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert_same(list(load(tmp_path / "a.jsonl")), rows)


@pytest.mark.parametrize("is_ascii", [True, False])
def test_a_line_with_a_long_string_is_a_plain_dict(tmp_path, is_ascii):
    rows = [{"n": i, "image": 'é😀"\n' * 1_000_000 * i} for i in range(3)]
    (tmp_path / "a.jsonl").write_text(
        "\n".join(json.dumps(row, ensure_ascii=is_ascii) for row in rows), "utf-8"
    )
    assert_same(list(load(tmp_path / "a.jsonl")), rows)
