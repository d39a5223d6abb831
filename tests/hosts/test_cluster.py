"""`make cluster-test`: jobs on hosts that share no disk, with a real S3 server. The tests run in order."""

import io
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
from pyarrow.fs import FileSelector

from pipelines import open_run, predict
from pipelines.base import storage
from pipelines.cluster.jobs import Jobs
from pipelines.tasks.registry import get_task
from tests.benchmarks.commands import assignments
from tests.benchmarks.scale import SETTINGS, write_graph
from tests.hosts.hosts import JOBS, Hosts, uri
from tests.pipelines.cluster.harness import wait_until

TRIALS = int(os.environ.get("GEOSWIFT_CLUSTER_TRIALS", 1000))
SMALL = "--set=pool=D8+E8", "--set=lr_decay=1", "--set=patience=1000", "--no-prune", "--seeds=0"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    return Hosts(tmp_path_factory.mktemp("hosts"))


@pytest.fixture(scope="module")
def cluster(hosts):
    hosts.start_head()
    hosts.join("a", "b", "c")
    return hosts


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """Gives the words of a search of the learning rate on a graph of 1,000 triples."""
    data = get_task("link").demo(folder := tmp_path_factory.mktemp("graph"))[0]
    (folder / "space.yaml").write_text("space:\n  lr: {low: 0.001, high: 0.1, log: true}\n")

    def words(out, trials, epochs):
        sizes = f"--trials={trials}", f"--set=epochs={epochs}", f"--set=valid_every={epochs}"
        return ["search", "link", str(data), f"--config={folder}/space.yaml", f"--out={uri(out)}", *SMALL, *sizes]

    return words


