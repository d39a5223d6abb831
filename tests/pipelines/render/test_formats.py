import csv
import io
import shutil
import string
import subprocess

import pandas as pd
import pytest

from pipelines.render.formats import FORMATS
from pipelines.reproduce.study import publish
from pipelines.runs.layout import subrun

AWKWARD = [string.punctuation, "[1cm]", "*", r"\input{x}", "Łódź café 知识 😀", "a\nb\x1b[31m", "=1+1"]
ROWS = [{"name_%": name, "score": 0.5, "score_std": 0.25} for name in AWKWARD]


def test_latex_compiles_whatever_the_names_hold(tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    body = FORMATS["latex"](ROWS)
    (tmp_path / "t.tex").write_text(f"\\documentclass{{article}}\\begin{{document}}\n{body}\n\\end{{document}}\n")
    ran = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert ran.returncode == 0, ran.stdout


def test_latex_keeps_names_as_text():
    assert r"\textbackslash{}input\{x\}" in FORMATS["latex"](ROWS)
    assert r"caf\'{e} {[}U+77E5{]}" in FORMATS["latex"](ROWS)
    assert r"0.5000 $\pm$ 0.2500" in FORMATS["latex"](ROWS)


def test_markdown_keeps_names_as_text():
    rows = [{"valid_mrr": "a|b <i> _c_ [d](e)"}]
    header, _, line = FORMATS["markdown"](rows).splitlines()
    assert (header.split()[1], line) == ("valid_mrr", r"| a\|b \<i\> \_c\_ \[d\](e) |")


def test_a_table_has_one_line_a_row_and_no_escape_codes():
    assert len(FORMATS["table"](ROWS).splitlines()) == len(ROWS) + 2
    assert "\x1b" not in FORMATS["table"](ROWS)


def test_csv_makes_no_formula_of_text_and_leaves_numbers_alone():
    assert list(csv.reader(io.StringIO(FORMATS["csv"]([{"a": "=1+1", "b": -1}])))) == [["a", "b"], ["'=1+1", "-1"]]


def test_a_reproduction_prints_and_keeps_its_table(tmp_path, capsys):
    publish(str(tmp_path), [{"model": "a", "map": 0.5, "map_std": 0.1}, {"model": "b", "paper": 0.2}], caption="MAP")
    assert "0.5000 ± 0.1000" in capsys.readouterr().out
    assert pd.read_parquet(tmp_path / "table.parquet").columns.tolist() == ["model", "map", "map_std", "paper"]
    assert subrun("s3://bucket/runs/?region=x", "a") == "s3://bucket/runs/a?region=x"


@pytest.mark.parametrize("keys", ["abc", "aab"])
def test_a_wide_table_goes_on_below_and_loses_no_cell(monkeypatch, keys):
    monkeypatch.setenv("COLUMNS", "80")
    rows = [{"name": key} | {f"metric_{n}": 100 * row + n for n in range(20)} for row, key in enumerate(keys)]
    text = FORMATS["table"](rows)
    assert max(map(len, text.splitlines())) <= 80
    blocks = [[line.split() for line in block.splitlines()] for block in text.split("\n\n")]
    assert {"".join(line[0] for line in block[2:]) for block in blocks} == {"abc" if keys == "abc" else "123"}
    assert [cell for block in blocks for cell in block[-1][1:]][-20:] == [str(200 + n) for n in range(20)]
