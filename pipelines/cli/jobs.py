"""The `submit` and `jobs` commands."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from pipelines.cluster.jobs import Job, Jobs

jobs = typer.Typer(help="List, follow and stop submitted jobs.", rich_markup_mode=None)

_LOCAL = "http://127.0.0.1:8265"
Address = Annotated[str, Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="The cluster's dashboard.")]
JobId = Annotated[str, Argument(metavar="JOB", help="As `submit` printed it.")]


def _connect(address: str) -> "Jobs":
    from pipelines.cluster.jobs import Jobs

    return Jobs(address)


def _show(*found: "Job") -> None:
    from pipelines.render.formats import FORMATS

    rows = [
        {"job": job.id, "status": job.status, "exit": job.exit_status, "started": job.started, "command": job.command}
        for job in found
    ]
    print(FORMATS["table"](rows))


def _follow(cluster: "Jobs", job: str, address: str) -> None:
    try:
        ended = cluster.wait(job, show_logs=True)
    except KeyboardInterrupt:
        print(f"\nThe job goes on. To end it: geoswift jobs stop {job} --address {address}", file=sys.stderr)
        raise typer.Exit(130) from None
    # Where the command did run, Ray's message only repeats the end of its log.
    if ended.status == "failed" and not ended.message.startswith("Job entrypoint command failed"):
        print(ended.message, file=sys.stderr)
    raise typer.Exit(ended.exit_status or 0)


def submit(
    command: Annotated[
        list[str], Argument(metavar="-- COMMAND...", help="An auto, train, search or reproduce command.")
    ],
    address: Address = _LOCAL,
    wait: Annotated[bool, Option("--wait", help="Show the job's log, and exit with the job's status.")] = False,
) -> None:
    """Run a command on a cluster, and print the job's id."""
    cluster = _connect(address)
    job = cluster.submit(command).id
    print(job, flush=True)
    if wait:
        _follow(cluster, job, address)
    print(f"Follow it with: geoswift jobs logs {job} --follow --address {address}", file=sys.stderr)


@jobs.command("list")
def list_jobs(address: Address = _LOCAL) -> None:
    """List the jobs that geoswift submitted."""
    if found := _connect(address).all():
        _show(*found)
    else:
        print("No jobs.", file=sys.stderr)


@jobs.command()
def status(job: JobId, address: Address = _LOCAL) -> None:
    """Show a job's state."""
    found = _connect(address).status(job)
    _show(found)
    print(found.message, file=sys.stderr)


@jobs.command()
def logs(
    job: JobId,
    address: Address = _LOCAL,
    follow: Annotated[bool, Option("--follow", help="Keep showing it, and exit with the job's status.")] = False,
) -> None:
    """Show a job's log."""
    if follow:
        _follow(_connect(address), job, address)
    print(_connect(address).logs(job), end="")


@jobs.command()
def stop(job: JobId, address: Address = _LOCAL) -> None:
    """Stop a job. Submitting its command again resumes the run."""
    _show(_connect(address).stop(job))
