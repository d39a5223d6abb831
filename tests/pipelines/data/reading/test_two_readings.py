"""Files that have been misread: each gives the right counts, at once or after the cure that its message names."""

import csv
import io
import re
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import pipelines
from pipelines import UserError, cli

PAIRS = [(f"u{user}", f"i{(user + step) % 7}") for user in range(6) for step in range(4)]
TRIPLES = [(f"drug{d}", ("cures", "causes")[(d + i) % 2], f"ill{(d + i) % 9}") for d in range(8) for i in range(4)]
CELLS = [(f"s{n % 5}", f"t{n % 4}", f"d{n % 3}", 1 + n % 7) for n in range(30)]
RIGHT = {
    "rank": {"users": 6, "items": 7, "interactions": 24},
    "link": {"entities": 17, "relations": 2, "triples": 32},
    "tensor": {"shape": [5, 4, 3], "nnz": 30, "total": sum(cell[3] for cell in CELLS)},
}
NUMBERED = [(head[4:], tail[3:], relation) for head, relation, tail in TRIPLES]
PIVOT = pd.crosstab(*map(pd.Series, zip(*PAIRS, strict=True)))
TABLES = {
    "row numbers": ("rank", "ROW_ID,SUBJECT_ID,ITEM_ID", [(n, *pair) for n, pair in enumerate(PAIRS)]),
    "saved index": ("tensor", "Unnamed: 0,a,b,c,count", [(n, *cell) for n, cell in enumerate(CELLS)]),
    "digits in a header": ("tensor", "mode1,mode2,mode3,count", CELLS),
    "a mode named target": ("tensor", "source,target,day,count", CELLS),
    "a measure": ("tensor", "shop,product,quantity,day", [(a, b, n, c) for a, b, c, n in CELLS]),
    "provenance": ("link", "node1,relation,node2,source", [(*triple, "curated") for triple in TRIPLES]),
    "a constant type": ("link", "Source,Target,Type,Label", [(h, t, "Directed", r) for h, r, t in TRIPLES]),
    "relation last": ("link", None, [(h, t, r) for h, r, t in TRIPLES]),
    "positions as names": ("link", "0,1,2", TRIPLES),
    "two id spaces": ("link", ":START_ID(Drug),:END_ID(Illness),:TYPE", NUMBERED),
    "dislikes": ("rank", "user,item,rating", [(*pair, 1) for pair in PAIRS] + [("u0", "i5", -1), ("u1", "i6", -1)]),
    "no ratings": ("rank", "user,item,rating", [(*pair, 4) for pair in PAIRS] + [("u0", "i5", "NaN")]),
    "an empty id": ("rank", "customer,product", [*PAIRS, ("", "i1")]),
    "floats": ("rank", "user,item", [(user[1:] + ".0" * (n % 2), item) for n, (user, item) in enumerate(PAIRS)]),
    "accents": ("rank", "user,item", [(u, i + ("\xe9", "e\u0301")[n % 2]) for n, (u, i) in enumerate(PAIRS)]),
    "lists in a cell": ("rank", "user,items", [(u, "|".join(i for v, i in PAIRS if v == u)) for u in PIVOT.index]),
    "a pivot table": ("rank", ",".join(["user", *PIVOT.columns]), list(PIVOT.itertuples())),
}
SAVED = [(",", "\n", "utf-8"), (";", "\r\n", "utf-8-sig"), ("\t", "\r", "utf-16")]
CURES = {"a pivot table": "layout=matrix", "an empty id": "skip_empty=true"}
"""Where a message offers several. Otherwise the first is taken."""


def cured(task, file, settings, cure=None):
    """The counts after following the advice of up to two refusals."""
    for _ in range(2):
        try:
            pipelines.inspect(task, file, settings=settings)
            break
        except UserError as error:
            advice = re.search(f"({cure})" if cure else r"set ((?:\w+=\S*[^\s,.] ?)+)", str(error))
            settings = settings | dict(word.split("=") for word in advice[1].split())
    counts = dict(pipelines.inspect(task, file, settings=settings).counts)
    counts["triples"] = sum(counts.get(split, 0) for split in ("train", "valid", "test"))
    return {name: counts[name] for name in RIGHT[task]}


