import subprocess
import sys

import pytest

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.cli import job_bundle
from pipelines.cluster import jobs
from pipelines.tasks.registry import get_task


@pytest.fixture
def pack(numbers, tmp_path, monkeypatch):
    monkeypatch.chdir(numbers.parent)
    return lambda line: job_bundle.pack(line.split(), tmp_path)


def test_code_and_small_data_travel_and_options_keep_their_meaning(pack, tmp_path):
    words = pack("search --trials 5 toy numbers.txt --no-prune --set x=0.1 --set k=1 --out /shared/run")
    assert words[:3] == ["search", "toy", "job-data/numbers.txt"]
    assert {"--trials=5", "--no-prune", "--set=x=0.1", "--set=k=1", "--out=/shared/run"} <= set(words)
    assert "--gpu" not in words
    assert (tmp_path / words[2]).read_text() == "1 2 3"
    assert all((tmp_path / package / "__init__.py").exists() for package in ("geoselect", "swift", "pipelines"))


def test_auto_travels_with_its_time(pack):
    words = pack("auto toy numbers.txt --time 5m --out /shared/run")
    assert (words[:3], "--time=5m" in words) == (["auto", "toy", "job-data/numbers.txt"], True)


@pytest.mark.parametrize("data", ["s3://bucket/numbers.txt", "/only/on/the/cluster"])
def test_data_that_is_elsewhere_is_left_to_the_cluster(pack, data):
    assert pack(f"train toy {data} --out /shared/run")[2] == data


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("results /shared/run", "train, search or reproduce"),
        ("train toy numbers.txt", "--out"),
        ("train toy numbers.txt --out run", "deleted with the job's own folder"),
        ("train toy numbers.txt --out s3://id:a/b@bucket/run", "must not hold a key"),
        ("train toy numbers.txt --out /run --set epoch=1", "did you mean epochs"),
        ("train toy numbres.txt --out /run", "Found no data"),
        ("reproduce everything --out /run", "no reproduction"),
        ("search toy numbers.txt --out /run --time 2", "with units"),
        ("auto toy numbers.txt --out /run --time 2", "with units"),
        ("search toy numbers.txt --out /run --start-from earlier", "does not travel"),
        ("search toy numbers.txt --out /run --trials 0", "--trials is 0"),
        ("train toy numbers.txt --out /run --workers 0", "--workers is 0"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(pack, line, message):
    with pytest.raises(UserError, match=message):
        pack(line)


def test_large_data_does_not_travel(pack, numbers, monkeypatch):
    monkeypatch.setattr(job_bundle, "MOST_BYTES", 4)
    with pytest.raises(UserError, match="copy it to S3"):
        pack("train toy numbers.txt --out /shared/run")
    assert pack(f"train toy {numbers} --out /shared/run")[2] == str(numbers)


@pytest.mark.parametrize(("more", "lacks"), [([], False), (["numpy>=99"], True), (["not-installed"], True)])
def test_the_package_check_notices_what_is_missing_or_old(more, lacks):
    command = [sys.executable, "-c", jobs._CHECK_PACKAGES, *jobs._requirements(), *more]
    assert subprocess.run(command).returncode == (jobs._LACKS_PACKAGES if lacks else 0)


@pytest.mark.parametrize(
    ("here", "data", "labels"),
    [("in", "x.tns", "side/y.csv"), (".", "in/x.tns", "side/y.csv"), (".", "in/x.tns", "in/side/y.csv")],
)
def test_a_file_that_a_setting_names_is_found_from_the_jobs_folder(tmp_path, monkeypatch, here, data, labels):
    (tmp_path / "in/side").mkdir(parents=True)
    (tmp_path / "in/x.tns").write_text("1 1 1 1\n")
    (tmp_path / "in/side/y.csv").write_text("sample,label\n1,a\n")
    (job := tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / here)
    words = job_bundle.pack(["train", "tensor", data, "--out=/run", f"--set=labels={labels}"], job)
    monkeypatch.chdir(job)
    task = get_task("tensor")
    found = task.inputs(storage.locate(words[2]), task.settings(labels=labels))
    assert [storage.read_bytes(file) for file in found] == [b"1 1 1 1\n", b"sample,label\n1,a\n"]
