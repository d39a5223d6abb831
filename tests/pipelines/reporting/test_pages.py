"""Reports on small real runs of each task, whose data has names that are markup."""

import http.server
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest

import pipelines
from pipelines.base import storage
from pipelines.base.settings import defaults
from pipelines.cluster.resources import demand_of
from pipelines.engine.trials import loop
from pipelines.engine.trials.spec import Spec
from pipelines.runs.layout import RunLayout
from pipelines.runs.manifest import Identity
from pipelines.runs.writer import RunWriter
from pipelines.tasks.contract import Worker
from pipelines.tasks.registry import get_task, task_reference
from tests.pipelines.reporting.browser import chromium

NAMES = ["<script>", "</svg><img src=x>", r"$\frac{a$ & $b", "{{ 6*7 }} 東京 🙂"]
LINK = {"pool": "P4+D4+E4", "k": 2, "epochs": 2, "valid_every": 1}
TENSOR = {"model": "cp-apr", "rank": 2, "epochs": 8, "folds": 2}
GATED = ["Curvatures", "Overall", "A piece of the training graph", "The data's curvature", "Validation by epoch"]
HEADINGS = {
    "link": [*GATED, "By relation"],
    "rank": [*GATED, "By the users' activity"],
    "tensor": ["Ranking", "Fit against rank", "Stability across seeds", "Component 2"],
}


def write_data(task, file):
    names = [*NAMES, *(f"n{number}" for number in range(8))]
    if task == "link":
        rows = [(names[n], NAMES[step], names[(n + step + 1) % 12]) for n in range(12) for step in range(4)]
    elif task == "rank":
        rows = [(f"u{user}", names[(user + step) % 8]) for user in range(8) for step in range(6)]
    else:
        words = [names[:6], names[6:]]
        rows = [
            (f"s{s}", words[s % 2][w], f"h{s % 2}{h}", NAMES[s % 2]) for s in range(20) for w in range(6) for h in "ab"
        ]
    header = {"link": ("head", "relation", "tail"), "rank": ("user", "item"), "tensor": ("s", "<b>", "hour", "label")}
    file.write_text("".join("\t".join(row) + "\n" for row in [header[task], *rows]), encoding="utf-8")
    return storage.locate(file)


@pytest.fixture(scope="module")
def runs(in_process, tmp_path_factory):
    """Trained in this process, which is much quicker than a search; then moved, and their data deleted."""
    wanted = {
        "link": {"link": [LINK], "transe": [{"model": "transe", "pool": "E4", "epochs": 1}]},
        "rank": {"rank": [LINK], "paper": [{"model": "paper", "epochs": 1}], "ease": [{"model": "ease"}]},
        "tensor": {"tensor": [TENSOR | {"rank": 1}, TENSOR, TENSOR | {"seed": 1}]},
    }
    made, moved = tmp_path_factory.mktemp("made"), tmp_path_factory.mktemp("moved")
    with in_process():
        for name, by_run in wanted.items():
            task, shards = get_task(name), made / f"{name}-shards"
            shards.mkdir()
            data, shards = write_data(name, made / f"{name}.tsv"), storage.locate(shards)
            summary = task.prepare(data, task.settings(**next(iter(by_run.values()))[0]), shards)
            for run, trials in by_run.items():
                train(task, summary, shards, RunLayout(storage.locate(made / run)), trials)
                shutil.move(made / run, moved / run)
    shutil.rmtree(made)
    return moved