@pytest.mark.parametrize(("separator", "end", "encoding"), SAVED)
@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_read_rightly_however_it_was_saved(tmp_path, name, separator, end, encoding):
    (task, header, rows), text = TABLES[name], io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end).writerows([header.split(","), *rows] if header else rows)
    (file := tmp_path / "data.csv").write_bytes(text.getvalue().encode(encoding))
    settings = {"encoding": encoding} if encoding == "utf-16" else {}
    assert cured(task, file, settings, CURES.get(name)) == RIGHT[task]


@pytest.mark.parametrize(
    ("task", "lines"),
    [
        ("link", ["32", *(f"{h} {t} {r}" for h, r, t in TRIPLES)]),
        ("rank", ['"user" "item" "rating"', *(f'"{n}" "{u}" "{i}" 3' for n, (u, i) in enumerate(PAIRS, 1))]),
        ("rank", [f"{u} {i} 3" + " 1600000000" * (n % 2) for n, (u, i) in enumerate(PAIRS)]),
    ],
    ids=["OpenKE", "R", "ragged"],
)
def test_other_programs_text_is_read_rightly(tmp_path, task, lines):
    (file := tmp_path / "data.txt").write_text("\n".join(lines))
    assert cured(task, file, {}) == RIGHT[task]


@pytest.mark.parametrize("ending", ["npy", "npz", "mat", "tns", "zip", "tar.gz"])
def test_arrays_and_archives_hold_the_same_tensor(tmp_path, ending):
    array, file = np.zeros((5, 4, 3)), tmp_path / f"data.{ending}"
    for n, cell in enumerate(CELLS):
        array[n % 5, n % 4, n % 3] = cell[3]
    cells = "".join(f"{i + 1} {j + 1} {k + 1} {array[i, j, k]}\n" for i, j, k in np.argwhere(array))
    (text := tmp_path / "data.tns").write_text(f"sptensor\n3\n5 4 3\n30\n{cells}")
    if ending == "mat":
        scipy.io.savemat(file, {"X": array})
    elif ending in ("npy", "npz"):
        (np.save if ending == "npy" else np.savez)(file, array)
    elif ending != "tns":
        with zipfile.ZipFile(file, "w") if ending == "zip" else tarfile.open(file, "w:gz") as archive:
            (archive.write if ending == "zip" else archive.add)(text, "data.tns")
    assert cured("tensor", file, {}) == RIGHT["tensor"]


def test_a_matrix_market_files_size_line_is_no_pair(tmp_path):
    scipy.io.mmwrite(file := tmp_path / "ratings.mtx", scipy.sparse.coo_array(PIVOT.to_numpy()))
    assert cured("rank", file, {}) == RIGHT["rank"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "LFS"),
        ("{'user': 1, 'item': 2}\n", "dict"),
    ],
)
def test_what_is_no_table_is_refused(tmp_path, text, cause):
    (file := tmp_path / "data.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        pipelines.inspect("rank", file)


def test_inspect_shows_three_rows_as_they_are_understood(tmp_path, capsys):
    pd.DataFrame(TRIPLES, columns=["s", "p", "o"])[["o", "s", "p"]].to_csv(file := tmp_path / "data.csv", index=False)
    assert cli.run(["inspect", "link", str(file)]) == 0
    shown = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  line")]
    assert shown == [
        f"  line {n}: head {h!r}, relation {r!r}, tail {t!r}" for n, (h, r, t) in enumerate(TRIPLES[:3], 2)
    ]


@pytest.mark.parametrize(
    ("task", "name"),
    [("link", "umls"), ("link", "codex-s"), ("link", "countries-s1"), ("rank", "ml-100k"), ("tensor", "nyc-taxi")],
)
def test_a_clean_public_set_raises_no_doubt(data_dir, task, name):
    assert not [each for each in pipelines.inspect(task, data_dir / name).warnings if re.search(r"set \w+=", each)]
