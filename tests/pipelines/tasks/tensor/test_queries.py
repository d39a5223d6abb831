import pyarrow as pa
import pytest

from pipelines.base.errors import UserError
from pipelines.base.storage import locate
from pipelines.tasks.contract import Request
from pipelines.tasks.tensor.queries import read_queries
from pipelines.tasks.tensor.settings import TensorSettings


def read(path, source, modes, labels, reading=None, /, **trained):
    """The queries' cells under their sample's name and the model's labels, and the notes."""
    known = [pa.array([], pa.string()), *map(pa.array, labels)]
    request = Request(locate(path), reading or {})
    found = read_queries(request, TensorSettings(**trained), source, modes, known)
    samples, tensor, notes = found.names, found.tensor, found.notes
    names = [samples.to_pylist(), *labels]
    cells = (tuple(mode[i] for mode, i in zip(names, cell, strict=True)) for cell in tensor.indices)
    return names[0], dict(zip(cells, tensor.values, strict=True)), notes


def test_new_documents_take_the_models_words_and_keep_their_repeats(tmp_path):
    (tmp_path / "new.csv").write_text("Story\nZebras meet apes.\nZebras meet apes.\nNothing known\n")
    (tmp_path / "one.txt").write_text("Apes, apes")
    model = "documents", ["document", "word", "other_word"], [["zebras", "apes", "owls"]] * 2
    samples, cells, notes = read(tmp_path / "new.csv", *model, text_column="story")
    assert samples == ["0", "1", "2"]
    assert set(cells) == {(n, a, b) for n in "01" for a in ("zebras", "apes") for b in ("zebras", "apes")}
    assert "1 samples have no cell" in notes[0]
    assert read(tmp_path / "one.txt", *model)[1] == {("one.txt", "apes", "apes"): 1}


def test_new_events_need_no_table_of_classes(tmp_path):
    (tmp_path / "dx.csv").write_text("stay,icd\n7,flu\n7,rare\n")
    (tmp_path / "rx.csv").write_text("stay,drug\n7,tea\n")
    trained = {"events": "dx.icd,rx.drug", "key_column": "stay", "label_column": "stays.died"}
    _, cells, _ = read(tmp_path, "events", ["sample", "dx", "rx"], [["gout", "flu"], ["tea"]], **trained)
    assert cells == {("7", "flu", "tea"): 1}


def test_new_tns_samples_keep_their_numbers_and_unknown_cells_are_counted(tmp_path):
    (tmp_path / "new.tns").write_text("0 900 2\n5 900 1\n1 903 4\n")
    samples, cells, notes = read(
        tmp_path / "new.tns", "tns", ["mode2", "mode1"], [["0", "1"]], modes="2,1", index_base=0
    )
    assert (samples, cells) == (["900", "903"], {("900", "0"): 2, ("903", "1"): 4})
    assert "1 cells have a label" in notes[0]


def test_columns_mean_what_they_did_in_training_but_the_file_is_read_afresh(tmp_path):
    (file := tmp_path / "new.csv").write_bytes("topic;what;trips;who\nx;café;3;p\n".encode("latin-1"))
    model, trained = ("table", ["who", "what"], [["café"]]), {"value_column": "trips", "label_column": "topic"}
    assert read(file, *model, {"encoding": "latin-1"}, separator="tab", **trained)[1] == {("p", "café"): 3}
    with pytest.raises(UserError, match="predict takes"):
        read(file, *model, {"rank": 3})


def test_on_a_line_a_new_label_counts_as_the_nearest_unless_it_lies_far_outside(tmp_path):
    (tmp_path / "new.csv").write_text("who,hour,count\nann,11,1\nann,32,2\nann,900,4\n")
    _, cells, notes = read(tmp_path / "new.csv", "table", ["who", "hour"], [["10", "20", "30"]], cost="none,line")
    assert cells == {("ann", "10"): 1, ("ann", "30"): 2}
    assert ("count as its nearest" in notes[0], "1 cells" in notes[1]) == (True, True)
