"""The commands `verify` and `doctor`."""

import json
from dataclasses import asdict
from itertools import groupby
from typing import Annotated

import typer
from typer import Option

from pipelines.cli.answers import RunFolder


def verify(run: RunFolder) -> None:
    """Check every file of a run against its checksum."""
    from pipelines.runs.verification import verify

    files = verify(run)
    print(f"Files that match their checksums: {len(files.checked):,}")
    if files.unchecked:
        print(f"Files without a checksum, which an earlier version wrote: {len(files.unchecked):,}")
        print("Nothing is missing and the run opens, but changed bytes in those files would not show.")


def doctor(
    gpu: Annotated[bool, Option("--gpu", help="Run every GPU kernel against its plain twin.")] = False,
    compile: Annotated[bool, Option("--compile", help="Compile the default models' kernels now.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say what is installed, and check that it works."""
    from pipelines.api.diagnosis import doctor

    findings = doctor(gpu=gpu, compile=compile)
    ok, width = all(each.ok is not False for each in findings), max(len(each.name) for each in findings)
    if as_json:
        print(json.dumps({"ok": ok, "findings": [asdict(each) for each in findings]}))
    else:
        for topic, own in groupby(findings, lambda each: each.topic):
            print(topic)
            for each in own:
                verdict = "" if each.ok is None else "ok: " if each.ok else "FAILED: "
                print(f"  {each.name:{width}}  {verdict}{each.value}")
    if not ok:
        raise typer.Exit(1)
