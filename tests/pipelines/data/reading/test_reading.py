import csv
import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow.fs import LocalFileSystem

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading import Column, ReadSettings, find_splits, open_table, read_ids, text

TRIPLE = [Column("head"), Column("relation"), Column("tail")]
PAIR = [Column("user", aliases=("patient",)), Column("item", aliases=("code", "movie"))]
RATED = [*PAIR, Column("rating", "number")]
TIMED = [*PAIR, Column("time", "time")]
CLEAN = [("u1", "007"), ("u2", "x y"), ("u1", "NA")]


def at(path):
    return Location(LocalFileSystem(), str(path))


def rows_of(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.fixture
def read(tmp_path):
    def read(content, columns=PAIR, name="data.txt", lists=False, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return rows_of(open_table(at(tmp_path / name), columns, ReadSettings(**options), lists=lists).read())

    return read


def test_r1_words_for_missing_values_are_ids(read):
    assert read("NA\tnear\tnull\nnan\tnear\tNone", TRIPLE) == [("NA", "near", "null"), ("nan", "near", "None")]


def test_r2_codes_that_look_like_one_number_stay_apart_also_in_parquet(read, tmp_path):
    rows = read("patient,code\np1,0420\np2,420\np3,42.0\np4,42")
    assert [code for _, code in rows] == ["0420", "420", "42.0", "42"]
    pq.write_table(open_table(at(tmp_path / "data.txt"), PAIR).read(), tmp_path / "data.parquet")
    assert rows_of(open_table(at(tmp_path / "data.parquet"), PAIR).read()) == rows


def test_r3_no_type_or_width_is_guessed_from_early_rows(read):
    assert set(read("777\tr\t8\n" * 60_000 + "7771\tr\tx", TRIPLE)) == {("777", "r", "8"), ("7771", "r", "x")}


def test_early_rows_of_numbers_do_not_turn_quoting_on(read):
    assert read("1\t2\t3\n" * 20_000 + '"Big Al\tplays\tjazz', TRIPLE)[-1][0] == '"Big Al'


def test_r4_quotes_are_text_between_tabs_and_enclose_fields_between_commas(read):
    assert read('"Big Al\tplays\tjazz\n7" disc\tis\trecord', TRIPLE) == [
        ('"Big Al', "plays", "jazz"),
        ('7" disc', "is", "record"),
    ]
    assert read('user,item\nu1,"salt, coarse"') == [("u1", "salt, coarse")]
    assert read('user,item\nu1,7" disc\nu2,12" disc') == [("u1", '7" disc'), ("u2", '12" disc')]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tr\tb\nc\tr", r"data.txt, line 2: expected 3 fields \(head, relation, tail\) but found 2"),
        ("c\tr\na\tr\tb\nb\tr\tc", r"data.txt, line 1: expected 3 fields .* skip_lines"),
        ("a\tr\tb\n\n\nc\t\td", r"data.txt, line 4: the relation is empty"),
        ("a,r,b\nb,r,c\nsalt, coarse,r,d", r"data.txt, line 3: expected 3 fields .* found 4"),
        ("a\tr\nb\tr", r"data.txt, line 1: expected 3 fields"),
        ("", r"data.txt, line 1: the file is empty; expected rows of head, relation, tail"),
        ("head,relation,tail\n", r"data.txt has a header and no rows"),
        ('a,r,b\nb,r,"c\nc,r,d\n', r"line 2: a quote opens .* quotes=false"),
        ("a\tr\tb\nb\tr\tcafé".encode("cp1252"), r"line 2: this is not utf-8 text; set encoding"),
        ("a\tr\tb".encode("utf-16"), r"line 1: this is not utf-8 text; set encoding"),
        ("a::1,r::x,b::2\nb::2,r::x,c::3", r"both :: and comma .* set separator"),
        ("head,kind,tail\na,r,b", r"line 1: no 'relation' column among 'head', 'kind', 'tail'; set relation_column"),
        (",drug,effect,on\n0,a,r,b\n1,b,r,c", r"line 1: no 'head' column among '', 'drug'"),
        ("head,relation,tail,tail\na,r,b,c", r"columns 3 and 4 could both be the tail"),
        ("<a> <r> <b> .\n<a> <r> .", r"line 2: expected `<subject>"),
        (b"PK\x03\x04...", r"archive or a workbook"),
        (b"PAR1...", r"not a whole Parquet file"),
    ],
)
def test_r5_a_mistake_is_named_with_its_file_line_and_cure(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content, TRIPLE)