def train(task, summary, shards, layout, trials):
    identity = Identity(task.name, "train", "abc", trials, defaults(task))
    writer = RunWriter(layout, task, identity, dataset=NAMES[1], summary=summary, check_lock=lambda: None)
    for values in trials:
        plan = writer.add_plan("final", task.settings(**values).model_dump())
        place = (task_reference(task.name), plan.trial, "final", plan.settings, task.objective(summary), shards)
        done = loop.run_trial(Spec(*place, "abc", layout, demand_of(1, 1, False)), Worker())
        figures = {f"{split}_{k}": v for split in ("valid", "test") for k, v in getattr(done, split).items()}
        writer.add_row(plan, {"status": done.status, "data_hash": "abc", "seconds": done.seconds} | figures)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("install chromium to open the reports in a browser")
    with chromium(program, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def page_of(tmp_path, *runs):
    pipelines.report(*runs, out=tmp_path / "report.html")
    return (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("task", ["link", "rank", "tensor"])
def test_a_report_opens_cleanly_and_shows_markup_in_names_as_text(runs, browser, tmp_path, task):
    page_of(tmp_path, runs / task)
    visit = browser.visit(tmp_path / "report.html")
    assert (visit.errors, visit.requests) == ([], [])
    assert browser.evaluate("document.querySelectorAll('script, img, b').length") == 0
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    headings = browser.evaluate("[...document.querySelectorAll('h3, h4')].map(e => e.textContent)")
    assert set(HEADINGS[task]) <= set(headings)
    for selector in ["td"] if task == "tensor" else ["td", "svg text"]:
        shown = f"[...document.querySelectorAll('{selector}')].filter(e => e.getBoundingClientRect().width > 0)"
        assert set(NAMES) <= set(browser.evaluate(f"{shown}.map(e => e.textContent)"))


def test_the_browser_notices_errors_and_requests(runs, browser, tmp_path):
    with http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/missing.png"
        planted = f"<img src='{url}'><script>console.error('logged'); throw new Error('thrown')</script>"
        (tmp_path / "plain.html").write_text(planted)
        (tmp_path / "guarded.html").write_text(page_of(tmp_path, runs / "ease") + planted, encoding="utf-8")
        plain, guarded = (browser.visit(tmp_path / f"{name}.html") for name in ("plain", "guarded"))
        server.shutdown()
    assert plain.requests == [url]
    assert all(any(word in error for error in plain.errors) for word in ("logged", "thrown"))
    # A report's own policy would stop both, and that is noticed too.
    assert sum("Content Security Policy" in error for error in guarded.errors) == 2


def test_the_command_reports_on_runs_of_all_tasks_without_loading_ray(runs, tmp_path):
    folders = [str(runs / name) for name in ("transe", "ease", "paper", "tensor")]
    program = "import sys; from pipelines import cli; sys.exit(cli.run(sys.argv[1:]) or 'ray' in sys.modules)"
    command = [sys.executable, "-c", program, "report", *folders, "--out", "all.html"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "OMP_NUM_THREADS": "1"}, check=True)
    page = (tmp_path / "all.html").read_text(encoding="utf-8")
    assert re.findall(r"The model (\w+) has no spaces", page) == ["transe", "ease"]
    assert page.count("<h3>What the gate chose") == 1
    assert page.count("The triangle estimate") == 3


def test_a_pair_is_reported_under_the_spaces_that_its_exported_logits_choose(runs):
    from geoselect import RankModel

    run = pipelines.open_run(runs / "paper")
    tables = get_task("rank").answers(run.model(), run.settings()).export().tables
    users, items = np.indices((8, 8)).reshape(2, -1)
    logits = sum(np.array(tables[n]["logits"].to_pylist())[c] for n, c in (("users", users), ("items", items)))
    chosen = RankModel.from_arrays(run.model().arrays, run.settings()).chosen(users, items)
    np.testing.assert_array_equal(chosen, np.sort(np.argsort(-logits)[:, :2]))


def test_planted_components_are_named_and_stable_and_a_folder_without_the_seeds_factors_opens(runs, tmp_path):
    run = shutil.copytree(runs / "tensor", tmp_path / "run")
    page = page_of(tmp_path, run)
    leading = [re.findall(r">(h\d)[ab]<", card)[:2] for card in page.split("<h4>Component ")[1:]]
    assert sorted(leading) == [["h0", "h0"], ["h1", "h1"]]
    assert float(re.search(r"The mean is (\S+) over 2 seeds", page)[1]) > 0.95
    assert "<h4>Fit against rank" in page
    shutil.rmtree(run / "compared")
    assert "which this folder does not hold" in page_of(tmp_path, run)
