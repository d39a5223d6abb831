"""What a row says beside its ids is used, or the file is refused with a cure that works."""

import csv
import datetime
import io
import json
import tarfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

import pipelines
from pipelines import UserError
from pipelines.base import storage
from pipelines.data.reading import text
from pipelines.data.writing import write_tables
from pipelines.tasks.contract import Request
from pipelines.tasks.link.reading import open_splits as open_graph
from pipelines.tasks.link.reading import read_false_triples
from pipelines.tasks.rank.given import read_given
from pipelines.tasks.rank.reading import open_splits
from pipelines.tasks.registry import get_task
from pipelines.tasks.tensor.costs import date_order_of, label_positions

LIKES = [(f"u{user}", f"i{(user + step) % 9}") for user in range(7) for step in range(5)]
DISLIKES = [(f"u{user}", f"i{(user + 6) % 9}") for user in range(7)]
FACTS = [(f"p{n % 11}", ("knows", "pays", "hosts")[n % 3], f"p{(n * 5 + 1) % 13}") for n in range(45)]
FALSE = [(f"p{n}", "knows", f"p{n}") for n in (0, 1, 2, 4)]
START = 1_500_000_000


@pytest.fixture
def write(tmp_path):
    def write(rows, header=None, name="data.csv"):
        with (tmp_path / name).open("w", newline="") as stream:
            csv.writer(stream).writerows([header.split(","), *rows] if header else rows)
        return tmp_path / name

    return write


def coded(name, file, **values):
    task = get_task(name)
    settings = task.settings(**values)
    return task.code((open_splits if name == "rank" else open_graph)(storage.locate(file), settings), settings)[0]


def spelled(data, rows=None):
    rows = data.joined(("train", "valid", "test")) if rows is None else rows
    return {tuple(row.values()) for row in data.by_ids(rows)[0].to_pylist()}


def cured(task, file, cause, cure):
    """The data under a cure that the refusal offers word for word."""
    with pytest.raises(UserError, match=cause) as refusal:
        pipelines.inspect(task, file)
    assert cure in str(refusal.value)
    return coded(task, file, **dict(setting.split("=") for setting in cure.split()))


@pytest.mark.parametrize(
    ("header", "high", "low"),
    [
        ("user,item,rating", (4, 5), (1, 2, 3)),
        ("user,item,Book-Rating", (6, 8, 10), (1, 5)),
        ("user,item,stars", (3.5, 5), (0.5, 3)),
        ("user,item,rating", (0.3, 9.5), (-9.5, 0)),
        (None, (4, 5), (1, 2, 3)),
        (None, (1,), (0,)),
        ("user,item,plays", (1, 2, 5), (0,)),
        ("user,item,clicked", (1,), (0,)),
        ("user,item,is_recommended", ("true",), ("false",)),
        ("user,item,is_hate", (0, ""), (1,)),
    ],
)
def test_a_low_rating_or_a_non_click_is_a_dislike(write, header, high, low):
    rows = [(*pair, high[n % len(high)]) for n, pair in enumerate(LIKES)]
    rows += [(*pair, low[n % len(low)]) for n, pair in enumerate(DISLIKES)]
    data = coded("rank", write(rows, header))
    assert (spelled(data), spelled(data, data.aside)) == (set(LIKES), set(DISLIKES))


@pytest.mark.parametrize("header", [None, "user,item,quantity"])
def test_a_count_is_no_rating(write, header):
    rows = [(*pair, (1, 1, 1, 2, 2, 3, 5)[n % 7]) for n, pair in enumerate(LIKES)]
    assert spelled(coded("rank", write(rows, header))) == set(LIKES)


def test_all_rows_decide_the_scale_and_a_setting_keeps_them_all(write, monkeypatch):
    monkeypatch.setattr(text, "_SMALL_BLOCK_CHARACTERS", 30)
    file = write([(*pair, 2 + n % 3) for n, pair in enumerate(DISLIKES)] + [(*p, 9) for p in LIKES], "user,item,rating")
    assert spelled(coded("rank", file)) == set(LIKES)
    assert spelled(coded("rank", file, low_ratings="like")) == {*LIKES, *DISLIKES}