@pytest.mark.parametrize(
    "content",
    [
        "u1,007\nu2,x y\nu1,NA",
        "u1::007::5\nu2::x y::4\nu1::NA::1\n",
        "User ID|MovieId\ru1|007\ru2|x y\ru1|NA\r",
        "\ufeffITEM;note;USER\r\n007;a,b;u1\r\n\r\n;;\r\nx y;c,d;u2\r\n  \r\nNA;e,f;u1\r\n",
        "Purchases, spring\n\nExported,2024\nuser,item\nu1, 007 \nu2, x y\nu1, NA",
        "Purchases,,\n,,\nuser,item,\nu1,007,\nu2,x y,\nu1,NA,",
        "Purchases\nwho\twhat\nu1\t007\nu2\tx y\nu1\tNA",
        "sep=;\nu1;007\nu2;x y\nu1;NA",
        "u1;007;4,5\nu2;x y;3,0\nu1;NA;1,5",
        '"user"\t"item"\n"u1"\t"007"\n"u2"\t"x y"\n"u1"\t"NA"',
        '"","user","item","note"\n0,u1,007,"two\nlines"\n1,u2,x y,\n2,u1,NA,',
        "user,item\nu1,007\nuser,item\nu2,x y\nu1,NA",
        "# made by a script\nu1\t007\nu2\tx y\nu1\tNA",
    ],
)
def test_an_ordinary_file_reads_like_a_clean_one(read, content):
    assert read(content) == CLEAN


def test_settings_settle_what_detection_cannot(read):
    assert read("u1,café".encode("cp1252"), encoding="cp1252") == [("u1", "café")]
    assert read("user,item\nu1,a", header=False) == [("user", "item"), ("u1", "a")]
    assert read("drug,effect\naspirin,relief", header=True) == [("aspirin", "relief")]
    assert read("title\na,b;c,d", skip_lines=1, separator="semicolon") == [("a,b", "c,d")]
    picked = [Column("user", pick="Buyer"), Column("item", pick="1")]
    assert read("sku,user,BUYER\ni,x,u", picked) == [("u", "i")]


def test_ids_that_are_also_column_names_are_data(read):
    assert len(read("head\tpart_of\tbody\narm\tpart_of\tbody", TRIPLE)) == 2
    assert len(read("a\tr\tb\nhead\trelation\ttail", TRIPLE)) == 2
    assert len(read("a\tq\tb\nx\tr\ty\nc\tv\td", TRIPLE)) == 3
    assert read("?\ttype\tperson", TRIPLE) == [("?", "type", "person")]
    assert read("user 1\titem 2\nuser 2\titem 3")[0] == ("user 1", "item 2")
    assert read("u,i,15") == [("u", "i")]


def test_a_first_row_that_may_be_a_header_is_warned_of(tmp_path):
    (tmp_path / "g.csv").write_text("drug,effect,disease\n" + "aspirin,treats,pain\n" * 30)
    assert "header=true" in open_table(at(tmp_path / "g.csv"), TRIPLE).warnings[0]


def test_gzip_is_read_and_a_cut_one_refused(read):
    packed = gzip.compress(b"user,item\nu1,007\nu2,x y\nu1,NA")
    assert read(packed, name="DATA.CSV.GZ") == CLEAN
    with pytest.raises(UserError, match="cannot be read"):
        read(packed[:-12], name="data.csv.gz")


def test_n_triples_keep_blank_nodes_and_literals(read):
    content = '# comment\n<http://x/a> <http://x/r> _:b1 .\n_:b1 <http://x/name> "A \\"b\\" . c"@en . # note\n'
    assert read(content, TRIPLE) == [
        ("http://x/a", "http://x/r", "_:b1"),
        ("_:b1", "http://x/name", '"A \\"b\\" . c"@en'),
    ]


def test_adjacency_lists_become_pairs_but_a_regular_table_does_not(read):
    assert read("1 a b c \n2\n3 a\n", lists=True) == [("1", "a"), ("1", "b"), ("1", "c"), ("3", "a")]
    assert read("1 a 5\n2 b 4\n", lists=True) == [("1", "a"), ("2", "b")]
    assert len(read("1 a b\n2 b c\n", lists=True, layout="lists")) == 4
    with pytest.raises(UserError, match="layout=lists or layout=table"):
        read("1 a b c d\n2 b c d e\n", lists=True)


