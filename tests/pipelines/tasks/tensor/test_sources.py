import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from pipelines.base.errors import UserError
from pipelines.base.storage import locate
from pipelines.tasks.tensor import TASK
from pipelines.tasks.tensor.settings import TensorSettings
from pipelines.tasks.tensor.sources import read_corpus


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    return write


def read(path, **settings):
    return read_corpus(locate(path), TensorSettings(**settings))


def cells(corpus):
    """The whole tensor under the user's labels."""
    labels = [names.to_pylist() for names in corpus.labels]
    tensor = corpus.content.tensor([np.arange(len(names)) for names in labels])
    named = (tuple(names[i] for names, i in zip(labels, cell, strict=True)) for cell in tensor.indices)
    return dict(zip(named, tensor.values, strict=True))


def inspect(path, **settings):
    return TASK.inspect(locate(path), TensorSettings(**settings))


def test_a_zero_index_names_its_line_and_the_setting(write):
    file = write("x.tns", "0 1 1 2\n1 2 2 3")
    with pytest.raises(UserError, match=r"x.tns, line 1: .*index_base=0"):
        inspect(file)
    assert inspect(file, index_base=0).counts["shape"] == [2, 3, 3]
    assert cells(read(file, index_base=0)) == {("0", "1", "1"): 2, ("1", "2", "2"): 3}


def test_repeated_cells_merge_and_an_empty_slice_keeps_its_label(write):
    corpus = read(write("x.tns", "1 1 1 2\n1 1 1 3\n3 2 2 1"))
    assert cells(corpus) == {("1", "1", "1"): 5, ("3", "2", "2"): 1}
    assert corpus.labels[0].to_pylist() == ["1", "2", "3"]
    assert "1 repeated cell was merged by adding" in corpus.notes


@pytest.mark.parametrize("line", ["1 2 1 -2", "1 2 1 inf", "1 2 1", "1 2.5 1 1", "1 x 1 1", "-1 1 1 1"])
def test_a_bad_line_of_a_tns_file_is_named(write, line):
    with pytest.raises(UserError, match="line 4"):
        inspect(write("x.tns", f"# a b c\n1 1 1 2\n\n{line}\n2 2 2 1\n2 1 2 1\n"))


def test_tns_files_may_have_comments_tabs_crlf_and_gzip(write):
    text = "\ufeff# three by two\r\n% more\r\n1\t1\t2.5\r\n\r\n3\t2\t1e1\r\n"
    assert cells(read(write("X.TNS.gz", gzip.compress(text.encode())))) == {("1", "1"): 2.5, ("3", "2"): 10}


def test_an_absurd_index_is_refused_before_any_label_is_made(write):
    with pytest.raises(UserError, match="source=table"):
        inspect(file := write("x.tns", "1 1 1\n99999999999 2 1"))
    assert inspect(file, source="table").counts["shape"] == [2, 2]


def test_matrix_market_is_read_with_its_symmetry_and_can_be_transposed(write):
    symmetric = write("s.mtx", "%%MatrixMarket matrix coordinate pattern symmetric\n% note\n3 3 1\n2 1\n")
    assert cells(read(symmetric)) == {("1", "2"): 1, ("2", "1"): 1}
    general = write("g.mtx", "%%MatrixMarket matrix coordinate real general\n2 3 1\n1 3 4.5\n")
    assert cells(read(general, modes="2,1")) == {("3", "1"): 4.5}
    with pytest.raises(UserError, match="row 1, column 3 holds -4"):
        read(write("n.mtx", "%%MatrixMarket matrix coordinate real general\n2 3 1\n1 3 -4\n"))
    with pytest.raises(UserError, match="not a Matrix Market file"):
        read(write("b.mtx", "1 3 4\n"))