def test_given_pairs_are_read_by_the_runs_scale(write):
    file = storage.locate(write([("new", "i1", 4), ("new", "i2", 5)], "user,item,rating"))
    for neutral, liked in ((3.0, [True, True]), (5.5, [False, False])):
        pairs, _ = read_given(file, Request(), get_task("rank").settings(), neutral, pa.array(["i1", "i2"]))
        assert pairs["liked"].to_pylist() == liked


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (None, lambda pair, n: (*pair, START + n)),
        (None, lambda pair, n: (*pair, 5, START + n)),
        ("user,item,release_date,viewedAt", lambda pair, n: (*pair, "1999-01-01", START + n)),
        ("user,item,date,play_time_ms,time_ms", lambda pair, n: (*pair, 20220408, 900, START + n)),
    ],
)
def test_times_are_read_where_they_are(write, header, row):
    file = write([row(pair, n) for n, pair in enumerate(LIKES)], header)
    sources = open_splits(storage.locate(file), get_task("rank").settings().model_copy(update={"split": "auto"}))
    assert sources["all"].read()["time"].to_pylist() == [START + n for n in range(len(LIKES))]


def test_times_in_two_units_are_refused(write):
    file = write([(*pair, START * 1000 ** (n > 30)) for n, pair in enumerate(LIKES)], "user,item,time")
    with pytest.raises(UserError, match="in seconds and others in milliseconds"):
        coded("rank", file, split="time")


def test_events_are_weighed_or_ignored_by_the_users_word(write):
    rows = [(*pair, ("View", "buy")[n % 5 == 0]) for n, pair in enumerate(LIKES)] + [(*p, "return") for p in DISLIKES]
    file = write(rows, "visitorid,itemid,what")
    assert spelled(cured("rank", file, "kinds of event", "ignore_columns=what")) == {*LIKES, *DISLIKES}
    data = coded("rank", file, event_weights="view:1,buy:4,return:-1")
    assert (spelled(data), spelled(data, data.aside)) == (set(LIKES), set(DISLIKES))
    assert sorted(data.details["weight"].to_pylist()) == [1] * 28 + [4] * 7
    with pytest.raises(UserError, match="event_weights=view:1,buy:4,return:1"):
        coded("rank", file, event_weights="view:1,buy:4")


@pytest.mark.parametrize(
    ("name", "first", "later"),
    [("engaged", "yes", "no"), ("swipe", "right", "left"), ("Note", 5, 1), ("qty", 2, 0), ("x", "", "refund")],
)
def test_a_column_that_says_something_only_late_is_refused(write, monkeypatch, name, first, later):
    monkeypatch.setattr("pipelines.data.reading.further._SAMPLE_ROWS", 5)
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 100)
    file = write([(*pair, first) for pair in LIKES] + [(*pair, later) for pair in DISLIKES], f"user,item,{name}")
    assert len(spelled(cured("rank", file, f"'{name}' may mark", f"ignore_columns={name}"))) == 42
    data = coded("rank", file, label_column=name, false_labels=str(later))
    assert (spelled(data), spelled(data, data.aside)) == (set(LIKES), set(DISLIKES))
    assert len(spelled(coded("rank", file, check_columns=False))) == 42


def test_attributes_of_ids_counts_and_circumstances_need_no_setting(write):
    rows = [
        (user, item, "mf"[user > "u3"], ("jazz", "folk")[item > "i4"], 1 + n % 5, ("ios", "web")[n % 2], -70 - n)
        for n, (user, item) in enumerate(LIKES)
    ]
    assert spelled(coded("rank", write(rows, "user,item,gender,genre,n_visits,device,longitude"))) == set(LIKES)


