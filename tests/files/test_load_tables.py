"""load() on CSV, TSV, text and Parquet files."""

import csv
import gzip
import io
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.compare import assert_same
from onecopy import OneCopyError, load

CLEAN = "id,name,score,count\n007,Zoë,1.5,3\n012,“Bo”,-0.25,\n120,Ana,2,1000\n"
ROWS = [
    {"id": "007", "name": "Zoë", "score": 1.5, "count": 3},
    {"id": "012", "name": "“Bo”", "score": -0.25, "count": None},
    {"id": "120", "name": "Ana", "score": 2.0, "count": 1000},
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(load(tmp_path / name, **options))

    return read


FORMS = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "blank.csv": "\n" + CLEAN.replace("\n", "\n\n") + ",,,\n",
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "tabs.csv": CLEAN.replace(",", "\t"),
    "spaced.csv": CLEAN.replace(",", ", "),
    "excel.tsv": GERMAN.replace(";", "\t").encode("utf-16"),
    "german.csv": GERMAN,
    "thousands.csv": GERMAN.replace("1000", "1.000"),
    "hint.csv": "sep=;\n" + GERMAN,
    "title.csv": "Scores\n" + CLEAN,
    "titles.csv": "Scores, by name\nExported 2024-01-05\n\n" + CLEAN,
    "padded.csv": "Scores;;;\nYear;2024;;\n;;;\n" + GERMAN,
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "zipped.csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.mark.parametrize("name", FORMS)
def test_files_as_people_save_them(read, name):
    assert_same(read(FORMS[name], name), ROWS)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "007"], ["1", "007"]),
        (["+4930123", "12"], ["+4930123", "12"]),
        (["12345678901234567890", "-1"], [12345678901234567890, -1]),
        (["12345678901234567890", "0.5"], ["12345678901234567890", "0.5"]),
        (["1e-3", " 2 ", "inf", "NA"], [0.001, 2.0, float("inf"), None]),
        (["TRUE", "false", ""], [True, False, None]),
        (["NA", "DE", "FR", ""], ["NA", "DE", "FR", ""]),
        (["1e5", "12E345"], ["1e5", "12E345"]),
        (["1_000", "٣"], ["1_000", "٣"]),
        (['"1,234.5"', "2"], [1234.5, 2.0]),
        (['"1,5"', '"1,5,7"'], ["1,5", "1,5,7"]),
    ],
)
def test_a_column_has_one_type_that_loses_nothing(read, cells, expected):
    rows = read("k,v\n" + "".join(f"r,{cell}\n" for cell in cells), header=1)
    assert_same([row["v"] for row in rows], expected)


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("id,name,n\n\n007,Bond,1\n12,A,2\n13,B,3\n", {"id": "007", "name": "Bond", "n": 1}),
        ("id,n\r\r\nA,?\r\r\nB,2\r\r\nC,3", {"id": "A", "n": None}),
        ("file,label,\na,cat,blurry\nb,dog,\n", {"file": "a", "label": "cat", "": "blurry"}),
        ("By Ann, Monday\n\nname,city\nBo,Rome\n", {"name": "Bo", "city": "Rome"}),
        ("zip,city\n02134,Boston\n10001,NYC\n94103,SF\n", {"zip": "02134", "city": "Boston"}),
        ("genres\nWar|Crime\nDrama\nA|B|C\nA|B\n", {"genres": "War|Crime"}),
        (",0,1\n0,5,6\n", {"": 0, "0": 5, "1": 6}),
    ],
)
def test_the_header_is_found(read, content, first):
    assert read(content)[0] == first


def test_rows_of_missing_values_do_not_vanish_silently(read):
    assert read('y\n1\n""\n3\n') == [{"y": 1}, {"y": None}, {"y": 3}]
    with pytest.warns(UserWarning, match="line 3 is blank"):
        assert len(read("a,b\n1,2\n,\n3,4\n")) == 2
    assert read("a,b\n1,2\n,\n\n3,4\n", blank_lines=True)[1:] == [{"a": None, "b": None}, {"a": 3, "b": 4}]


def test_a_stray_word_among_numbers_warns(read):
    with pytest.warns(UserWarning, match="line 4: '#DIV/0!' is no number"):
        assert read("k,v\na,1\nb,2\nc,#DIV/0!\n")[0]["v"] == "1"


def test_the_last_row_has_a_say_in_the_type(read):
    rows = read("id,x\n" + "1,2\n" * 40_000 + "007,2.5\n")
    assert_same([rows[0], rows[-1]], [{"id": "1", "x": 2.0}, {"id": "007", "x": 2.5}])


def test_joined_files_agree_on_types_and_order(tmp_path):
    (tmp_path / "a.csv").write_text("id,x\n1,2\n")
    (tmp_path / "b.tsv").write_text("x\tid\n2.5\t007\n")
    rows = load([tmp_path / "a.csv", tmp_path / "b.tsv"])
    assert_same(list(rows), [{"id": "1", "x": 2.0}, {"id": "007", "x": 2.5}])


