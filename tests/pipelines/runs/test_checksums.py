"""One flipped bit, anywhere in any file of a run, is noticed and gives the file's name."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors.numpy

import pipelines
from geoselect.tables import mapped
from pipelines import cli
from pipelines.base import checksums, storage
from pipelines.base.errors import Damaged
from pipelines.tasks.model_files import read_arrays, write_arrays, write_rows
from pipelines.tasks.registry import get_task

RELEASED = Path(__file__).parents[2] / "released" / "format-2"
TABLE = pa.table({"id": ["a", "b", "c"], "count": [1, 2, 3]})
ARRAYS = {"embeddings": np.arange(30, dtype=np.float32).reshape(10, 3), "sizes": np.arange(3)}
KINDS = {
    "json": (storage.write_json, storage.read_json, {"trial": 3}),
    "text": (storage.write_text, storage.read_text, "Traceback:\nIt broke\n"),
    "table": (storage.write_table, storage.read_table, TABLE),
    "rows": (write_rows, storage.read_table, TABLE),
    "arrays": (write_arrays, read_arrays, ARRAYS),
    "mapped arrays": (write_arrays, read_arrays, ARRAYS),
}


def flipped(content, bit):
    damaged = bytearray(content)
    damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


@pytest.mark.parametrize("kind", KINDS)
def test_a_flipped_bit_in_any_byte_of_a_file_is_noticed(kind, tmp_path, monkeypatch):
    write, read, value = KINDS[kind]
    if kind == "mapped arrays":
        monkeypatch.setattr(mapped, "LARGE_BYTES", 100)
    write(location := storage.locate(file := tmp_path / "file"), value)
    np.testing.assert_equal(read(location), value)
    whole = file.read_bytes()
    for byte in range(len(whole)):
        file.write_bytes(flipped(whole, 8 * byte + byte % 8))
        with pytest.raises(Damaged):
            read(location)


@pytest.mark.parametrize("length", [0, 99, 100, 101, 5000])
def test_a_file_written_in_pieces_is_checked_in_pieces(length, monkeypatch):
    monkeypatch.setattr(checksums, "_TAIL_BYTES", 100)
    content = np.random.default_rng(0).bytes(length) + f"{checksums.KEY} {checksums.BLANK} end".encode()
    with checksums.filling_in(stream := io.BytesIO()) as sink:
        for piece in (content[:7], content[7:-9], content[-9:]):
            sink.write(piece)
    whole = stream.getvalue()
    assert whole == checksums.filled_in(content)
    assert checksums.check(io.BytesIO(whole))
    for byte in range(0, len(whole), 7):
        with pytest.raises(ValueError, match="checksum"):
            checksums.check(io.BytesIO(flipped(whole, 8 * byte)))


@pytest.fixture(scope="module")
def searched(tmp_path_factory, in_process):
    folder = tmp_path_factory.mktemp("checksums")
    data = get_task("rank").demo(folder)[0]
    with in_process():
        pipelines.search("rank", data, out=folder / "run", settings={"model": "ease"}, trials=1, seeds=1)
    return folder / "run"


@pytest.fixture
def run(searched, tmp_path):
    return shutil.copytree(searched, tmp_path / "run")


def test_a_run_has_a_checksum_in_every_file_and_other_programs_read_it(run, capsys):
    files = sorted(file for file in run.rglob("[!.]*") if file.is_file())
    verification = pipelines.verify(run)
    assert (sorted(run / name for name in verification.checked), verification.unchecked) == (files, [])
    assert cli.run(["verify", str(run)]) == 0
    assert capsys.readouterr().out == f"Files that match their checksums: {len(files)}\n"
    assert list(pd.read_parquet(run / "results").stage) == ["search", "final"]
    assert json.loads((run / "best.json").read_text())["trial"] == 2
    assert safetensors.numpy.load_file(run / "models" / "000002" / "weights.safetensors")


def test_a_flipped_bit_in_a_run_changes_no_answer_and_verify_names_its_file(run):
    def answers():
        return pipelines.predict(run, ["user0"]).to_dict(), pipelines.open_run(run).rows()

    expected, random, refused = answers(), np.random.default_rng(0), set()
    for file in sorted(file for file in run.rglob("[!.]*") if file.is_file()):
        whole = file.read_bytes()
        file.write_bytes(flipped(whole, random.integers(8 * len(whole))))
        with pytest.raises(pipelines.UserError, match=f"^{file} is damaged; "):
            pipelines.verify(run)
        try:
            assert answers() == expected
        except pipelines.UserError as error:
            refused |= {file.relative_to(run).parts[0]} if str(error).startswith(str(file)) else {str(error)}
        file.write_bytes(whole)
    assert refused == {"run.json", "best.json", "models", "results", "trials"}


def test_verify_names_all_damaged_and_lost_files_in_one_line(run, capsys):
    (run / "history" / "000001.parquet").write_bytes(b"")
    (run / "standing.json").write_text("{}")
    (run / "models" / "000002" / "items.parquet").unlink()
    assert cli.run(["verify", str(run)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert all(
        part in line for part in ("1.parquet is damaged", "standing.json is damaged", "items.parquet is missing")
    )


def test_a_folder_that_is_no_run_is_not_verified(tmp_path):
    with pytest.raises(pipelines.UserError, match="is not a run"):
        pipelines.verify(tmp_path)


def test_verify_says_that_a_released_run_has_no_checksums(tmp_path, capsys):
    shutil.unpack_archive(RELEASED / "rank-updated.zip", tmp_path)
    assert cli.run(["verify", str(tmp_path / "run")]) == 0
    assert "checksums: 0\nFiles without a checksum" in capsys.readouterr().out


def test_a_damaged_name_in_weights_without_a_checksum_is_no_key_error(tmp_path):
    shutil.unpack_archive(RELEASED / "link-updated.zip", tmp_path)
    (weights,) = tmp_path.glob("run/models/*/weights.safetensors")
    weights.write_bytes(weights.read_bytes().replace(b'"embeddings"', b'"embeddingr"'))
    with pytest.raises(pipelines.UserError, match=r"weights\.safetensors is without its array embeddings"):
        pipelines.evaluate(tmp_path / "run")