@pytest.mark.parametrize(
    ("rows", "cure"),
    [
        ([(u, f"2020-05-{n % 28 + 1:02}", 1.5 + n, i) for n, (u, i) in enumerate(LIKES)], "item_column=4"),
        ([(u, f"2020-05-{n % 9 + 1:02}", i, 1) for n, (u, i) in enumerate(LIKES)], "item_column=3"),
        ([(u, i, f"ticket{n}") for n, (u, i) in enumerate(LIKES)], "item_column=2"),
    ],
)
def test_pairs_are_read_by_position_only_if_every_column_fits(write, rows, cure):
    assert spelled(cured("rank", write(rows), "does not fit", f"user_column=1 {cure}")) == set(LIKES)


def test_lists_that_start_with_their_length_belong_to_their_lines(tmp_path):
    (file := tmp_path / "users.dat").write_text("2 7 9\n1 7\n0\n3 4 7 8\n")
    assert spelled(coded("rank", file)) == {("0", "7"), ("0", "9"), ("1", "7"), ("3", "4"), ("3", "7"), ("3", "8")}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [("a 2 7 9|b 1 7|c 3 4 7 8", "its number of items"), ("1 2 5 6 7 9|1 3|2 4 5", "first fields repeat")],
    ids=["a user and a count", "baskets"],
)
def test_lists_with_more_or_less_than_a_user_in_front_are_refused(tmp_path, lines, cause):
    (file := tmp_path / "lists.dat").write_text(lines.replace("|", "\n"))
    with pytest.raises(UserError, match=cause):
        coded("rank", file)


def test_rounded_ids_are_refused(write):
    file = write([(user, f"4.{item[1:]}1E+15") for user, item in LIKES], "user,item")
    assert len(spelled(cured("rank", file, "rounded", "tidy_ids=false"))) == 35


@pytest.mark.parametrize(
    ("header", "true", "false"),
    [(None, 1, 0), ("subject,predicate,object,negated", "", "True"), ("head,relation,tail,label", "+1", "-1")],
)
def test_false_triples_are_set_aside(write, header, true, false):
    file = write([(*fact, true) for fact in FACTS] + [(*triple, false) for triple in FALSE], header)
    data = coded("link", file)
    assert (spelled(data), spelled(data, data.aside)) == (set(FACTS), set(FALSE))
    assert spelled(data, read_false_triples(storage.locate(file), data, get_task("link").settings())[0]) == set(FALSE)


@pytest.mark.parametrize(
    ("name", "true", "false"), [("qualifier", "", "NOT"), ("urteil", "belegt", "widerlegt"), ("score", 0.8, 0)]
)
def test_false_triples_in_other_words_are_refused_until_those_are_named(write, name, true, false):
    file = write([(*fact, true) for fact in FACTS] + [(*triple, false) for triple in FALSE], f"s,p,o,{name}")
    assert spelled(cured("link", file, "false_labels", f"ignore_columns={name}")) == {*FACTS, *FALSE}
    data = coded("link", file, label_column=name, false_labels=false)
    assert (spelled(data), spelled(data, data.aside)) == (set(FACTS), set(FALSE))


def test_a_triple_that_is_both_true_and_false_is_refused(write):
    with pytest.raises(UserError, match="1 triple is marked both true and false"):
        coded("link", write([(*fact, 1) for fact in FACTS] + [(*FACTS[3], -1)]))


@pytest.mark.parametrize(("head_type", "tail_type"), [("x_type", "y_type"), ("kind1", "kind2")])
def test_ids_that_each_type_numbers_apart_are_kept_apart(write, head_type, tail_type):
    rows = [("treats", n % 4, "drug", n % 3, "disease") for n in range(12)]
    file = write(rows, f"relation,x_id,{head_type},y_id,{tail_type}")
    data = cured("link", file, "two types", f"head_type_column={head_type} tail_type_column={tail_type}")
    assert len(data.ids["entities"]) == 7
    assert ("drug/1", "treats", "disease/1") in spelled(data)
    apart = write([(*row[:3], 10 + row[3], row[4]) for row in rows], "relation,x_id,x_type,y_id,y_type")
    assert ("1", "treats", "11") in spelled(coded("link", apart))


