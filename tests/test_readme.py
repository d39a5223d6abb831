import re
from pathlib import Path

import pytest

from pipelines.engine import executors, training
from pipelines.tasks.registry import TASKS

README = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"^```python\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("task", TASKS)
def test_the_readme_shows_each_task_in_under_ten_lines(task):
    assert any(f'"{task}"' in example and len(example.splitlines()) < 10 for example in EXAMPLES)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_a_readme_example_runs_on_its_own(example, ray_instance, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "on_ray_train", lambda schedule, flexible: executors.in_this_process(schedule))
    exec(example, {"__name__": "__main__"})
