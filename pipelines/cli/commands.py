"""The `geoswift` command. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import gc
import json
import sys
from pathlib import Path
from time import time as now
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from pipelines.base.errors import GeoswiftError, UserError
from pipelines.cli import answers, diagnosis
from pipelines.cli import jobs as job_commands
from pipelines.cli.examples import add_examples

app = typer.Typer(
    help="Predict links in graphs, recommend items, and factorise and fill tensors.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Task = Annotated[str, Argument(metavar="TASK", help="link, rank or tensor.")]
Data = Annotated[str, Argument(metavar="DATA", help="A file, a folder, a URI, or a public set such as wn18rr.")]
Out = Annotated[str, Option(metavar="RUN", help="The run folder or URI. The same command again resumes it.")]
Config = Annotated[Path | None, Option(metavar="FILE.yaml", help="Settings, and for a search their `space`.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting; a search keeps it fixed.")]
Workers = Annotated[int, Option(metavar="N", help="Workers that share each training.")]
Gpu = Annotated[bool, Option("--gpu", help="Give each worker a GPU.")]
Runs = Annotated[list[str], Argument(metavar="RUN...", help="Run folders or URIs.")]
Format = Literal["table", "csv", "json", "markdown", "latex"]


def _settings(config: Path | None, assignments: list[str] | None) -> dict[str, Any]:
    """A file's `space` is for searches; one file can serve every command."""
    from pipelines.base.settings import read_options

    return read_options(config, assignments or [])[0]


def _show(text: str, *runs: Any) -> None:
    from pipelines.reporting.tables import gap_note

    print(text, flush=True)
    if note := gap_note(*runs):
        print(note, file=sys.stderr)


@app.callback()
def _before(
    modules: Annotated[
        list[str] | None, Option("--import", metavar="MODULE", help="Your own model's module, to open a run of it.")
    ] = None,
) -> None:
    if modules:
        from pipelines.tasks.own import import_modules

        import_modules(modules)


@app.command()
def demo(out: Out = "runs/demo") -> None:
    """Run a small search of each task on generated data."""
    from pipelines.api.demo import demo

    demo(out=out)


@app.command()
def inspect(
    task: Task,
    data: Data,
    config: Config = None,
    assignments: Set = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    curvature: Annotated[bool, Option("--curvature", help="Estimate the training graph's curvature too.")] = False,
) -> None:
    """Say how the data is understood, and what it holds."""
    from pipelines.api.inspection import inspect

    summary = inspect(task, data, settings=_settings(config, assignments), curvature=curvature)
    if as_json:
        print(json.dumps({**summary.counts, "notes": list(summary.notes), "warnings": list(summary.warnings)}))
    else:
        print(*summary.notes, *(f"{name}: {count}" for name, count in summary.counts.items()), sep="\n")
    for warning in summary.warnings:
        print(f"Warning: {warning}", file=sys.stderr)


