"""Prove the GPU kernels on a borrowed machine: run the CUDA tests, then time them beside their rivals.

It needs no Ray, no network and no data. docs/gpu.md lists the packages.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = "tests/gpu", "tests/swift/test_devices.py", "tests/geoselect/test_link_training.py"
TEST_SECONDS, ALL_SECONDS = 240, 540
"""No measurement starts after the second."""
ROUNDS, CELL_SECONDS = 5, 3.0
CONTENDERS = "triton", "graph", "torch", "straightforward", "products"


def run_tests():
    """Whether they passed, and pytest's last line. The project's own conftest needs Ray."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider", *TESTS]
    command += ["-k", "not (ahead_of_time or test_link_training) or cuda"]
    try:
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=TEST_SECONDS)
    except subprocess.TimeoutExpired:
        return False, f"stopped after {TEST_SECONDS} s"
    print(done.stdout, file=sys.stderr)
    return done.returncode == 0, done.stdout.strip().rpartition("\n")[2] or "pytest did not start"


def rate(contender, rounds):
    """The median of the work done in a second, after one call that compiles and fills the caches."""
    import torch

    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    call, rates, spent = contender(), [], 0.0
    call()
    while len(rates) < rounds and spent < CELL_SECONDS:
        wait()
        began = time.perf_counter()
        work = call()
        wait()
        spent += (seconds := time.perf_counter() - began)
        rates.append(work / seconds)
    return statistics.median(rates) if rates else "ran"


def cell(contender, rounds, deadline):
    """A rate, or the reason why there is none."""
    import gc

    import torch

    if contender is None:
        return "-"
    if time.monotonic() > deadline:
        return "no time left"
    try:
        return rate(contender, rounds)
    except (torch.OutOfMemoryError, MemoryError):
        return "out of memory"
    except Exception:
        traceback.print_exc()
        return "FAILED"
    finally:
        gc.collect()
        torch.cuda.empty_cache()


def line(row, cells):
    """Only two figures that were both measured give a ratio, and only a measured figure meets a target."""
    found = dict(cells)
    for rival in ("torch", "products"):
        both = isinstance(cells["triton"], float) and isinstance(cells[rival], float)
        found[f"x {rival}"] = cells["triton"] / cells[rival] if both else "-"
    verdicts = [
        f"{name} >= {least:,}: "
        + ("not measured" if isinstance(found[name], str) else "met" if found[name] >= least else "MISSED")
        for name, least in row.targets.items()
    ]
    shown = [x if isinstance(x, str) else f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in found.values()]
    return f"| {' | '.join([row.name, *shown, '; '.join(verdicts)])} |"


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.gpu", description=__doc__)
    parser.add_argument("--dry", action="store_true", help="run it all once at tiny sizes on the CPU, and time nothing")
    parser.add_argument("--no-tests", action="store_true", help="leave out the tests")
    parser.add_argument("--out", type=Path, metavar="FILE.md", help="gets the table too, anew after each row")
    given, deadline = parser.parse_args(), time.monotonic() + ALL_SECONDS
    os.environ["TRITON_INTERPRET"] = str(int(given.dry))  # Read when Triton is imported.

    import torch

    if not given.dry and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no CUDA device; --dry checks this script without one")
    passed, summary = (True, "not run") if given.no_tests else run_tests()

    from tests.benchmarks import gpu_plain, gpu_rows

    gpu_plain.check()
    where = "Dry run on the CPU, with no GPU and no figure" if given.dry else torch.cuda.get_device_name()
    heads = "Row", *CONTENDERS, "x torch", "x products", "Targets"
    lines = [f"{where}; torch {torch.__version__}, Triton {version('triton')}. Tests: {summary}", ""]
    lines += [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
    print(*lines, sep="\n", flush=True)
    for row in gpu_rows.rows(dry=given.dry):
        cells = {name: cell(row.contenders.get(name), 0 if given.dry else ROUNDS, deadline) for name in CONTENDERS}
        passed &= "FAILED" not in cells.values()
        lines.append(line(row, cells))
        print(lines[-1], flush=True)
        if given.out:
            given.out.write_text("\n".join(lines) + "\n")
    sys.exit(0 if passed else "A test or a contender failed; see above.")


if __name__ == "__main__":
    main()
