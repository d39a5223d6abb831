"""Side tables as people save them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.data import encoders
from pipelines.data.reading import ReadSettings
from pipelines.data.reading.features import read_features

IDS = [f"{n:03}" for n in range(12)]
TABLE = pd.DataFrame(
    {
        "SKU": IDS,
        "Title": [f"Lamp number {n}, of brass" if n else None for n in range(12)],
        "Brand": ["Acme", "Bolt & Co", "Acme"] * 4,
        "Tags": ["red|old", "red", None] * 4,
        "Price": [1.5, None, 1200.25] * 4,
    }
)


def read(file, like=(), **kinds):
    return read_features(storage.locate(file), ReadSettings(), pa.array(IDS), kinds, like).table.to_pydict()


def as_lists(cells):
    return [cell.split("|") if isinstance(cell, str) else [] for cell in cells]


SAVINGS = {
    "a.tsv": lambda file: TABLE.to_csv(file, sep="\t", index=False),
    "semicolons.csv": lambda file: TABLE.to_csv(file, sep=";", decimal=",", index=False, na_rep="NA"),
    "index.csv": TABLE.to_csv,
    "asin.csv": lambda file: TABLE.rename(columns={"SKU": "asin"}).rename_axis("Unnamed: 0").to_csv(file),
    "vectors.parquet": lambda file: TABLE.assign(vector=[[0.5, 0.25]] * 12).to_parquet(file),
    "shuffled.csv": lambda file: TABLE[::-1].to_csv(file, index=False, lineterminator="\r\n"),
    "titled.csv": lambda file: file.write_text(f"Our range\n\n{TABLE.to_csv(index=False)}\n,,,,\n"),
    "printed.csv": lambda file: TABLE.assign(Tags=as_lists(TABLE.Tags)).to_csv(file, index=False),
    "dollars.csv": lambda file: TABLE.assign(Price=["$1.50", "", "$1,200.25"] * 4).to_csv(file, index=False),
    "lists.parquet": lambda file: TABLE.assign(Tags=as_lists(TABLE.Tags)).to_parquet(file),
    "a.xlsx": lambda file: TABLE.to_excel(file, index=False),
}


@pytest.mark.parametrize("name", SAVINGS)
def test_every_saving_gives_one_table(name, tmp_path):
    SAVINGS[name](tmp_path / name)
    assert read(tmp_path / name) == {
        "id": IDS,
        "text:Title": [None, *TABLE.Title[1:]],
        "category:Brand": [[brand] for brand in TABLE.Brand],
        "tags:Tags": as_lists(TABLE.Tags),
        "number:Price": [1.5, None, 1200.25] * 4,
    }


def test_a_few_new_rows_are_read_by_the_runs_columns_and_a_misspelt_one_is_named(tmp_path):
    (file := tmp_path / "new.csv").write_text("isbn,autor,region\nb1,Ada Bell,NA\n")
    found = read_features(storage.locate(file), ReadSettings(), pa.array(IDS), {}, ["text:author", "category:region"])
    assert found.table.to_pydict() == {"id": ["b1"], "category:region": [["NA"]]}
    assert found.warnings[-1].endswith("lacks 'author'; its 'autor' is not used.")


def test_rows_of_one_id_are_joined_unless_their_numbers_differ(tmp_path):
    (file := tmp_path / "long.csv").write_text(
        "id,genre,year\n000,jazz,1999\n000,rock,1999\n001,jazz,\n002,rock,2001\n"
    )
    assert read(file) == {"id": IDS[:3], "category:genre": [["jazz", "rock"], ["jazz"], ["rock"]]} | {
        "number:year": [1999, None, 2001]
    }
    file.write_text(file.read_text() + "002,rock,2002\n")
    with pytest.raises(UserError, match="'002' has several numbers under 'year'"):
        read(file)


def test_dates_are_numbers_and_the_user_can_say_otherwise(tmp_path):
    (file := tmp_path / "a.csv").write_text("id,added,zip,page\n000,1970-01-02,02134,http://a\n001,,10001,http://b\n")
    assert read(file, zip="category") == {"id": IDS[:2], "number:added": [86400, None]} | {
        "category:zip": [["02134"], ["10001"]]
    }


def test_later_rows_are_read_as_the_first_were_or_refused(tmp_path):
    (file := tmp_path / "a.csv").write_text("sku,colour,BRAND\n900,red,123\n")
    assert read(file, ["text:Title", "category:Brand"]) == {"id": ["900"], "category:Brand": [["123"]]}
    with pytest.raises(UserError, match="none of the run's columns"):
        read(file, ["text:Title", "number:Price"])


TEXTS = [f"{colour} {thing}" for colour in ("red", "green", "dark blue") for thing in ("lamp", "kettle", "wool hat")]


def test_a_later_text_gets_the_vector_that_it_would_have_had_among_the_first(monkeypatch):
    vectors = encoders.encode([*TEXTS, "", TEXTS[0]], "tfidf")
    assert not vectors[-2].any()
    later = encoders.encode_beside([TEXTS[4], ""], "tfidf", [*TEXTS, "", TEXTS[0]], vectors)
    np.testing.assert_allclose(later, vectors[[4, -2]], atol=0.01)
    monkeypatch.setattr(encoders, "_lsa", lambda _: pytest.fail("the cache was not used"))
    np.testing.assert_array_equal(encoders.encode(TEXTS[::-1], "tfidf"), vectors[:-2][::-1])


def test_without_the_extra_auto_says_that_it_takes_tfidf_and_a_named_encoder_is_refused(monkeypatch):
    monkeypatch.setattr(encoders, "is_installed", lambda: False)
    name, words = encoders.chosen("auto")
    assert (name, "geoswift[text]" in words) == ("tfidf", True)
    with pytest.raises(UserError, match=r"geoswift\[text\]"):
        encoders.chosen("some/encoder")


def test_the_sentence_encoder_knows_words_that_share_no_letters(ray_instance):
    if (name := encoders.chosen("auto")[0]) == "tfidf":
        pytest.skip("needs geoswift[text], and its encoder")
    cat, kitten, tax = encoders.encode(["a cat", "young kitten", "income tax"], name, on_ray=True).astype(float)
    assert name == encoders.DEFAULT
    assert cat @ kitten > cat @ tax + 0.3