def test_codes_are_text_also_through_parquet(write, tmp_path):
    corpus = read(write("x.csv", "patient,code\np1,0420\np2,420\np3,42.0\np4,42"))
    pd.DataFrame(list(cells(corpus)), columns=corpus.modes).to_parquet(tmp_path / "x.parquet")
    for again in (corpus, read(tmp_path / "x.parquet")):
        assert (again.modes, again.labels[1].to_pylist()) == (["patient", "code"], ["42", "420", "0420", "42.0"])


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("who,what,count\na,x,2\nb,y,1.5\n", {}),
        ("Value;Who;What\r\n1,5;b;y\r\n\r\n2;a;x\r\n", {}),
        ("Visits in May\n\nwho,what,count\na,x,1\nb,y,1.5\na,x,1\n", {}),
        ("a\tx\t2\nb\ty\t1.5\n", {}),
        ("note,what,who,trips\nhm,x,a,2\nok,y,b,1.5\n", {"modes": "WHO, what", "value_column": "Trips"}),
        ("x,a,2\ny,b,1.5\n", {"modes": [2, 1], "value_column": 3}),
    ],
)
def test_a_table_of_coordinates_reads_the_same_however_it_is_written(write, text, settings):
    assert cells(read(write("x.csv", text), **settings)) == {("a", "x"): 2, ("b", "y"): 1.5}


def test_a_numeric_last_column_of_unknown_meaning_is_not_guessed(write):
    with pytest.raises(UserError, match="value_column=trips, or modes=from,to,trips"):
        read(write("x.csv", "from,to,trips\na,b,3\nb,a,4\n"))


def test_a_first_row_of_words_that_may_be_a_header_is_not_guessed(write):
    file = write("x.csv", "who,what\nann,tea\nbob,tea\n")
    with pytest.raises(UserError, match="set header=true or false"):
        read(file)
    assert cells(read(file, header=True)) == cells(read(write("y.csv", "ann,tea\nbob,tea\n")))


@pytest.mark.parametrize("modes", ["user,group,category", "1,2,3"])
def test_a_column_named_like_a_class_can_be_a_mode(write, modes):
    file = write("x.csv", "user,group,category,count\nu,g,tea,1\nu,g,ale,2\n")
    assert "category" in read(file).modes
    assert cells(read(file, modes=modes)) == {("u", "g", "tea"): 1, ("u", "g", "ale"): 2}


def test_classes_that_differ_only_in_case_are_not_taken_for_two(write):
    with pytest.raises(UserError, match="differ only in case"):
        inspect(write("x.csv", "who,what,class\na,x,ill\nb,x,Ill\n"))


def test_composed_and_decomposed_accents_make_one_word(write, tmp_path):
    write("a.txt", "caf\u00e9")
    write("b.txt", "cafe\u0301")
    assert read(tmp_path).labels[1].to_pylist() == ["caf\u00e9"]


def test_classes_come_from_a_column_or_a_file_and_must_not_conflict(write):
    data = write("x.csv", "who,what,class\na,x,ill\na,y,\nb,x,well\nc,x,\n")
    assert read(data).classes.to_pylist() == ["ill", "well", None]
    assert read(data, labels="none").classes is None
    write("truth.csv", "Label,Who\nwell,c\nill,b\nill,zz\n")
    corpus = read(data, labels="truth.csv")
    assert corpus.classes.to_pylist() == [None, "ill", "well"]
    assert "1 rows" in corpus.warnings[0]
    with pytest.raises(UserError, match="'a' has the label 'ill' and also 'well'"):
        read(write("y.csv", "who,what,class\na,x,ill\na,y,well\n"))


DOCUMENTS = {
    "pets/1.txt": 'Cats\n\nThe cats chase "dogs." Dogs,\ndogs and CATS! It is 12.5 ok',
    "pets/2.txt": 'Cats\n\nThe cats chase  "dogs." Dogs,\ndogs and CATS! It is 12.5 ok\n',
    "cars/1.txt": "Engines.",
    "README.txt": "Not a document.",
}