@pytest.mark.parametrize(
    ("content", "message", "option", "first"),
    [
        ("a;b\nx;1,234\n", r"line 2: '1,234' .*decimal=", {"decimal": ","}, {"a": "x", "b": 1.234}),
        ("a;b\nx;1.234\n", r"line 2: '1.234' .*decimal=", {"decimal": ","}, {"a": "x", "b": 1234}),
        ('a,b\nx,2\nx,"1,5"\n', r"line 3: .*dtype=", {"dtype": {"b": str}}, {"a": "x", "b": "2"}),
        ("x.png,3\ny.png,4\n", r"line 1: .*names=", {"names": ["a", "b"]}, {"a": "x.png", "b": 3}),
        ("a,b\nkg,cm\n1,2\n3,4\n", r"line 1: .*header=", {"header": 2}, {"kg": 1, "cm": 2}),
        ("a,a\n1,2\n", r"line 1: two columns", {"header": 1, "names": ["a", "b"]}, {"a": 1, "b": 2}),
        ("a\nЖизнь\n".encode("cp1251"), r"line 2: .*encoding=", {"encoding": "cp1251"}, {"a": "Жизнь"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, message, option, first):
    with pytest.raises(ValueError, match=r"table\.csv, " + message):
        read(content)
    assert_same(read(content, **option)[0], first)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n1,2\n3\n4,5\n", {}, "line 3: it has 1 fields"),
        ("a,b\n1,2\n3,4,5\n6,7\n", {}, "line 3: it has 3 fields"),
        ('a,b\n1,2\n3,"open\n4,5\n', {}, "line 3: its quotation marks"),
        ("a,b\n1,2\na,b\n3,4\n", {}, "line 3: it repeats the header"),
        ("a,b\nr1,x,y\nr2,z,w\n", {}, "line 1: .*header="),
        ("a,b\n1,x\n", {"dtype": int}, "line 2: 'x' in the column 'b'"),
        ("a,b\n1,2\n", {"dtype": {"c": str}}, "names 'c'"),
        ("a,b\n1,2\n", {"sep": "ab"}, "one character"),
        ("a,b\n1,2\n", {"format": "json", "sep": ","}, "has no meaning"),
        ("genres\nAction|Comedy\nDrama|Crime\n", {}, "line 1: .*sep="),
        ("a.jpg,0,1\nb.jpg,4,5\n", {}, "line 1: .*names="),
        ("a,3,NA\nb,1,2\nc,2,5\n", {}, "line 1: .*names="),
        ("Report,,\n,,\nname,2023,2025\nA,1,2\n", {}, "line 3: .*header=3"),
        ("a,b\n1,\x1b[2J\n", {"dtype": int}, r"\\x1b"),
    ],
)
def test_a_broken_table_names_the_place(read, content, options, message):
    with pytest.raises(OneCopyError, match=message):
        read(content, **options)


def test_quotation_marks_in_an_unquoted_tsv_are_text(read):
    rows = read('text\tlabel\n"Go" she said\t1\n"open\t0\n', "reviews.tsv")
    assert rows == [{"text": '"Go" she said', "label": 1}, {"text": '"open', "label": 0}]
    assert len(read('id\ttext\n1\t"Well\n2\tfine\n3\tsize 5"\n', "a.tsv")) == 3


def test_tables_with_no_rows(read):
    assert read("") == read("a,b\n") == []


@settings(max_examples=60)
@given(st.lists(st.tuples(*[st.text('x,;"\r\n\té ', max_size=6).map("w{}".format)] * 3), max_size=8))
def test_what_the_csv_module_wrote_comes_back(read, rows):
    text = io.StringIO()
    csv.writer(text).writerows([("a", "b", "c"), *rows])
    assert read(text.getvalue()) == [dict(zip("abc", row, strict=True)) for row in rows]


def test_a_made_up_table_of_labels(read):
    rows = [
        {"File": f"2016-{i:06}-0.jpg", "Label": i % 9, "Species": f"Weed no {i % 9}"} for i in range(20_000)
    ]
    lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
    assert read("\n".join(lines)) == rows


def test_real_tables(real_file):
    paths = list(real_file("").rglob("*.csv"))
    for path in paths:
        with path.open(newline="") as file:
            assert [{k: str(v) for k, v in row.items()} for row in load(path)] == list(csv.DictReader(file))
    assert paths


def test_lines_of_text(read):
    assert read("007\r\n b\x0c\u2028c \r\n\r\n".encode("utf-16"), "a.txt") == ["007", " b\x0c\u2028c "]
    with pytest.warns(UserWarning, match="line 2 is blank"):
        assert read("a\n\nb", "a.txt") == ["a", "b"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert read("a\n\nb\n", "a.txt", blank_lines=True) == ["a", "", "b"]
        assert read("a\n\nb\n", "a.en", format="txt", blank_lines=False) == ["a", "b"]


def test_an_accent_far_into_a_windows_file(read):
    assert read(("plain\n" * 100_000 + "„groß“").encode("cp1252"), "a.txt")[-1] == "„groß“"
    with pytest.raises(ValueError, match=r"line 100002: .*encoding="):
        read(("é\n" + "plain\n" * 100_000).encode() + b"caf\xe9", "a.txt")


def test_parquet(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = [
        {"id": f"{i:03}", "box": [i, 0.5], "meta": {"ok": i % 2 == 0}, "gap": None} for i in range(20_000)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=3000)
    assert load([tmp_path / "a.parquet"] * 2) == rows * 2
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-99])
    with pytest.raises(ValueError, match=r"cut\.parquet: pyarrow cannot"):
        load(tmp_path / "cut.parquet")


def test_long_ids_in_one_file_are_not_rounded_for_fractions_in_another(tmp_path):
    for name, cell in ("a", "12345678901234567891"), ("b", "1.5"), ("c", "7"):
        (tmp_path / f"{name}.csv").write_text(f"id,name\n{cell},x\n")
    assert [row["id"] for row in load([tmp_path / "a.csv", tmp_path / "b.csv"])] == [
        "12345678901234567891",
        "1.5",
    ]
    assert [row["id"] for row in load([tmp_path / "a.csv", tmp_path / "c.csv"])] == [12345678901234567891, 7]