@pytest.mark.parametrize(
    ("row", "cure"),
    [
        (lambda n, h, r, t: (f"/a/{n}", r, h, t, '{"weight": 1}'), "head_column=3 relation_column=2 tail_column=4"),
        (lambda n, h, r, t: (h, t, r), "relation_column=3 tail_column=2"),
        (lambda n, h, r, t: (h, r, t, f"page{n}"), "head_column=1 relation_column=2 tail_column=3"),
    ],
)
def test_triples_are_read_by_position_only_if_every_column_fits(write, row, cure):
    file = write([row(n, *fact) for n, fact in enumerate(FACTS)])
    assert spelled(cured("link", file, "It has column 1", cure)) == set(FACTS)


def test_times_and_weights_fit_beside_triples(write):
    file = write([(*fact, f"2014-03-{n % 9 + 10}", 0.5 + n / 100) for n, fact in enumerate(FACTS)])
    assert spelled(coded("link", file)) == set(FACTS)


@pytest.mark.parametrize(
    ("header", "cure"), [(None, ""), ("source,target,score", ""), ("geneA,geneB,corr", "head_column=1 tail_column=2 ")]
)
def test_an_edge_list_has_one_relation(write, header, cure):
    file = write([(head, tail, (n + 1) / 8) for n, (head, _, tail) in enumerate(FACTS)], header)
    data = cured("link", file, "edge list", f"{cure}relation_column=absent")
    assert spelled(data) == {(head, "linked_to", tail) for head, _, tail in FACTS}


def test_json_lines_workbooks_and_turtle_hold_the_same_graph(tmp_path):
    facts = [*FACTS, ("007", "pays", "2020-01-01")]
    objects = [dict(zip(("head", "relation", "tail"), fact, strict=True)) for fact in [*facts, FALSE[0]]]
    objects[-1]["negated"] = True
    (tmp_path / "g.jsonl").write_text("\n".join(map(json.dumps, objects)))
    book = openpyxl.Workbook()
    for row in [("My graph",), ("Head", "Relation", "Tail", "Seen"), *((*f, datetime.date.today()) for f in facts)]:
        book.active.append(row)
    book.save(tmp_path / "g.xlsx")
    for name in ("g.jsonl", "g.xlsx"):
        assert spelled(coded("link", tmp_path / name)) == set(facts)
    book.create_sheet("notes").append(["made in May"])
    book.save(tmp_path / "two.xlsx")
    with pytest.raises(UserError, match="sheet='Sheet' or sheet='notes'"):
        coded("link", tmp_path / "two.xlsx")
    (tmp_path / "g.ttl").write_text('@prefix e: <urn:e:> .\ne:a e:r e:b, [ e:name "x"@en ] .')
    assert spelled(coded("link", tmp_path / "g.ttl")) == {
        ("urn:e:a", "urn:e:r", "urn:e:b"),
        ("urn:e:a", "urn:e:r", "_:g_ttl_1"),
        ("_:g_ttl_1", "urn:e:name", '"x"@en'),
    }


def test_a_tar_archive_needs_no_filter_and_stays_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    content = "".join(f"{user},{item}\n" for user, item in LIKES).encode()
    for archive, name in (("good.tar.gz", "./set/pairs.csv"), ("bad.tar.gz", "../pairs.csv")):
        with tarfile.open(tmp_path / archive, "w:gz") as tar:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    assert spelled(coded("rank", tmp_path / "good.tar.gz")) == set(LIKES)
    with pytest.raises(UserError, match="outside its folder"):
        coded("rank", tmp_path / "bad.tar.gz")


