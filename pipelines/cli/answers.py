"""The commands that ask a run's model. They import what they need when they run."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from pipelines.base import progress

if TYPE_CHECKING:
    import pandas as pd

RunFolder = Annotated[str, Argument(metavar="RUN", help="A run folder or URI.")]
Split = Literal["valid", "test"]
OutFile = Annotated[str | None, Option(metavar="FILE", help="A .parquet or .csv to write. [default: print a table]")]
Explain = Annotated[bool, Option("--explain", help="Add a jury's strongest evidence, as the column why.")]
Names = Annotated[str | None, Option(metavar="FILE", help="A table of id and name. Each id column x gains x_name.")]
Type = Annotated[str | None, Option("--type", metavar="TYPE", help="Answer with entities of this type only.")]
Allow = Annotated[str | None, Option(metavar="FILE", help="The only entities or items to answer with.")]
Deny = Annotated[str | None, Option(metavar="FILE", help="Entities or items never to answer with.")]
Where = Annotated[
    list[str] | None, Option(metavar="CONDITION", help="Of the side table, such as category=shoes or 'price<20'.")
]
SkipUnknown = Annotated[bool, Option("--skip-unknown", help="Give a query with an unknown id no rows, and go on.")]


def _print_table(answers: "pd.DataFrame") -> None:
    """Without the columns that are empty throughout, such as the users' names beside a table of films."""
    import pyarrow as pa

    from pipelines.render.formats import FORMATS

    if rows := pa.Table.from_pandas(answers.dropna(axis="columns", how="all")).to_pylist():
        print(FORMATS["table"](rows))
    else:
        progress.say("There are no answers.")


def predict(
    run: RunFolder,
    queries: Annotated[
        str | None,
        Argument(metavar="[QUERIES]", help="Triples with one ?, users (by default all), or new samples."),
    ] = None,
    out: OutFile = None,
    top: Annotated[int, Option(metavar="N", help="Answers for each query.")] = 10,
    keep_known: Annotated[bool, Option("--keep-known", help="Keep the answers that training already knew.")] = False,
    allow: Allow = None,
    deny: Deny = None,
    where: Where = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="How QUERIES is written, such as header=false.")
    ] = None,
    explain: Explain = False,
    names: Names = None,
    given: Annotated[
        str | None, Option(metavar="FILE", help="Triples or pairs that training lacked, perhaps of new ids.")
    ] = None,
    skip_unknown: SkipUnknown = False,
    of_type: Type = None,
    ask: Annotated[
        Literal["weights", "cells", "missing", "unusual"],
        Option(case_sensitive=False, help="What a tensor run is to say."),
    ] = "weights",
    features: Annotated[
        str | None, Option(metavar="FILE", help="More rows of the run's side table, for ids that have no history.")
    ] = None,
) -> None:
    """Answer queries with a run's model, under your own ids."""
    from pipelines.api.answers import predict, write_predictions
    from pipelines.base.settings import read_options

    options: dict[str, Any] = {
        "top": top,
        "keep_known": keep_known,
        "allow": allow,
        "deny": deny,
        "settings": read_options(None, assignments or [])[0],
        "explain": explain,
        "names": names,
        "given": given,
        "skip_unknown": skip_unknown,
        "type": of_type,
        "ask": ask,
        "features": features,
        "where": where or (),
    }
    if out is None:
        _print_table(predict(run, queries, **options))
    else:
        progress.say(f"Wrote {write_predictions(run, queries, out=out, **options):,} rows to {out}")


def discover(
    run: RunFolder,
    out: OutFile = None,
    top: Annotated[int, Option(metavar="N", help="Triples in all.")] = 100,
    relation: Annotated[list[str] | None, Option(metavar="R", help="Seek this relation only. May be repeated.")] = None,
    explain: Explain = False,
    names: Names = None,
    of_type: Type = None,
) -> None:
    """Find the best triples that a link run's data does not hold."""
    from pipelines.api.discovery import discover

    found = discover(run, top=top, relations=relation or (), explain=explain, names=names, out=out, type=of_type)
    if out is None:
        _print_table(found)
    else:
        progress.say(f"Wrote {len(found):,} rows to {out}")