def test_a_cell_counts_the_sentences_that_hold_both_words(write, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, text in DOCUMENTS.items():
            write(f"news/{name}", text)
            archive.writestr(f"news/{name}", text)
    rows = [(name.partition("/")[0], name, DOCUMENTS[name]) for name in sorted(DOCUMENTS) if "/" in name]
    pd.DataFrame(rows, columns=["Category", "ID", "Text"]).to_csv(tmp_path / "all.csv", index=False)
    for name in ("news", "all.zip", "all.csv"):
        corpus = read(tmp_path / name)
        found = {cell[1:]: value for cell, value in cells(corpus).items() if cell[0] == "pets/1.txt"}
        assert (found["cats", "cats"], found["cats", "dogs"], found["dogs", "chase"], len(found)) == (3, 2, 1, 9)
        assert corpus.classes.to_pylist() == ["cars", "pets"]
        assert "1 repeated documents" in corpus.warnings[0]


def test_a_document_in_another_encoding_is_named(write, tmp_path):
    write("a.txt", "plain words")
    write("b.txt", "café prices".encode("latin-1"))
    assert "b.txt" in read(tmp_path).warnings[0]
    assert "café" in read(tmp_path, encoding="latin-1").labels[1].to_pylist()


@pytest.fixture
def hospital(write, tmp_path):
    write("stays.csv", "Stay,Patient,Died\n1,ann,no\n2,ann,no\n3,bob,yes\n4,cy,no\n5,cy,no\n")
    write("dx.csv", 'stay,icd\n1,flu\n1,flu\n2,flu\n2,gout\n3,flu\n3,"786, 428.0"\n4,I50.9\n5,1428\n9,flu\n1,\n')
    write("rx.tsv.gz", gzip.compress(b"STAY\tdrug\n1\ttea\n2\ttea\n3\ttea\n3\trest\n4\ttea\n9\ttea\n"))
    return tmp_path, {"events": "dx.icd,rx.drug", "key_column": "stay", "sample_column": "stays.patient"}


def test_events_are_paired_within_a_key_and_the_outcome_stays_out(hospital):
    corpus = read(hospital[0], **hospital[1], outcome="428,i50")
    expected = {
        ("ann", "flu", "tea"): 2,
        ("ann", "gout", "tea"): 1,
        ("bob", "flu", "tea"): 1,
        ("bob", "flu", "rest"): 1,
    }
    assert cells(corpus) == expected
    # Had the patient whose only diagnosis is the outcome stayed, an empty slice would give the class away.
    assert corpus.labels[0].to_pylist() == ["ann", "bob"]
    assert corpus.classes.to_pylist() == ["no outcome", "outcome"]
    assert "1 keys have events but no sample" in corpus.warnings[0]


def test_keys_may_be_the_samples_with_classes_and_groups_from_another_table(hospital):
    columns = {"sample_column": None, "label_column": "stays.died", "group_column": "stays.patient"}
    corpus = read(hospital[0], **hospital[1] | columns)
    assert corpus.labels[0].to_pylist() == ["1", "2", "3", "4", "9"]
    assert corpus.classes.to_pylist() == ["no", "no", "yes", "no", None]
    assert corpus.groups.to_pylist() == ["ann", "ann", "bob", "cy", None]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"events": None, "key_column": None}, "set events=TABLE.COLUMN"),
        ({"events": "dx.icd,meds.drug"}, "0 tables named meds"),
        ({"events": "dx.code,rx.drug"}, "no 'code' column"),
        ({"key_column": None}, "key_column"),
    ],
)
def test_mistaken_event_settings_are_named(hospital, change, message):
    with pytest.raises(UserError, match=message):
        read(hospital[0], **hospital[1] | change)


def test_the_public_sets_are_read_with_no_settings(data_dir):
    eicu = read(data_dir / "eicu-demo")
    assert (len(eicu.labels[0]), eicu.classes.to_pylist().count("outcome")) == (1065, 98)
    assert not any("428" in code or "I50" in code for code in eicu.labels[1].to_pylist())
    counts = inspect(data_dir / "nyc-taxi").counts
    assert (counts["shape"], counts["nnz"], counts["total"]) == ([30, 30, 1464], 974_456, 10_803_343)


@pytest.mark.parametrize("title", ["", "My notes\n"])
@pytest.mark.parametrize("ending", ["", ", and more words"])
def test_a_lone_column_of_texts_is_taken_for_documents(write, title, ending):
    file = write("x.csv", f"{title}text\n" + "".join(f"brown foxes chase dog {i}{ending}\n" for i in range(6)))
    assert len(read(file).labels[0]) == 6


def test_a_title_that_could_head_texts_does_not_hide_a_table(write):
    assert cells(read(write("x.csv", "Content\nrow,column,value\na,x,2\nb,y,1\n"))) == {("a", "x"): 2, ("b", "y"): 1}