@pytest.mark.parametrize(
    ("name", "least", "place"),
    [("litres", 2, 1), ("paid", 2, 1), ("fills_per_day", 2, 1), ("index", 2.5, 0), ("kg", 2, 0)],
)
def test_a_measure_is_no_mode_whatever_its_name(write, name, least, place):
    rows = [["pump", "when"], *([f"pump{n % 4}", f"day{n % 5}"] for n in range(20))]
    for n, row in enumerate(rows):
        row.insert(place, least + n % 3 if n else name)
    with pytest.raises(UserError, match=f"set value_column={name}"):
        pipelines.inspect("tensor", file := write(rows))
    assert pipelines.inspect("tensor", file, settings={"value_column": name}).counts["shape"] == [4, 5]


def test_other_rows_settle_the_decimal_mark(tmp_path):
    (file := tmp_path / "t.csv").write_text("a;b;value\nx;p;1.500\nx;q;2,25\ny;p;3,125\n")
    assert pipelines.inspect("tensor", file).counts["total"] == 1505.375


def test_tensor_toolbox_text_may_have_comments_and_any_ending(tmp_path):
    top = "sptensor\n% order\n3\n# shape\n4 2 3 % sizes\n2\n1 1 1 2 # first\n% a gap\n"
    (file := tmp_path / "t.txt").write_text(f"{top}2 2 2 3\n")
    counts = pipelines.inspect("tensor", file).counts
    assert (counts["shape"], counts["total"]) == ([4, 2, 3], 5)
    file.write_text(top)
    with pytest.raises(UserError, match="2 entries, and 1 follow"):
        pipelines.inspect("tensor", file)


def test_a_narrow_matrix_is_not_taken_for_rows_of_ids():
    counts = np.arange(1, 41).reshape(8, 5)
    assert pipelines.inspect("tensor", counts / 7).counts["shape"] == [8, 5]
    with pytest.raises(UserError, match="layout=table or layout=matrix"):
        pipelines.inspect("tensor", counts)
    assert pipelines.inspect("tensor", counts, settings={"layout": "matrix"}).counts["shape"] == [8, 5]
    for task, matrix in (("rank", counts.reshape(5, 8)), ("link", counts.reshape(5, 8)), ("rank", counts[:, :3] % 2)):
        with pytest.raises(UserError, match="does not fit"):
            pipelines.inspect(task, matrix)


def test_a_numpy_file_may_list_triples(tmp_path):
    np.save(file := tmp_path / "triples.npy", np.array(FACTS))
    assert spelled(coded("link", file)) == set(FACTS)


def test_dates_in_any_spelling_have_places_on_a_line(write):
    file = write([(f"w{n % 2}", "flu", f"{13 + n}.02.2023", 1) for n in range(5)], "ward,illness,admitted,count")
    assert pipelines.inspect("tensor", file).counts["shape"] == [2, 1, 5]
    labels = pa.array(["2/28/23", "3/1/23", "3/4/23"])
    order = date_order_of(labels, get_task("tensor").settings())
    assert np.diff(label_positions(labels[1:], order)).tolist() == [3]


def test_ids_that_our_csv_protects_from_spreadsheets_are_restored(tmp_path, write):
    items = ["=sum(1)", "+44 20", "-x", "-7", "@ann", "'tis", "plain"]
    pairs = [(user, item) for user in ("@bo", "cy") for item in items]
    answers = [(user, 1 + n % 7, item, -0.5 * n) for n, (user, item) in enumerate(pairs)]
    table = pa.table(list(zip(*answers, strict=True)), ["user", "rank", "item", "score"])
    write_tables(iter([table]), storage.locate(tmp_path / "answers.csv"))
    assert "'=sum" in (tmp_path / "answers.csv").read_text()
    assert spelled(coded("rank", tmp_path / "answers.csv")) == set(pairs)
    unprotected = {*pairs, ("cy", "'-x")}
    assert spelled(coded("rank", write(sorted(unprotected), "user,item"))) == unprotected