def test_a_partitioned_parquet_folder_is_one_table(tmp_path):
    table = pa.table({"Tail": [1, 2], "relation": ["007", "a/b"], "head": [1e15, 3.0]})
    pq.write_to_dataset(table, tmp_path / "graph", partition_cols=["relation"])
    (tmp_path / "graph" / "_SUCCESS").touch()
    source = open_table(find_splits(at(tmp_path / "graph"))["all"], TRIPLE)
    assert rows_of(source.read()) == [("1000000000000000", "007", "1"), ("3", "a/b", "2")]


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("4,5", None, 4.5),
        ("+1.5E+2", None, 150),
        ("1,234.5", None, 1234.5),
        ("1.234,5", None, 1234.5),
        ("1 234,5", None, 1234.5),
        ("1,234", "point", 1234),
        ("1,234", "comma", 1.234),
        ("1.234", "comma", 1234),
    ],
)
def test_numbers_are_read_in_the_usual_spellings(read, cell, decimal, value):
    assert read(f"user;item;rating\nu;i;{cell}", RATED, decimal=decimal)[0][2] == value


@pytest.mark.parametrize(
    ("cell", "message"), [("1,234", "decimal=point"), ("NaN", "not a number"), ("1e999", "finite")]
)
def test_a_doubtful_number_is_refused(read, cell, message):
    with pytest.raises(UserError, match=f"line 3: .*{message}"):
        read(f"user;item;rating\nu;i;1\nu;j;{cell}", RATED)


@pytest.mark.parametrize(
    "date",
    [
        "1706659200",
        "2024-01-31",
        "2024/01/31",
        "2024-01-31T01:30:00+01:30",
        "31.01.2024",
        "1/31/24",
        "1/31/2024 12:00 AM",
        "31 Jan 2024",
        "31-Jan-24",
        "January 31, 2024",
    ],
)
def test_dates_are_read_in_the_usual_spellings(read, date):
    assert read(f"user;item;time\nu;i;{date}", TIMED)[0][2] == 1706659200


@pytest.mark.parametrize("kind", [pa.timestamp("ns", "Asia/Tokyo"), pa.timestamp("ms"), pa.date32()])
def test_parquet_dates_are_times(tmp_path, kind):
    time = pa.array([1706659200], pa.timestamp("s")).cast(kind)
    pq.write_table(pa.table({"user": ["u"], "item": ["i"], "time": time}), tmp_path / "data.parquet")
    assert rows_of(open_table(at(tmp_path / "data.parquet"), TIMED).read()) == [("u", "i", 1706659200)]


def test_day_and_month_are_told_apart_by_any_row_or_by_a_setting(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 8)
    doubtful = "user,item,time\nu,i,02/01/1970\nu,i,03/01/1970\n"
    with pytest.raises(UserError, match=r"line 2: .*date_order=dmy"):
        read(doubtful, TIMED)
    assert read(doubtful, TIMED, date_order="mdy")[0][2] == 31 * 86400
    assert read(doubtful + "u,i,13/01/1970", TIMED)[0][2] == 86400
    with pytest.raises(UserError, match=r"line 5: .*not in the order dmy"):
        read(doubtful + "u,i,13/01/1970\nu,i,01/13/1970", TIMED)


def test_optional_blank_and_text_columns(read, tmp_path):
    columns = [Column("text", "text"), Column("label", blank=True), Column("weight", "number", required=False)]
    assert read('label,text\n,"one\n\ntwo "\nb,', columns) == [("one\n\ntwo ", None), ("", "b")]


def test_a_line_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(text, "LINE_LIMIT", 100)
    with pytest.raises(UserError, match="line of over 100 characters"):
        read("a,b" * 50_000)


