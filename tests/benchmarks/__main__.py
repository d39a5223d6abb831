"""Run geoswift beside its peers, and print each figure beside its target."""

import argparse
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.base import storage
from pipelines.cluster.start import environment
from tests.benchmarks.harness import ROWS, Bench

SCHEMA = pa.schema(
    dict.fromkeys(["row", "figure", "unit"], pa.string())
    | dict.fromkeys(["median", "least", "most", "at_least", "at_most", "peak_gb", "load"], pa.float64())
    | {"rounds": pa.int64(), "met": pa.bool_()}
)


def find_rows():
    for file in sorted(Path(__file__).parent.glob("*.py")):
        if any(line.startswith("@row") for line in file.read_text().splitlines()):
            import_module(f"tests.benchmarks.{file.stem}")


def arguments():
    listing = [
        f"  {name:22}{(row.__doc__ or '').strip().partition(chr(10))[0]}{' (only when named)' * row.on_request}"
        for name, row in ROWS.items()
    ]
    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks",
        description=__doc__,
        epilog="\n".join(["rows:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a row, or the start of several rows' names")
    parser.add_argument("--out", type=Path, metavar="FILE.parquet", help="its figures of other rows are kept")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="turns for each contender (default 3)")
    given, names = parser.parse_args(), []
    for word in given.rows or [""]:
        found = [word] if word in ROWS else [n for n, row in ROWS.items() if n.startswith(word) and not row.on_request]
        if not found:
            parser.error(f"there is no row {word}; choose from {', '.join(ROWS)}")
        names += found
    if given.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return list(dict.fromkeys(names)), given.out, given.rounds


def keep(bench, out):
    earlier = pq.read_table(out).to_pylist() if out.exists() else []
    figures = [figure for figure in earlier if figure["row"] != bench.name] + bench.figures
    storage.write_table(storage.locate(out), pa.Table.from_pylist(figures, SCHEMA))


def main():
    find_rows()
    (names, out, rounds), failed = arguments(), []
    for name in names:
        print(name, flush=True)
        began = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder, environment({"GEOSWIFT_CACHE": f"{folder}/cache"}):
            bench = Bench(name, rounds, Path(folder))
            try:
                ROWS[name](bench)
            except Exception:
                traceback.print_exc()
                failed.append(name)
        if out and name not in failed:
            keep(bench, out)
        print(f"  ({time.perf_counter() - began:.0f} s)", flush=True)
    if failed:
        sys.exit(f"These rows failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