@pytest.mark.parametrize("blank", ["", 0])
def test_an_unrated_item_is_known_unless_the_table_is_a_melted_matrix(write, blank):
    rated = dict.fromkeys(LIKES, 5) | dict.fromkeys(DISLIKES, 2)
    rows = [(f"u{user}", f"i{item}", rated.get((f"u{user}", f"i{item}"), blank)) for user, item in np.ndindex(7, 9)]
    melted = coded("rank", write(rows, "user,item,rating"))
    assert (spelled(melted), spelled(melted, melted.aside)) == (set(LIKES), set(DISLIKES))
    log = coded("rank", write([row for row in rows if row[2] != blank] + [("u0", "i8", blank)], "user,item,rating"))
    assert (spelled(log), spelled(log, log.aside)) == (set(LIKES), {*DISLIKES, ("u0", "i8")})


@pytest.mark.parametrize(
    ("task", "header", "holds", "reversed_"),
    [
        ("rank", "user,item,stars,refunded", (5, "no"), (5, "yes")),
        ("link", "s,p,o,is_true,deprecated", (1, 0), (1, 1)),
    ],
)
def test_a_rating_or_a_label_does_not_excuse_a_column_that_reverses_the_row(write, task, header, holds, reversed_):
    good, bad = (LIKES, DISLIKES) if task == "rank" else (FACTS, FALSE)
    file = write([(*row, *holds) for row in good] + [(*row, *reversed_) for row in bad], header)
    assert spelled(cured(task, file, "may mark", f"negation_column={header.rpartition(',')[2]}")) == set(good)


@pytest.mark.parametrize(("high", "low"), [((3, 4), (1, 2)), ((5, 6, 7), (1, 4)), ((3,), (1, 2))])
def test_enough_ratings_show_an_unusual_scale(write, high, low):
    rows = [(*pair, high[n % len(high)]) for n, pair in enumerate(LIKES)]
    rows += [(*pair, low[n % len(low)]) for n, pair in enumerate(DISLIKES)]
    assert spelled(coded("rank", write(rows, "user,item,rating"))) == set(LIKES)


def test_counts_that_are_called_ratings_are_refused(write):
    file = write([(*pair, 1 + n % 4 if n else 70) for n, pair in enumerate(LIKES)], "user,item,rating")
    assert spelled(cured("rank", file, "only 1 of 35", "low_ratings=like")) == set(LIKES)


def test_a_picked_column_has_no_second_role(write):
    file = write([(*fact, 0) for fact in FACTS] + [(*triple, 1) for triple in FALSE])
    assert spelled(coded("link", file, negation_column="4")) == set(FACTS)
    file = write([(*pair, 2 + n % 4) for n, pair in enumerate(LIKES)])
    assert spelled(coded("rank", file, event_column="3", event_weights="2:1,3:1,4:2,5:3")) == set(LIKES)


def test_a_graph_that_is_sorted_by_its_time_steps_has_no_labels(write):
    rows = [(f"p{n % 53}", f"r{n % 5}", f"p{n % 47}", n // 1100 * n // 50) for n in range(2400)]
    assert spelled(coded("link", write(rows))) == {row[:3] for row in rows}


def test_a_users_name_and_an_items_own_date_are_neither_user_nor_time(write):
    rows = [(user, user[:1], item, f"2020-01-1{item[1]}") for user, item in LIKES]
    data = coded("rank", write(rows, "customer_id,customer_name,item,listed_on"))
    assert (spelled(data), data.drawn_by) == (set(LIKES), "random")


@pytest.mark.parametrize(
    ("line", "cause"), [('{"user": "u", "item": ["a", "b"]}', "item_separator"), ("('u', 'i')", "tuples")]
)
def test_several_values_are_not_read_as_one_id(tmp_path, line, cause):
    (tmp_path / "data.txt").write_text(f"{line}\n" * 3)
    with pytest.raises(UserError, match=cause):
        pipelines.inspect("rank", tmp_path / "data.txt")


def test_a_column_that_only_a_later_part_has_is_refused(write, tmp_path):
    write(FACTS, "head,relation,tail", "part-0.csv")
    write([(*triple, 1) for triple in FALSE], "head,relation,tail,negated", "part-1.csv")
    with pytest.raises(UserError, match="has a column 'negated'"):
        pipelines.inspect("link", tmp_path)