IDS = st.text('ab0 ,;|"\n=é', min_size=1, max_size=6).map(str.strip).filter(bool)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(IDS, IDS), min_size=1, max_size=8), st.sampled_from(",;|"), st.integers(1, 40))
def test_what_a_csv_writer_wrote_is_read_back_at_any_block_size(tmp_path_factory, rows, separator, block):
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows([("user", "item"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(written.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_CHARACTERS", block)
        assert rows_of(open_table(at(path), PAIR).read()) == rows


def test_spaces_after_a_quote_are_text_inside_a_field_and_padding_after_it(tmp_path):
    (tmp_path / "spaces.csv").write_text('user,item\nu1,"a"" \nb"\nu2,"c"  \n')
    assert rows_of(open_table(at(tmp_path / "spaces.csv"), PAIR).read()) == [("u1", 'a" \nb'), ("u2", "c")]


def test_split_files_are_found_by_name(tmp_path):
    for name in ["wn_TRAIN.tsv", "dev.txt", "test.txt", "test_notes.md", "README"]:
        (tmp_path / name).touch()
    found = {split: file.path.rpartition("/")[2] for split, file in find_splits(at(tmp_path)).items()}
    assert found == {"train": "wn_TRAIN.tsv", "valid": "dev.txt", "test": "test.txt"}
    (tmp_path / "wn_TRAIN.tsv").unlink()
    with pytest.raises(UserError, match="no train file"):
        find_splits(at(tmp_path))


def test_a_table_is_cut_into_whole_files_in_their_order(tmp_path):
    (tmp_path / "part-0.csv").write_text("user,item\nu1,007\nu2,x y")
    (tmp_path / "part-1.csv").write_text("user,item\n")
    (tmp_path / "part-2.csv").write_text("item,user\nNA,u1")
    source = open_table(at(tmp_path), PAIR)
    for wanted, count in ((0, 1), (2, 2), (9, 3)):
        assert len(pieces := source.cut(wanted)) == count
        assert pa.concat_tables(block for piece in pieces for block in piece.stream()) == source.read()


def test_movielens_is_found_among_its_published_folds(tmp_path):
    for name in ("u.data", "u1.base", "u1.test", "u2.base", "u2.test"):
        (tmp_path / name).touch()
    assert find_splits(at(tmp_path), ["u.data"])["all"].path.endswith("u.data")


def test_no_file_serves_as_two_splits(tmp_path):
    for name in ("train_val.csv", "test.csv"):
        (tmp_path / name).touch()
    with pytest.raises(UserError, match="could be the train or the valid file"):
        find_splits(at(tmp_path))


@pytest.mark.parametrize("header", ["items,users", "Movies,Patients", "movies,users"])
def test_plural_names_pick_columns(read, header):
    assert read(f"{header}\ni1,u1\ni2,u2") == [("u1", "i1"), ("u2", "i2")]


def test_a_comment_as_wide_as_a_row_is_no_row_but_a_hashtag_is(read):
    assert read("# made on 1 May, 2024\n#tag,1\nb,2") == [("#tag", "1"), ("b", "2")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"user": 1, "item": 2}\n]', "is JSON"),
        ("@prefix ex: <urn:ex:> .\nex:a ex:r ex:b .", "is Turtle"),
        ('<?xml version="1.0"?>\n<a b="c"/>', "is XML"),
        (b"\xfd7zXZ\0", "unpack it"),
    ],
)
def test_another_format_is_refused_by_name(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize("spelling", ["{}. 01. 2024", "Fri {}/01/2024", "{} 01 2024", "{}-Jan-24 00:00"])
def test_all_dates_of_a_file_are_read_in_one_order(read, spelling):
    rows = read(f"user,item,time\nu,a,{spelling.format('05')}\nu,b,{spelling.format('19')}", TIMED)
    assert rows[1][2] - rows[0][2] == 14 * 86400


@pytest.mark.parametrize("date", ["09:00 05/01/2024", "Jan 31"])
def test_a_date_is_refused_rather_than_guessed(read, date):
    with pytest.raises(UserError, match="is not a date"):
        read(f"user,item,time\nu,a,{date}", TIMED)


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("Matrix, The", ["Matrix, The"]),
        ("item\nMatrix, The\nRocky 2", ["Matrix, The", "Rocky 2"]),
        ('"Matrix, The"\nRocky 2', ["Matrix, The", "Rocky 2"]),
        ("Avatar\nRocky 2\nRocky 3", ["Avatar", "Rocky 2", "Rocky 3"]),
        ("code", ["code"]),
        ("year,item\n1979,Rocky 2", ["Rocky 2"]),
        ("Rocky 2,5\nRocky 3,4", ["Rocky 2", "Rocky 3"]),
        ("item\n", []),
        ("", []),
    ],
)
def test_known_ids_settle_how_a_list_is_read(tmp_path, content, ids):
    (tmp_path / "list.txt").write_text(content)
    known = pa.array(["Matrix", "Matrix, The", "Avatar", "Rocky 2", "Rocky 3", "code"])
    assert read_ids(at(tmp_path / "list.txt"), PAIR[1], ReadSettings(), known)[0].to_pylist() == ids


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.from_regex(r'[a-c]([a-c ,;"]|\n[a-c])*[a-c]', fullmatch=True), min_size=1, max_size=8))
def test_a_column_of_texts_is_read_as_csv_wrote_it(tmp_path_factory, texts):
    with (file := tmp_path_factory.mktemp("texts") / "x.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([each] for each in ["Text", *texts])
    assert open_table(at(file), [Column("text", "text")]).read()["text"].to_pylist() == texts


def test_ids_in_one_column_lose_only_the_quotes_that_csv_needed(read):
    assert read('user\nAnn\n"Lee, Bo"\n', PAIR[:1]) == [("Ann",), ("Lee, Bo",)]
    assert read('user\nAnn\n"Heroes"\n', PAIR[:1]) == [("Ann",), ('"Heroes"',)]


def test_a_text_column_picked_by_position_has_no_header_to_find(read):
    lines = ["A first text", "1", "A third text"]
    assert read("\n".join(lines), [Column("text", "text", pick="1")]) == [(line,) for line in lines]
