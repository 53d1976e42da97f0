"""load() on CSV and TSV files."""

import csv
import gzip
import io
import random
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.compare import assert_same
from helpers.text_files import small_windows
from onecopy import OneCopyError, load

CLEAN = "id,name,score,count\n007,Zoë,1.5,3\n012,“Bo”,-0.25,\n120,Ana,2,1000\n"
ROWS = [
    {"id": "007", "name": "Zoë", "score": 1.5, "count": 3},
    {"id": "012", "name": "“Bo”", "score": -0.25, "count": None},
    {"id": "120", "name": "Ana", "score": 2.0, "count": 1000},
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


pytestmark = pytest.mark.filterwarnings("error::onecopy.errors.ReadingWarning")

FORMS = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "windows.csv": CLEAN.replace("\n", "\r\n"),
    "two_returns.csv": CLEAN.replace("\n", "\r\r\n"),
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
        (["12E345", "1e5"], ["12E345", "1e5"]),
        (["1e5", "2.5"], [1e5, 2.5]),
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
    warnings.filterwarnings("ignore", ".*looks like the rows")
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
        ("a,b\nr1,x,y\nr2,z,w\n", {}, "line 1: .*header="),
        ("a,b\n1,x\n", {"dtype": int}, "line 2: 'x' in the column 'b'"),
        ("a,b\n1,2\n", {"dtype": {"c": str}}, "names 'c'"),
        ("a,b\n1,2\n", {"sep": "a\n"}, "no line end"),
        ("a,b\n1,2\n", {"quote": "''"}, "one mark"),
        ('a,b\n1,2\n"x"y,3\n', {}, "line 3: .*quote=None"),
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


@pytest.mark.parametrize(
    ("content", "guessed", "as_cells", "as_text"),
    [
        ('id\ttext\n1\t"Well\n2\tfine\n3\tsize 5"\n', 3, 1, 3),
        ('text\n"Well, it is\nfine by me\nin size 5"\nand in size 6\n', 2, 2, 4),
    ],
)
def test_a_quoted_cell_that_may_be_several_rows_warns(read, content, guessed, as_cells, as_text):
    with pytest.warns(UserWarning, match="line 2: a quoted cell starts here, or several rows"):
        assert len(read(content, "a.tsv", header=1)) == guessed
    assert len(read(content, "a.tsv", header=1, quote='"')) == as_cells
    assert len(read(content, "a.tsv", header=1, quote=None)) == as_text


def test_doubled_marks_prove_that_a_tsv_is_quoted(read):
    rows = [
        {"id": 1, "code": "def f():\n\treturn 1"},
        *[{"id": 2, "code": "x"}] * 50,
        {"id": 3, "code": 'p("a")'},
    ]
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows([rows[0], *(row.values() for row in rows)])
    with small_windows():
        assert read(text.getvalue(), "a.tsv") == rows


@pytest.mark.parametrize(
    ("name", "content", "message", "sep", "first"),
    [
        ("a.csv", "Was;Preis, EUR\nEi;1,50\nTee;2,25\n", "';' splits", ";", {"Was": "Ei", "Preis, EUR": 1.5}),
        ("a.tsv", "Text\nHi, you\nNo. 1, is it\nNo. 2, is it\n", "for a title", "\t", {"Text": "Hi, you"}),
    ],
)
def test_a_doubtful_delimiter_warns(read, name, content, message, sep, first):
    with pytest.warns(UserWarning, match=rf"{message}.*sep="):
        read(content, name)
    assert read(content, name, sep=sep)[0] == first


def test_tables_with_no_rows(read):
    assert read("") == read("a,b\n") == []


@settings(max_examples=60)
@given(st.lists(st.tuples(*[st.text('x,;"\r\n\té ', max_size=6).map("w{}".format)] * 3), max_size=8))
def test_what_the_csv_module_wrote_comes_back(read, rows):
    warnings.filterwarnings("ignore", ".*looks like the rows")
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


def test_long_ids_in_one_file_are_not_rounded_for_fractions_in_another(tmp_path):
    for name, cell in ("a", "12345678901234567891"), ("b", "1.5"), ("c", "7"):
        (tmp_path / f"{name}.csv").write_text(f"id,name\n{cell},x\n")
    assert [row["id"] for row in load([tmp_path / "a.csv", tmp_path / "b.csv"])] == [
        "12345678901234567891",
        "1.5",
    ]
    assert [row["id"] for row in load([tmp_path / "a.csv", tmp_path / "c.csv"])] == [12345678901234567891, 7]


@pytest.mark.parametrize(
    "line",
    [
        "https://img.example/{0}_s.jpg,https://img.example/{0}_o.png",
        "wavs/clip{0}.wav|It rained on the hills all of day {0}.",
        "{0}::F::2{0}::4",
        "train/n{0}.JPEG\ttabby",
    ],
)
def test_a_header_that_looks_like_the_rows_warns(read, line):
    content = "".join(line.format(i) + "\n" for i in range(100, 150))
    with pytest.warns(UserWarning, match=r"line 1: .*names=\[\.\.\.\].*header=1"):
        assert len(read(content)) == 49
    assert len(read(content, header=1)) == 49


@pytest.mark.parametrize(
    "content",
    [
        "img0.jpg,fox\n" + "".join(f"img{i}.jpg,{('cat', 'dog')[i % 2]}\n" for i in range(1, 100)),
        "a.jpg,NA\nb.jpg,1\nc.jpg,2\n",
        "0,1\n0,2\n1,2\n",
    ],
)
def test_a_first_row_with_one_odd_cell_is_not_lost_silently(read, content):
    with pytest.warns(UserWarning, match="line 1: .*looks like the rows"):
        read(content)


def test_the_advice_for_a_first_row_with_equal_cells_keeps_that_row(read):
    content = "".join(f"AB-{i}|It rained {i}.|It rained {i}.\n" for i in range(5))
    with pytest.raises(ValueError, match=r"If the file has no header, pass names="):
        read(content)
    assert len(read(content, names=["id", "text", "normalised"])) == 5


@pytest.mark.parametrize("blank", ["", " ", "\t "])
def test_a_blank_cell_in_the_only_column_keeps_its_place(read, blank):
    assert read(f"y\n1\n{blank}\n3\n", blank_lines=True) == [{"y": 1}, {"y": None}, {"y": 3}]
    assert [row["y"] for row in read(f"y\ncat\n{blank}\ndog\n", blank_lines=True, header=1)] == [
        "cat",
        blank,
        "dog",
    ]
    with pytest.warns(UserWarning, match="line 3 is blank"):
        assert len(read(f"y\n1\n{blank}\n3\n")) == 2


@pytest.mark.parametrize("ids", [["12e10", "34e11"], ["4711", "12e10"]])
def test_identifiers_that_look_like_exponents_stay_text(read, ids):
    content = "id,n\n" + "".join(f"{cell},1\n" for cell in ids)
    with pytest.warns(UserWarning, match="may be a number or an identifier"):
        assert [row["id"] for row in read(content)] == ids
    assert [row["id"] for row in read(content, dtype={"id": float})] == list(map(float, ids))


def test_a_row_that_equals_the_header(read):
    with pytest.warns(UserWarning, match="line 3: it repeats the header, and was kept"):
        assert len(read("word,tag\nThe,DT\nword,tag\nis,VBZ\n")) == 3
    assert read("word,tag\nThe,DT\nword,tag\n", header=1)[1] == {"word": "word", "tag": "tag"}
    with pytest.warns(UserWarning, match="line 3: it repeats the header, and was left out"):
        assert read("a,b\n1,2\na,b\n3,4\n") == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert_same(read("0,1\n0,1\n", header=1), [{"0": 0, "1": 1}])


@pytest.mark.parametrize("sep", ["::", " +++$+++ ", "§", "\x01", " "])
def test_any_delimiter_can_be_given(read, sep):
    rows = [["1", "Lights:One,(1990)", "Drama|Crime"], ["2", "Road", ""]]
    assert read("\n".join(map(sep.join, rows)), sep=sep, names=["id", "title", "genres"]) == [
        {"id": 1, "title": "Lights:One,(1990)", "genres": "Drama|Crime"},
        {"id": 2, "title": "Road", "genres": ""},
    ]


def test_quotation_marks_in_a_list_with_bars(read):
    texts = ['"Not yet," she said.', '"Unfinished', '"All of it."']
    content = "".join(f"{i}.wav|{text}\n" for i, text in enumerate(texts))
    assert [row["text"] for row in read(content, names=["wav", "text"], quote=None)] == texts
    with pytest.warns(UserWarning, match="quote=None"):
        assert [row["text"] for row in read(content, names=["wav", "text"])] == texts
    assert read("k,v\n'a,b',1\n", quote="'") == [{"k": "a,b", "v": 1}]


def test_twenty_thousand_columns(read):
    names = [f"gene{i}" for i in range(20_000)]
    rows = [dict(zip(names, range(first, first + 20_000), strict=True)) for first in range(30)]
    assert read("\n".join([",".join(names), *(",".join(map(str, row.values())) for row in rows)])) == rows


def test_a_cell_longer_than_any_window(read):
    text = 'é "x",\n' * 1_500_000
    cell = '"' + text.replace('"', '""') + '"'
    assert read(f"n,text\n1,{cell}\n2,{cell}\n3,z") == [
        {"n": 1, "text": text},
        {"n": 2, "text": text},
        {"n": 3, "text": "z"},
    ]


@pytest.mark.parametrize("seed", range(12))
def test_a_table_is_the_same_however_it_is_cut(read, seed):
    chance = random.Random(seed)
    makers = [
        lambda: chance.randrange(-(10 ** chance.randrange(25)), 999),
        lambda: chance.uniform(-1, 1) * 10.0 ** chance.randrange(-300, 300),
        lambda: chance.random() < 0.5,
        lambda: "w" + "".join(chance.choices('x,;"\r\n\té😀 ', k=chance.randrange(70))),
    ]
    rows = [{f"c{i}": make() for i, make in enumerate(makers)} for _ in range(300)]
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=",;\t|"[seed % 4], quoting=seed % 3)
    writer.writeheader()
    writer.writerows(rows)
    with small_windows(chance.randrange(20, 500)):
        assert_same(read(text.getvalue(), decimal="."), rows)
