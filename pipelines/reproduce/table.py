"""How a reproduction's table is kept and shown."""

import re

import pyarrow as pa

from pipelines.base import progress, storage
from pipelines.render.formats import FORMATS, Rows


def publish(out: str, rows: Rows, *, caption: str) -> None:
    """Print the table, and write it to `out` as `table.parquet`, `table.md` and `table.tex`.

    A column `x` with a column `x_std` shows as mean and deviation, and with `x_se` as mean and standard error.
    """
    folder = storage.locate(out)
    columns = dict.fromkeys(name for row in rows for name in row)
    table = pa.table({name: [row.get(name) for row in rows] for name in columns})
    storage.write_table(storage.child(folder, "table.parquet"), table)
    rows = [{re.sub("_se$", "_std", name): value for name, value in row.items()} for row in rows]
    storage.write_bytes(storage.child(folder, "table.md"), f"{caption}\n\n{FORMATS['markdown'](rows)}\n".encode())
    storage.write_bytes(storage.child(folder, "table.tex"), f"{FORMATS['latex'](rows)}\n".encode())
    print(f"{caption}\n\n{FORMATS['table'](rows)}")
    progress.say(f"The table is in {storage.show(folder)}: table.parquet, table.md and table.tex")
