import json
import shlex
import subprocess
import sys

import pytest
import typer

from pipelines import cli
from pipelines.cli.examples import EXAMPLES
from pipelines.engine import driver


@pytest.fixture
def geoswift(capsys, monkeypatch, tmp_path):
    """Runs a command line that must get nowhere near Ray."""
    monkeypatch.setattr(driver, "ray_session", lambda **_: pytest.fail("Ray was started"))
    monkeypatch.chdir(tmp_path)

    def run(line):
        return cli.run(line.split()), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train lynx {data} --out run", "no task 'lynx'; choose from link, rank, tensor"),
        ("train toy missing.txt --out run", "Found no data at missing.txt"),
        ("train toy {data} --out run --set epoch=3", "no setting 'epoch'; did you mean epochs?"),
        ("train toy {data} --out run --set epochs", "write --set KEY=VALUE"),
        ("train toy {data} --out run --set epochs=many", "Bad setting epochs='many': it should be a valid integer"),
        ("train toy {data} --out run --set k=6", "k is 6 but size is 5"),
        ("train link {data} --out run --set pool=2E8 --set k=3", "3"),
        ("train toy {data} --out run --workers 0", "--workers is 0"),
        ("train toy {data} --out run --workers two", "Invalid value for '--workers'"),
        ("train toy {data} --out run --config missing.yaml", "Cannot read the config file"),
        ("train toy {data} --out {data}", "is a file"),
        ("train toy {data} --out {data}/run", "give another --out"),
        ("train toy {data} --out nope://run", "Cannot open nope://run"),
        ("train toy {data} --out s3://id:secret@bucket/run", "must not hold a key"),
        ("train toy {data} --out s3://bucket/run?region=x&Secret_Key=secret", "must not hold a key"),
        ("train toy {data}", "--out"),
        ("search toy {data} --out run --set x=2", "Bad setting x='2'"),
        ("search toy {data} --out run --trials 0", "--trials is 0"),
        ("search toy {data} --out run --time 2", "with units"),
        ("search toy {data} --out run --trials-per-gpu 2", "needs --gpu"),
        ("search toy {data} --out run --start-from nowhere", "is not a run"),
        ("results nowhere", "is not a run"),
        ("results run --format xml", "markdown"),
        ("reproduce everything --out run", "no reproduction 'everything'"),
        ("jobs list --address head:6379", "not a URL"),
        ("trian", "train"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(geoswift, numbers, tmp_path, line, message):
    status, out, err = geoswift(line.format(data=numbers))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert "secret" not in err
    assert not (tmp_path / "run").exists()


def test_a_gpu_that_is_not_there_is_refused(geoswift, numbers, monkeypatch):
    monkeypatch.setattr(driver, "will_embed", lambda: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    status, _, err = geoswift(f"train toy {numbers} --out run --gpu")
    assert status == 2
    assert "no CUDA device; leave out --gpu" in err


def test_set_overrides_the_config_file(geoswift, numbers, tmp_path):
    (tmp_path / "c.yaml").write_text("scale: 2\nspace:\n  x: [0.1, 0.2]\n")
    assert json.loads(geoswift(f"inspect toy {numbers} --config c.yaml --json")[1])["total"] == 12
    assert geoswift(f"inspect TOY {numbers} --config c.yaml --set Scale=3")[1] == "total: 18\n"


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_help_ends_with_an_example_that_the_command_accepts(name, geoswift):
    status, shown, _ = geoswift(f"{name} --help")
    program, *words = shlex.split(shown.partition("Example:")[2])
    assert (status, program, words[: len(name.split())]) == (0, "geoswift", name.split())
    command = typer.main.get_command(cli.app)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context(name, words)


def test_help_imports_nothing_heavy():
    heavy = "{'ray', 'torch', 'pandas', 'pyarrow', 'numpy', 'optuna', 'pydantic'}"
    code = f"import sys; from pipelines.cli import run; run(['--help']); print({heavy} & sys.modules.keys())"
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "search" in shown
    assert shown.endswith("set()\n")


@pytest.mark.parametrize("content", ['{"format": "csv"}', '{"format": 1}', "[]"])
def test_a_run_json_of_another_program_is_refused(geoswift, tmp_path, content):
    (tmp_path / "run.json").write_text(content)
    status, _, err = geoswift("results .")
    assert status == 2
    assert "not a readable record of a run" in err
