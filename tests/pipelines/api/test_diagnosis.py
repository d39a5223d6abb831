import json
import tempfile

import pytest

from geoselect.kernels.gpu import contact as geoselect
from geoselect.kernels.portable import Kernels
from pipelines import cli, doctor
from pipelines.api import diagnosis
from swift.kernels.gpu import contact as swift
from swift.kernels.plain import TorchTransport


@pytest.fixture
def without_ray(monkeypatch):
    monkeypatch.setattr(diagnosis, "_ray", lambda: "left out")


def test_a_sound_machine_passes(ray_instance, capsys):
    import torch

    assert cli.run(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    found = {(each["topic"], each["name"]): each for each in report["findings"]}
    assert report["ok"]
    assert {topic for topic, _ in found} == {"versions", "processor", "kernels", "devices", "checks"}
    assert torch.__version__.startswith(found["versions", "torch"]["value"])
    assert "2 CPU(s)" in found["checks", "ray"]["value"]
    assert [each["ok"] for (topic, _), each in found.items() if topic == "checks"] == [True] * 3


def test_a_folder_that_cannot_be_written_fails_with_its_cure(without_ray, monkeypatch, tmp_path, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "file" / "folder"))
    assert cli.run(["doctor"]) == 1
    (failed,) = (line for line in capsys.readouterr().out.splitlines() if "FAILED" in line)
    assert "temporary folder" in failed
    assert failed.endswith("set TMPDIR")


def test_checking_a_gpu_that_is_not_there_is_refused(monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert cli.run(["doctor", "--gpu"]) == 2
    assert "finds no CUDA device" in capsys.readouterr().err


def test_every_kernel_gets_a_line_and_a_wrong_one_is_named(without_ray, monkeypatch):
    class Wrong(Kernels):
        def leads(self, scores, own):
            return super().leads(scores, own) + 1

    pytest.importorskip("triton")
    monkeypatch.setattr(diagnosis, "require_cuda", lambda: None)
    monkeypatch.setattr(diagnosis, "_gpus", lambda: ["cpu"])
    monkeypatch.setattr(geoselect, "_triton_kernels", Wrong)
    monkeypatch.setattr(swift, "_triton_transport", lambda: TorchTransport)
    lines = [each for each in doctor(gpu=True) if each.topic == "cpu"]
    assert len(lines) == len(geoselect.comparisons("cpu")) + len(swift.comparisons("cpu"))
    assert [each.name for each in lines if not each.ok] == ["geoselect leads"]
