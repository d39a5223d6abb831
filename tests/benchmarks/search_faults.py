"""Kill the driver, a worker or a node at 20 random moments of one search, and check what is left.

python -m tests.benchmarks.search_faults [SEED]
"""

import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from pipelines.runs import open_run
from tests.pipelines.cluster import harness
from tests.pipelines.cluster.harness import wait_until
from tests.pipelines.toy_runs import events, start_command

FAULTS, TRIALS, EPOCHS = 20, 50, 10


def main(folder, seed):
    chance, out, trace = random.Random(seed), folder / "run", folder / "trace"
    (folder / "numbers.txt").write_text("1 2 3")
    command = ["search", "toy", folder / "numbers.txt", "--out", out, f"--trials={TRIALS}", "--seeds=1", "--no-prune"]
    command += [f"--set=epochs={EPOCHS}", "--set=pause=0.3", f"--set=trace={trace}"]
    began, faults = time.time(), Counter()
    with harness.cluster() as cluster, open(folder / "log", "w") as log:
        nodes = [cluster.add_node(num_cpus=1) for _ in range(2)]
        environment = cluster.environment | {"RAY_ADDRESS": cluster.address}
        driver = start_command(*command, environment=environment, stderr=log)
        # Moments are counted in epochs, and each waits for a new one, so that a slow machine meets the same faults.
        for moment in sorted(chance.sample(range(TRIALS * EPOCHS // 2), FAULTS)):
            due = max(moment, len(events(trace)))
            wait_until(lambda due=due, driver=driver: len(events(trace)) > due or driver.poll() is not None)
            time.sleep(chance.uniform(0, 0.5))
            assert driver.poll() is None, f"the search ended early: {(folder / 'log').read_text()}"
            faults[victim := chance.choice(["driver", "worker", "node"])] += 1
            if victim == "driver":
                driver.kill()
                driver.communicate()
                wait_until(lambda: not cluster.in_use())
                driver = start_command(*command, environment=environment, stderr=log)
            elif victim == "worker":
                with suppress(ProcessLookupError):
                    os.kill(events(trace)[-1]["pid"], signal.SIGKILL)
            else:
                cluster.remove_node(nodes.pop(chance.randrange(len(nodes))))
                nodes.append(cluster.add_node(num_cpus=1))
        driver.communicate()
        assert driver.returncode == 0, (folder / "log").read_text()
        wait_until(lambda: not cluster.in_use(), 60)

    table = pd.read_parquet(out / "results")
    assert table["trial"].tolist() == list(range(1, TRIALS + 2))
    assert set(zip(table["status"], table["epochs_run"], strict=True)) == {("complete", EPOCHS)}, table[
        "error"
    ].unique()
    files = [pq.read_table(file) for file in out.rglob("*.parquet")]
    steps = [np.random.default_rng([0, epoch, 0]).random(3) for epoch in range(1, EPOCHS + 1)]
    np.testing.assert_allclose(open_run(out).model().arrays["weights"], 6 * np.sum(steps, axis=0))
    print(f"Killed {dict(faults)} in {time.time() - began:.0f} s")
    print(f"{TRIALS} of {TRIALS} trials and the final, each once and complete; {len(files)} Parquet files readable")
    print(
        f"{len(events(trace)) - len(table) * EPOCHS} of {len(table) * EPOCHS} epochs were run twice; all CPUs are free"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 0)