def geoswift(*arguments):
    done = subprocess.run([sys.executable, "-m", "pipelines", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def run_job(*words):
    return geoswift("submit", "--wait", "--", *words).stderr


def test_a_large_file_is_published_whole_in_little_memory(hosts):
    program = f"""
from pipelines.base import storage
from tests.benchmarks.harness import peak_gb
file = storage.locate({uri("large")!r})
storage.write_bytes(file, block := bytes(1 << 20))
before = peak_gb()
with storage.writing(file) as stream:
    for _ in range(600):
        stream.write(block)
print(file.filesystem.get_file_info(file.path).size, peak_gb() - before)
"""
    size, extra = subprocess.check_output([sys.executable, "-c", program]).split()
    print(f"\nA file of 600 MiB took {1000 * float(extra):.0f} MB more memory")
    assert int(size) == 600 << 20
    assert float(extra) < 0.2


def test_data_on_s3_is_prepared_there_and_trained_on_two_hosts(cluster, tmp_path):
    write_graph(tmp_path / "data", 100_000, 2_600_000)
    for file in (tmp_path / "data").iterdir():
        storage.copy(storage.locate(file), storage.locate(uri(f"graph/{file.name}")))
    run_job(
        "train", "link", uri("graph"), "--out", uri("two"), "--workers=2", *assignments(SETTINGS | {"refit": False})
    )
    run = open_run(uri("two"))
    assert (run.best()["workers"], run.best()["partitions_run"]) == (2, 4)
    assert run.summary.counts["train"] + run.summary.counts["duplicates"] == 2_600_000 - 200
    assert len(predict(run, [("7", "3", "?")])) == 10


def test_auto_makes_a_jury_across_hosts(cluster, tmp_path):
    data = get_task("rank").demo(tmp_path)[0]
    run_job("auto", "rank", data, "--out", uri("auto"), "--time=90s")
    rows = open_run(uri("auto")).results()
    assert "complete" in set(rows[rows.model == "jury"].status)
    assert len(predict(uri("auto"), top=1))


def test_a_large_search_outlives_hosts_its_store_and_its_head(cluster, search):
    words, folder = search("large-search", TRIALS, 4), storage.locate(uri("large-search/results"))
    tables, errors, done = [], [], threading.Event()

    def watch():
        while not done.wait(15):
            try:
                shown = geoswift("results", uri("large-search"), "--format=csv", f"--top={TRIALS}").stdout
                tables.append(pd.read_csv(io.StringIO(shown)))
            except AssertionError as error:
                errors.append(error)

    def after(share):
        while len(storage.names(folder)) <= share * TRIALS:
            assert Jobs(JOBS).status(job).exit_status is None, Jobs(JOBS).logs(job)
            time.sleep(2)
        print(f"{share:.0%} of the trials after {time.time() - began:.0f} s", flush=True)

    began, job = time.time(), geoswift("submit", "--", *words).stdout.strip()
    after(0.02)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    after(0.15)
    cluster.lose("b")
    after(0.25)
    cluster.join("d")
    after(0.45)
    cluster.stop_s3()
    time.sleep(30)
    cluster.start_s3()
    after(0.7)
    log = Jobs(JOBS).logs(job)
    cluster.lose("head")
    time.sleep(5)
    before = open_run(uri("large-search")).results()
    # A node cannot join another head.
    cluster.lose_all()
    cluster.start_head()
    cluster.join("a", "c", "d")
    resumed = run_job(*words)
    done.set()
    watcher.join()
    print(f"All after {time.time() - began:.0f} s; `results` was asked {len(tables)} times")

    assert "does not answer" in log
    assert f"Resuming after {len(before)} trials" in resumed
    rows = pd.read_parquet(folder.path, filesystem=folder.filesystem)
    assert rows.trial.tolist() == list(range(1, TRIALS + 1))
    assert set(rows.status) == {"complete"}
    assert rows.set_index("trial").seconds[before.trial].tolist() == before.seconds.tolist()
    assert errors == []
    assert all(table.trial.is_unique for table in tables)
    assert list(map(len, tables)) == sorted(map(len, tables))
    assert len(tables[-1]) > len(tables[0])


def test_workers_spend_their_time_inside_trials(cluster, search):
    run_job(*search("pace", 6, 200))
    epochs = round(200 * 5 / open_run(uri("pace")).results().seconds[3:].median())
    run_job(*search("busy", 45, epochs))
    rows, folder = open_run(uri("busy")).results(), storage.locate(uri("busy/results"))
    written = {
        file.base_name: file.mtime.timestamp() for file in folder.filesystem.get_file_info(FileSelector(folder.path))
    }
    ends = np.array([written[f"{trial:06}.parquet"] for trial in rows.trial])
    # From when every host has had its first trial to when the first has had its last.
    start, stop = np.sort(ends)[[4, -3]]
    share = (ends.clip(start, stop) - (ends - rows.seconds).clip(start, stop)).sum() / (3 * (stop - start))
    print(
        f"\nTrials of {rows.seconds.median():.1f} s took {share:.1%} of three workers' time over {stop - start:.0f} s"
    )
    assert rows.seconds.median() < 6.5
    assert share >= 0.85


def test_workers_that_cannot_connect_say_so(hosts, search):
    hosts.lose_all()
    hosts.start_head()
    hosts.join("a", "c", GLOO_SOCKET_IFNAME="lo")
    data = search("", 1, 1)[2]
    with pytest.raises(AssertionError, match=r"lost each other.*GLOO_SOCKET_IFNAME"):
        run_job("train", "link", data, "--out", uri("apart"), "--workers=2", "--set=pool=D8+E8")


def test_a_job_installs_what_the_hosts_lack(hosts, search, monkeypatch):
    hosts.lose_all()
    monkeypatch.setattr(hosts, "image", "lacking")
    hosts.start_head()
    hosts.join("a")
    with pytest.raises(subprocess.CalledProcessError):
        hosts.on("a", "python", "-c", "import lazy_loader")
    assert "each node will install" in run_job(*search("installed", 2, 4))
    assert len(open_run(uri("installed")).rows()) == 2


def test_the_autoscaler_starts_nodes_for_a_search_and_ends_them(hosts, search):
    hosts.lose_all()
    head = "ray.head.default"  # The fake provider knows the head by no other name.
    kinds = {head: ({"CPU": 0}, 0), "worker": ({"CPU": 1, "object_store_memory": 100_000_000}, 2)}
    provider = {"type": "fake_multinode", "use_node_id_as_ip": True, "disable_node_updaters": True}
    hosts.start_head(
        {
            "cluster_name": "fake",
            "max_workers": 2,
            "upscaling_speed": 1.0,
            "idle_timeout_minutes": 0.15,
            "provider": provider | {"disable_launch_config_check": True},
            "head_node_type": head,
            "available_node_types": {
                name: {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}
                for name, (resources, most) in kinds.items()
            },
            **{name: [] for name in ("initialization_commands", "setup_commands", "cluster_synced_files")},
            **{f"{kind}_{name}_commands": [] for kind in ("head", "worker") for name in ("setup", "start_ray")},
            "file_mounts": {},
            "auth": {},
        }
    )
    job = geoswift("submit", "--", *search("scaled", 8, 4)).stdout.strip()
    wait_until(lambda: hosts.raylets("head") == 3)
    assert "waiting for the autoscaler" in geoswift("jobs", "logs", job, "--follow").stderr
    assert len(open_run(uri("scaled")).rows()) == 8
    wait_until(lambda: hosts.raylets("head") == 1)