def audit(
    run: RunFolder,
    triples: Annotated[
        str | None, Argument(metavar="[FILE]", help="The triples to doubt; by default the run's.")
    ] = None,
    out: OutFile = None,
    top: Annotated[int, Option(metavar="N", help="Triples in all.")] = 100,
    explain: Annotated[bool, Option("--explain", help="Add the evidence for `instead`, as the column why.")] = False,
    names: Names = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="How FILE is written, such as header=false.")
    ] = None,
    skip_unknown: SkipUnknown = False,
) -> None:
    """Find facts that are likely wrong, and what would replace them."""
    from pipelines.api.auditing import audit
    from pipelines.base.settings import read_options

    settings = read_options(None, assignments or [])[0]
    found = audit(
        run, triples, top=top, explain=explain, names=names, out=out, settings=settings, skip_unknown=skip_unknown
    )
    if out is None:
        _print_table(found)
    else:
        progress.say(f"Wrote {len(found):,} rows to {out}")


def serve(
    run: RunFolder,
    port: Annotated[int, Option(metavar="N", min=1, max=65535, help="The port to listen on.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs $GEOSWIFT_TOKEN.")] = "127.0.0.1",
    replicas: Annotated[int, Option(metavar="N", help="Processes that each hold the model.")] = 1,
    names: Names = None,
) -> None:
    """Answer queries over HTTP, until you press Ctrl-C."""
    from pipelines.service.running import serve

    serve(run, port=port, host=host, replicas=replicas, names=names)


def similar(
    run: RunFolder,
    ids: Annotated[str | None, Argument(metavar="[IDS]", help="Entities, items or samples; by default all.")] = None,
    out: OutFile = None,
    top: Annotated[int, Option(metavar="N", help="Neighbours for each id.")] = 10,
    allow: Allow = None,
    deny: Deny = None,
    where: Where = None,
    names: Names = None,
    skip_unknown: SkipUnknown = False,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="How IDS is written, such as encoding=cp1252.")
    ] = None,
) -> None:
    """Find the nearest entities, items or samples."""
    from pipelines.api.similar import similar, write_similar
    from pipelines.base.settings import read_options
    from pipelines.tasks.contract import Request

    settings = read_options(None, assignments or [])[0]
    if out is None:
        lists: dict[str, Any] = {"allow": allow, "deny": deny, "where": where or ()}
        _print_table(similar(run, ids, top=top, names=names, skip_unknown=skip_unknown, settings=settings, **lists))
    else:
        asked = Request(reading=settings, top=top, skip_unknown=skip_unknown, where=where or ())
        progress.say(f"Wrote {write_similar(run, asked, out, ids, names, allow, deny):,} rows to {out}")


def evaluate(
    run: RunFolder,
    split: Annotated[Split, Option(case_sensitive=False, help="The split to evaluate.")] = "test",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    negatives: Annotated[
        str | None, Option(metavar="FILE", help="False triples. Adds a jury's accuracy, f1 and calibration_error.")
    ] = None,
    ranks: Annotated[str | None, Option(metavar="FILE", help="Write each query's rank, as .parquet or .csv.")] = None,
    on: Annotated[
        str | None, Option(metavar="FOLDER", help="Test a jury on another graph with the same relations.")
    ] = None,
) -> None:
    """Compute a run's figures again from its model, with breakdowns."""
    from pipelines.api.answers import evaluate
    from pipelines.render.formats import FORMATS

    result = evaluate(run, split=split, negatives=negatives, ranks=ranks, on=on)
    if as_json:
        print(json.dumps({"split": result.split, **result.metrics, "breakdowns": result.breakdowns}))
        return
    tables = [[{"split": result.split, **result.metrics}]]
    for name, rows in result.breakdowns.items():
        tables.append([{name if key == "group" else key: value for key, value in row.items()} for row in rows])
    print(*(FORMATS["table"](rows) for rows in tables if rows), sep="\n\n")


def export(run: RunFolder, out: Annotated[str, Option(metavar="DIR", help="The folder to write into.")]) -> None:
    """Write a run's model as labelled Parquet tables."""
    from pipelines.api.answers import export

    progress.say(f"Wrote {', '.join(export(run, out=out))} to {out}")
