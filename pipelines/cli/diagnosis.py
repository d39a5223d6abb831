"""The command `doctor`."""

import json
from dataclasses import asdict
from itertools import groupby
from typing import Annotated

import typer
from typer import Option


def doctor(
    gpu: Annotated[bool, Option("--gpu", help="Run every GPU kernel against its plain twin.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say what is installed, and check that it works."""
    from pipelines.api.diagnosis import doctor

    findings = doctor(gpu=gpu)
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
