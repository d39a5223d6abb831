"""How long the command takes to start."""

import subprocess
import sys

from tests.benchmarks.harness import row, seconds


@row
def start_help(bench):
    """`geoswift --help`, from a new process."""

    def ask():
        subprocess.run([sys.executable, "-m", "pipelines", "--help"], check=True, capture_output=True)

    bench.record("geoswift --help", [seconds(ask) for _ in range(3 * bench.rounds)], "s", at_most=0.3)