@app.command()
def ranks(
    data: Data,
    rank: Annotated[list[int] | None, Option(metavar="R", help="A rank to try; repeat it. [default: 1 to 20]")] = None,
    out: Annotated[str | None, Option(metavar="FILE.html", help="The file for the plot.")] = None,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Suggest a tensor's rank, by held-out fit and stability."""
    from pipelines.api.ranks import compare_ranks
    from pipelines.render.formats import FORMATS

    found = compare_ranks(data, rank or (), settings=_settings(config, assignments), out=out)
    print(FORMATS["table"](found.to_dict("records")))


@app.command()
def auto(
    task: Task,
    data: Data,
    out: Out,
    time: Annotated[str, Option(metavar="10m", help="The time for everything, over all resumes.")] = "10m",
    config: Config = None,
    assignments: Set = None,
    workers: Annotated[int | None, Option(metavar="N", help="Most trials at once. [default: by the CPUs]")] = None,
    gpu: Gpu = False,
) -> None:
    """Make the best model that there is time for."""
    began = now()
    from pipelines.api.auto import auto_since
    from pipelines.reporting.choice import choice_text

    print(choice_text(auto_since(began, task, data, out, time, _settings(config, assignments), workers, gpu)))


@app.command()
def train(
    task: Task,
    data: Data,
    out: Out,
    config: Config = None,
    assignments: Set = None,
    workers: Workers = 1,
    gpu: Gpu = False,
    cpus: Annotated[int | None, Option(metavar="N", help="CPUs for each worker. [default: all, up to 16]")] = None,
) -> None:
    """Train one model, or with --set model=jury a jury, and test it."""
    from pipelines.cluster import child_process, start

    with child_process.started_ahead(workers == 1 and not gpu and start.will_embed()):
        from pipelines.api.training import train
        from pipelines.reporting.tables import results_text

        run = train(task, data, out=out, settings=_settings(config, assignments), workers=workers, gpu=gpu, cpus=cpus)
    _show(results_text(run), run)


@app.command()
def search(
    task: Task,
    data: Data,
    out: Out,
    config: Config = None,
    assignments: Set = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="Trials in all. [default: 30; 64 with --race; no limit with --time]")
    ] = None,
    time: Annotated[str | None, Option(metavar="2h", help="The time budget of the trials, over all resumes.")] = None,
    seeds: Annotated[int, Option(metavar="N", help="Seeds with which the winner is trained and tested.")] = 3,
    workers: Workers = 1,
    gpu: Gpu = False,
    cpus: Annotated[int, Option(metavar="N", help="CPUs for each worker.")] = 1,
    trials_per_gpu: Annotated[int, Option(metavar="N", help="Trials that share one GPU.")] = 1,
    parallel: Annotated[int | None, Option(metavar="N", help="Most trials at once. [default: all that fit]")] = None,
    prune: Annotated[bool, Option(help="End trials early that fall behind.")] = True,
    cost: Annotated[bool, Option("--cost", help="Seek quality and few seconds as two objectives.")] = False,
    start_from: Annotated[str | None, Option(metavar="RUN", help="Try an earlier search's best trials first.")] = None,
    models: Annotated[
        list[str] | None,
        Option(metavar="A,B|all", help="Give each of these models --trials trials, and test the best of each."),
    ] = None,
    race: Annotated[bool, Option("--race", help="Try settings on small cores first, and promote the best.")] = False,
    vary_rest: Annotated[
        bool, Option("--vary-rest", help="Beside the config's space, draw the other settings too.")
    ] = False,
) -> None:
    """Search settings on validation data, then test the winner."""
    from pipelines.api.searching import search
    from pipelines.base.settings import read_options
    from pipelines.reporting.tables import results_text

    settings, space = read_options(config, assignments or [])
    run = search(
        task,
        data,
        out=out,
        settings=settings,
        space=space,
        trials=trials,
        time=time,
        seeds=seeds,
        workers=workers,
        gpu=gpu,
        cpus=cpus,
        trials_per_gpu=trials_per_gpu,
        parallel=parallel,
        prune=prune,
        cost=cost,
        start_from=start_from,
        models=models or (),
        race=race,
        vary_rest=vary_rest,
    )
    _show(results_text(run, group_by=["model"]) if models else results_text(run, top=10), run)


@app.command()
def combine(
    runs: Runs,
    out: Out,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the jury, such as shortlist=64.")
    ] = None,
) -> None:
    """Make a jury from the models of runs on the same data."""
    from pipelines.api.combining import combine
    from pipelines.reporting.tables import results_text

    run = combine(*runs, out=out, settings=_settings(None, assignments))
    _show(results_text(run), run)


@app.command()
def update(
    run: answers.RunFolder,
    data: Annotated[str, Argument(metavar="DATA", help="The new rows or samples: a file, or a folder of splits.")],
    out: Out,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="How DATA is written, or update_epochs=N.")
    ] = None,
    workers: Workers = 1,
    gpu: Gpu = False,
) -> None:
    """Train a run's model on with more data, into a new run."""
    from pipelines.api.updating import update
    from pipelines.reporting.tables import update_text

    print(update_text(update(run, data, out=out, settings=_settings(None, assignments), workers=workers, gpu=gpu)))


@app.command()
def results(
    runs: Runs,
    top: Annotated[int | None, Option(metavar="N", help="Show the first N lines.")] = None,
    style: Annotated[Format, Option("--format", case_sensitive=False, help="How to write the table.")] = "table",
    where: Annotated[list[str] | None, Option(metavar="CONDITION", help="Such as model=ease or 'lr<0.1'.")] = None,
    group_by: Annotated[list[str] | None, Option(metavar="COLUMNS", help="Show the best line of each value.")] = None,
    columns: Annotated[str | None, Option(metavar="NAMES", help="Show only these, such as model,test_mrr.")] = None,
    pareto: Annotated[bool, Option("--pareto", help="Show the trials unbeaten in quality and seconds.")] = False,
    compare: Annotated[
        bool, Option("--compare", help="Show the first run's lead over the others, with a 95% interval.")
    ] = False,
    split: Annotated[
        answers.Split | None, Option(case_sensitive=False, help="The queries of --compare. [default: test]")
    ] = None,
) -> None:
    """Show the trials of runs, with mean and deviation over seeds."""
    from pipelines.reporting.tables import results_text

    groups = [name for names in group_by or [] for name in names.split(",")]
    text = results_text(
        *runs,
        style=style,
        top=top,
        where=where or [],
        group_by=groups,
        pareto=pareto,
        compare=compare,
        split=split,
        columns=columns.split(",") if columns else (),
    )
    if text and style == "table" and not compare:
        _show(text, *runs)
    elif text:
        print(text)
    else:
        print("No trial that has ended meets the conditions." if where else "No trial has ended yet.", file=sys.stderr)


for _command in (answers.evaluate, answers.predict, answers.discover, answers.audit, answers.similar):
    app.command()(_command)
app.command()(answers.serve)
app.command()(answers.export)


@app.command()
def report(runs: Runs, out: Annotated[str, Option(metavar="FILE.html", help="The file to write.")]) -> None:
    """Write one offline HTML page on runs and their models."""
    from pipelines.base import progress
    from pipelines.reporting.report import report

    report(*runs, out=out)
    progress.say(f"Wrote {out}")


@app.command()
def reproduce(
    name: Annotated[str, Argument(metavar="NAME", help="Such as swift-bbc or rank-movielens.")],
    out: Out,
    gpu: Gpu = False,
) -> None:
    """Reproduce a published table from the raw data."""
    from pipelines.reproduce import reproduce

    reproduce(name, out=out, gpu=gpu)


app.command()(diagnosis.verify)
app.command()(diagnosis.doctor)
app.command()(job_commands.submit)
app.add_typer(job_commands.jobs, name="jobs")


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    add_examples(command := typer.main.get_command(app))
    try:
        with command.make_context("geoswift", arguments or ["--help"]) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except KeyboardInterrupt:
        print("\nStopped. Run the same command again to go on from here.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        sys.stdout = None  # The reader has gone, as `head` does; Python would try to flush once more.
        return 0
    except (GeoswiftError, OSError) as error:
        return _refuse(str(error), 2 if isinstance(error, UserError) else 1)
    except typer.TyperException as error:
        return _refuse(f"{error.format_message().rstrip('.')}. See geoswift --help.", 2)
    return 0


def _refuse(message: str, status: int) -> int:
    print("Error:", " ".join(line.strip() for line in message.splitlines()), file=sys.stderr)
    return status


def main() -> None:
    # A quarter of the imports' time, and most of the exit's, would go to looking for garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.exit(run(sys.argv[1:]))
